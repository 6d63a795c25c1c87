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

// A thread's share of a tile's rows of `a`, or of its columns of `b`. Neighbouring threads take neighbours in memory,
// if there are any. So a thread's own elements are LINES apart if lines are contiguous, and else DEPTHS apart.
class Panel {
  public:
    DEVICE Panel(const Strided& stack, u32 matrix, u32 start, u32 size, u32 room) : along_k(stack.right == 1) {
        const u32 line = along_k ? threadIdx.x / DEPTH : threadIdx.x % SIDE;
        depth = along_k ? threadIdx.x % DEPTH : threadIdx.x / SIDE;
        lines_left = size - min(start + line, size);
        from = element_of<Element>(stack, matrix, start + line, depth);
        apart = along_k ? LINES * stack.down : DEPTHS * stack.right, step = DEPTH * stack.right;
        to = room + depth * PITCH + 4 * line;
    }

    // The next step, with so much of K left. Past an edge it has zeros.
    DEVICE void fetch(u32 k_left) {
        const u32 depths_left = k_left - min(depth, k_left);
        const u32 count = !(lines_left && depths_left) ? 0 : along_k ? ceil_div(lines_left, LINES) : ceil_div(depths_left, DEPTHS);
        const Element* at = from;
#pragma unroll
        for (int i = 0; i < EACH; ++i, at += apart) held[i] = i < count ? *at : 0;
        from += step;
    }

    DEVICE void share() const {
#pragma unroll
        for (int i = 0; i < EACH; ++i) shared<float>(to + i * (along_k ? 4 * LINES : DEPTHS * PITCH)) = widened(held[i]);
    }

  private:
    static constexpr u32 LINES = THREADS / DEPTH, DEPTHS = THREADS / SIDE;

    bool along_k;
    u32 depth, lines_left, to;
    const Element* from;
    i64 apart, step;
    Element held[EACH];
};

extern "C" __global__ void __launch_bounds__(THREADS) simt_kernel(const __grid_constant__ Arguments given) {
    const Output& out = given.out;
    const u32 down = ceil_div(out.m, SIDE), across = ceil_div(out.n, SIDE), matrix = blockIdx.x / across / down;
    const u32 top = blockIdx.x / across % down * SIDE, left = blockIdx.x % across * SIDE;
    const u32 row = threadIdx.x / (SIDE / 2) * 2, column = threadIdx.x % (SIDE / 2) * 2;
    Panel a(given.a, matrix, top, out.m, shared_base()), b(given.b, matrix, left, out.n, shared_base() + STEP_BYTES);
    follow_previous_kernel(given.pdl);

    float4 total = {};
    a.fetch(given.k), b.fetch(given.k);
    for (u32 k_left = given.k;; k_left -= DEPTH) {
        a.share(), b.share();
        __syncthreads();
        if (k_left > DEPTH) a.fetch(k_left - DEPTH), b.fetch(k_left - DEPTH);
        const u32 depths = top + row < out.m ? min(k_left, u32{DEPTH}) : 0;
#pragma unroll 1
        for (u32 first = 0; first < depths; first += 16) {
            const float2* x = &shared<float2>(shared_base() + first * PITCH + 4 * row);
            const float2* y = &shared<float2>(shared_base() + STEP_BYTES + first * PITCH + 4 * column);
#pragma unroll
            for (int i = 0; i < 16; ++i, x += PITCH / 8, y += PITCH / 8) {
                total = {fmaf(x->x, y->x, total.x), fmaf(x->x, y->y, total.y), fmaf(x->y, y->x, total.z), fmaf(x->y, y->y, total.w)};
            }
        }
        if (k_left <= DEPTH) break;
        __syncthreads();
    }
    if (top + row < out.m) store_pair(out, matrix, top + row, left + column, total.x, total.y);
    if (top + row + 1 < out.m) store_pair(out, matrix, top + row + 1, left + column, total.z, total.w);
}
