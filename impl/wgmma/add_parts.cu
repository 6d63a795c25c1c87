// Adds the fp32 sums over the parts of K, always in order, and rounds once. A thread has four neighbours in a row.

#include "types.cuh"
#include "instructions.cuh"
#include "elements.cuh"

struct Arguments {
    Output out;
    const float4* sums;  // [part, matrix, row, column], with rows of whole vectors
    u32 matrices, parts;
    u64 pdl;
};
static_assert(sizeof(Arguments) == ARGUMENT_BYTES, "the launcher packs exactly this much");

constexpr int AT_ONCE = 12;  // loads in flight

extern "C" __global__ void __launch_bounds__(THREADS) add_parts_kernel(const __grid_constant__ Arguments given) {
    const Output& out = given.out;
    const u32 per_row = ceil_div(out.n, 4);
    const u64 vector = u64{blockIdx.x} * THREADS + threadIdx.x, rows_before = vector / per_row;
    const u64 per_part = u64{given.matrices} * out.m * per_row;
    const u32 matrix = rows_before / out.m, row = rows_before - u64{matrix} * out.m;
    const u32 column = (vector - rows_before * per_row) * 4;
    follow_previous_kernel(given.pdl);
    if (vector >= per_part) return;

    float4 total = {};
#pragma unroll 1
    for (u32 first = 0; first < given.parts; first += AT_ONCE) {
        float4 sums[AT_ONCE] = {};
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) {
            if (first + i < given.parts) sums[i] = given.sums[(first + i) * per_part + vector];
        }
#pragma unroll
        for (const float4& sum : sums) total = plus(total, sum);
    }
    store_pair(out, matrix, row, column, total.x, total.y);
    store_pair(out, matrix, row, column + 2, total.z, total.w);
}
