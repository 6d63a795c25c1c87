// What the parameters of all three kernels are made of, as arguments.py packs them.

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

struct alignas(64) TensorMap {
    u64 opaque[16];
};

// A stack of matrices. Strides are in elements.
struct Strided {
    void* start;
    i64 across, down, right;
};

struct Output {
    Strided stack;
    u32 m, n;
    u32 in_vectors;  // its rows are contiguous, and start and end on 16 bytes
    u32 unused;
};

// The tensor cores take an fp32 operand as the exact sum of three bf16 pieces. It is first multiplied by LIFT, which
// makes a normal number of every piece, even of a subnormal.
constexpr int PIECES = SPLIT ? 3 : 1;
constexpr float LIFT = 1 << 23;
