// The kernel's one parameter, as arguments.py packs it.

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

struct alignas(64) TensorMap {
    u64 opaque[16];
};

// Strides are in elements.
struct Arguments {
    TensorMap a, b;     // [matrix, line, element]
    TensorMap out_map;  // only if out_in_vectors
    unsigned char* out;
    const void* first_extra;   // offs, m_indices or a_scale
    const void* second_extra;  // b_scale
    i64 out_strides[3];
    i64 first_strides[2], second_strides[2];
    u32 count, m, n, k;     // count is of matrices or groups
    u32 a_last, b_last;     // the last matrix of each map: a broadcast one is described once
    u32 log_bn, log_steps;  // of the columns and the steps that share a scale
    u32 out_in_vectors;     // its rows are contiguous, and start and end on 16 bytes
    u32 band;               // the rows of units that are finished together
    u32 pair_m, pair_n;     // a unit's tiles, down and across
    u32 slices;             // the blocks that share a tile's K; if several, no cluster has a second unit
};
static_assert(sizeof(Arguments) == ARGUMENT_BYTES, "the launcher packs exactly this much");
