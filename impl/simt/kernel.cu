// A batch of products in any layout, by plain multiply-adds. A block has one tile, and a thread 2x2 of its elements.

#include "../cuda/types.cuh"
#include "../cuda/instructions.cuh"
#include "../cuda/elements.cuh"

struct Arguments {
    Output out;
    Strided a, b;  // with K to the right
    u32 k, pdl;
};
static_assert(sizeof(Arguments) == ARGUMENT_BYTES, "the launcher packs exactly this much");

// Shared memory holds a step of each operand in fp32, with a line for each place along K.
constexpr int EACH = SIDE * DEPTH / THREADS;  // of a step's elements that one thread fetches
constexpr int PITCH = 4 * (SIDE + 2), STEP_BYTES = DEPTH * PITCH;
static_assert(2 * STEP_BYTES == SHARED_BYTES && SIDE * SIDE == 4 * THREADS, "the launcher has the same sums");

// A tile's rows of `a`, or its columns of `b`.
struct Panel {
    const Strided& stack;
    u32 matrix, start, size;
    Element held[EACH];

    // Neighbouring threads take neighbours in memory, if there are any.
    DEVICE u32 line(int i) const { return stack.right == 1 ? (threadIdx.x + i * THREADS) / DEPTH : threadIdx.x % SIDE; }
    DEVICE u32 depth(int i) const { return stack.right == 1 ? threadIdx.x % DEPTH : (threadIdx.x + i * THREADS) / SIDE; }

    DEVICE void fetch(u32 done, u32 k) {
#pragma unroll
        for (int i = 0; i < EACH; ++i) {
            const bool inside = start + line(i) < size && done + depth(i) < k;
            held[i] = inside ? *element_of<Element>(stack, matrix, start + line(i), done + depth(i)) : 0;
        }
    }

    DEVICE void share(u32 at) const {
#pragma unroll
        for (int i = 0; i < EACH; ++i) shared<float>(at + depth(i) * PITCH + 4 * line(i)) = widened(held[i]);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) simt_kernel(const __grid_constant__ Arguments given) {
    const Output& out = given.out;
    const u32 down = ceil_div(out.m, SIDE), across = ceil_div(out.n, SIDE), matrix = blockIdx.x / across / down;
    Panel a{given.a, matrix, blockIdx.x / across % down * SIDE, out.m}, b{given.b, matrix, blockIdx.x % across * SIDE, out.n};
    const u32 row = threadIdx.x / (SIDE / 2) * 2, column = threadIdx.x % (SIDE / 2) * 2;
    follow_previous_kernel(given.pdl);

    float4 total = {};
    a.fetch(0, given.k), b.fetch(0, given.k);
    for (u32 done = 0; done < given.k; done += DEPTH) {
        if (done > 0) __syncthreads();
        a.share(shared_base()), b.share(shared_base() + STEP_BYTES);
        __syncthreads();
        if (done + DEPTH < given.k) a.fetch(done + DEPTH, given.k), b.fetch(done + DEPTH, given.k);
        if (a.start + row >= out.m) continue;
        const u32 depths = min(given.k - done, u32{DEPTH});
        for (u32 first = 0; first < depths; first += 8) {  // past K, both are zero
#pragma unroll
            for (u32 depth = first; depth < first + 8; ++depth) {
                const float2 x = shared<float2>(shared_base() + depth * PITCH + 4 * row);
                const float2 y = shared<float2>(shared_base() + STEP_BYTES + depth * PITCH + 4 * column);
                total = {fmaf(x.x, y.x, total.x), fmaf(x.x, y.y, total.y), fmaf(x.y, y.x, total.z), fmaf(x.y, y.y, total.w)};
            }
        }
    }
    if (a.start + row < out.m) store_pair(out, matrix, a.start + row, b.start + column, total.x, total.y);
    if (a.start + row + 1 < out.m) store_pair(out, matrix, a.start + row + 1, b.start + column, total.z, total.w);
}
