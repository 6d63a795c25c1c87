// Copies operands to where TMA can read them: in contiguous lines that start on 16 bytes. Under SPLIT, each fp32
// matrix becomes its bf16 pieces. A thread writes 16 bytes of each piece.

#include "types.cuh"
#include "instructions.cuh"
#include "elements.cuh"

struct Copy {
    Strided from;  // [matrix, line, element]
    float4* to;
    u32 count, lines, length;
    u32 pitch;  // of the copy's lines, in vectors
    u32 first_block, end_block;
};

struct Arguments {
    u64 pdl;
    Copy copies[CAPACITY];
};
static_assert(sizeof(Arguments) == ARGUMENT_BYTES, "the launcher packs exactly this much");

constexpr int SPAN = 16 / ITEM_BYTES;

#if SPLIT
using Source = u32;
#elif ITEM_BYTES == 2
using Source = u16;
#else
using Source = unsigned char;
#endif

// Takes the leading eight bits off a number. Cut, not rounded, all its pieces have its sign, so that no sum of their
// products is larger than the sum of the whole ones.
DEVICE u32 take_piece(u32& bits) {
    const u32 piece = bits & 0xffff0000;
    bits = __float_as_uint(__uint_as_float(bits) - __uint_as_float(piece));
    return piece >> 16;
}

extern "C" __global__ void __launch_bounds__(THREADS) stage_kernel(const __grid_constant__ Arguments given) {
    u32 which = 0;
    while (blockIdx.x >= given.copies[which].end_block) ++which;
    const Copy& copy = given.copies[which];
    const u32 per_line = ceil_div(copy.length, SPAN);
    const u64 vector = u64{blockIdx.x - copy.first_block} * THREADS + threadIdx.x, lines_before = vector / per_line;
    const u32 matrix = lines_before / copy.lines, line = lines_before - u64{matrix} * copy.lines;
    const u32 across = vector - lines_before * per_line;
    follow_previous_kernel(given.pdl);
    if (matrix >= copy.count) return;

    const Source* from = element_of<Source>(copy.from, matrix, line, across * SPAN);
    u32 items[SPAN];
#pragma unroll
    for (int i = 0; i < SPAN; ++i) items[i] = across * SPAN + i < copy.length ? from[i * copy.from.right] : 0;
#pragma unroll
    for (int i = 0; i < SPAN * SPLIT; ++i) items[i] = __float_as_uint(__uint_as_float(items[i]) * LIFT);
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece) {
        u32 words[4] = {};
#pragma unroll
        for (int i = 0; i < SPAN; ++i) {
            words[i * ITEM_BYTES / 4] |= (SPLIT ? take_piece(items[i]) : items[i]) << i * ITEM_BYTES % 4 * 8;
        }
        copy.to[((u64{matrix} * PIECES + piece) * copy.lines + line) * copy.pitch + across] = {
            __uint_as_float(words[0]), __uint_as_float(words[1]), __uint_as_float(words[2]), __uint_as_float(words[3])};
    }
}
