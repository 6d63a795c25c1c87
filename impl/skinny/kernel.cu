// out[m, n] = a[m, k] * b[k, n] in bf16, for at most 16 tokens (rows of a). Needs compute capability 9.0.
//
// A block owns BLOCK_N columns of the output and walks all of K in steps of BLOCK_K, through a ring of STAGES
// buffers. Each buffer has a loader warp of its own, so waiting for one step's copies never delays another's.
// The WARPS compute warps share out each step's K, and their fp32 sums are added in warp order at the end.
//
// The operands are swapped: columns of b take the 16 rows of mma.m16n8k16, and tokens its 8 columns. Both are
// contiguous along K, so a stage is a stack of "lines": BLOCK_N columns of b, and then TOKENS rows of a.
//
// The compiler's command line defines TOKENS, BLOCK_N, BLOCK_K, WARPS, STAGES and SHARED_BYTES.

using bf16 = unsigned short;  // only the bits are handled
using i64 = long long;
using u32 = unsigned;

constexpr int THREADS = 32 * (WARPS + STAGES);
constexpr int CHUNK = 8;                      // the elements in one 16-byte copy
constexpr int CHUNKS = BLOCK_K / CHUNK;       // in a line of a stage
constexpr int SLICES = BLOCK_K / 16 / WARPS;  // the instructions' worth of K that a warp takes from a step
constexpr int STAGE_BYTES = (BLOCK_N + TOKENS) * CHUNKS * 16;
constexpr int SUMS_PITCH = BLOCK_N + 4;  // puts the lanes of an accumulator fragment in different banks

static_assert(TOKENS == 8 || TOKENS == 16, "tokens fill one or two instructions");
static_assert(BLOCK_N % 16 == 0, "columns fill whole instructions");
static_assert(CHUNKS == 8 || CHUNKS == 16 || CHUNKS == 32, "a line covers the swizzle, and a warp covers a line");
static_assert(SLICES * WARPS * 16 == BLOCK_K, "warps take equal shares of a step");

struct Shared {
    unsigned char stages[STAGES][STAGE_BYTES];
    float sums[WARPS][TOKENS][SUMS_PITCH];
    unsigned long long filled[STAGES];   // a phase ends when the stage holds its next step
    unsigned long long drained[STAGES];  // a phase ends when every compute warp has read that step
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the launcher allots exactly this much");

// The part of an operand that a block reads.
struct Lines {
    const bf16* first;
    i64 stride;
    int count;
};

// ---- Instructions ----

__device__ __forceinline__ u32 address_of(const void* shared) {
    return static_cast<u32>(__cvta_generic_to_shared(shared));
}

__device__ __forceinline__ void barrier_init(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// An arrival releases only its own thread's accesses, so every lane arrives.
__device__ __forceinline__ void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Waits, as a whole warp, for the end of a phase. Phases count from 0.
__device__ __forceinline__ void barrier_wait(u32 barrier, u32 phase) {
    u32 ended;
    do {
        asm volatile(
            "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
            : "=r"(ended)
            : "r"(barrier), "r"(phase & 1)
            : "memory");
    } while (!ended);
    __syncwarp();
}

__device__ __forceinline__ void copy_chunk(u32 to, const bf16* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

__device__ __forceinline__ void await_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
    asm volatile("cp.async.wait_group 0;" ::: "memory");
}

__device__ __forceinline__ void store_chunk(u32 to, const u32 (&words)[4]) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                 "r"(words[3])
                 : "memory");
}

// Lane i names row i % 8 of 8x8 matrix i / 8, and register j receives this lane's part of matrix j.
__device__ __forceinline__ void load_fragment(u32 (&fragment)[4], u32 row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(row)
                 : "memory");
}

__device__ __forceinline__ void load_fragment(u32 (&fragment)[2], u32 row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(fragment[0]), "=r"(fragment[1])
                 : "r"(row)
                 : "memory");
}

__device__ __forceinline__ void multiply_add(float (&sums)[4], const u32 (&weights)[4], const u32 (&tokens)[2]) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "r"(tokens[0]), "r"(tokens[1]));
}

__device__ __forceinline__ bf16 round_to_bf16(float value) {
    bf16 rounded;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
    return rounded;
}

__device__ __forceinline__ void prefetch_to_l2(const bf16* from, u32 bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

__device__ __forceinline__ void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

__device__ __forceinline__ void admit_next_kernel() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }

// ---- The pipeline ----

// Where a chunk lies in a stage. The XOR spreads the same chunk of eight neighbouring lines over all the banks.
__device__ __forceinline__ u32 chunk_offset(int line, int chunk) { return (line * CHUNKS + (chunk ^ (line & 7))) * 16; }

// Starts one step of an operand on its way to LINES lines of a stage. What the operand lacks becomes zero.
template <int LINES>
__device__ __forceinline__ void load_step(u32 to, Lines lines, i64 k, int step, int lane) {
    constexpr int PASS = 32 / CHUNKS;  // the lines that a warp covers at once
    const u32 zeros[4] = {};
    const bf16* first = lines.first + static_cast<i64>(step) * BLOCK_K;
    const i64 left = k - static_cast<i64>(step) * BLOCK_K;
    const int length = static_cast<int>(left < BLOCK_K ? left : BLOCK_K), whole = length / CHUNK, rest = length % CHUNK;

    // Chunks that lie wholly inside K, or wholly beyond it. A lane takes the same chunk of every line.
    const int chunk = lane % CHUNKS, top = lane / CHUNKS;
    if (chunk < whole) {
        const bf16* from = first + top * lines.stride + chunk * CHUNK;
#pragma unroll
        for (int line = 0; line < LINES; line += PASS) {
            if (top + line < lines.count) copy_chunk(to + chunk_offset(top + line, chunk), from);
            from += PASS * lines.stride;
        }
    } else if (chunk * CHUNK >= length) {
        for (int line = top; line < lines.count; line += PASS) store_chunk(to + chunk_offset(line, chunk), zeros);
    }

    // The chunk that crosses the end of K is read by single elements, so that no access spans foreign memory.
    if (rest > 0) {
#pragma unroll 1
        for (int line = lane; line < lines.count; line += 32) {
            const bf16* from = first + line * lines.stride + whole * CHUNK;
            u32 words[4] = {};
#pragma unroll
            for (int i = 0; i < CHUNK - 1; ++i) {
                if (i < rest) words[i / 2] |= static_cast<u32>(from[i]) << (i % 2 * 16);
            }
            store_chunk(to + chunk_offset(line, whole), words);
        }
    }

    // Absent lines are zeroed in the stage's first step, and never written again.
    if (step < STAGES) {
        for (int i = lines.count * CHUNKS + lane; i < LINES * CHUNKS; i += 32) store_chunk(to + i * 16, zeros);
    }
}

// A loader warp: fills one stage with every STAGES-th step.
//
// Copies are awaited as a group before a plain arrival, which is the form that compute-sanitizer's racecheck
// documents. With one step in flight for each warp, cp.async.mbarrier.arrive would overlap nothing more.
__device__ __forceinline__ void load(Shared& shared, Lines weights, Lines tokens, i64 k, int steps, bool pdl, int stage,
                                     int lane) {
    const u32 buffer = address_of(shared.stages[stage]);
    for (int step = stage, lap = 0; step < steps; step += STAGES, ++lap) {
        if (lap > 0) barrier_wait(address_of(&shared.drained[stage]), lap - 1);
        load_step<BLOCK_N>(buffer, weights, k, step, lane);
        load_step<TOKENS>(buffer + chunk_offset(BLOCK_N, 0), tokens, k, step, lane);
        __syncwarp();
        if (pdl && step + STAGES >= steps) admit_next_kernel();
        await_copies();
        barrier_arrive(address_of(&shared.filled[stage]));
    }
}

// A compute warp: sums its share of every step, and leaves the result in shared.sums[warp].
__device__ __forceinline__ void compute(Shared& shared, int steps, bool pdl, int warp, int lane) {
    float sums[BLOCK_N / 16][TOKENS / 8][4] = {};
    for (int step = 0, stage = 0, lap = 0; step < steps; ++step) {
        if (pdl && step + STAGES == steps) admit_next_kernel();
        const u32 buffer = address_of(shared.stages[stage]);
        barrier_wait(address_of(&shared.filled[stage]), lap);
#pragma unroll
        for (int slice = 0; slice < SLICES; ++slice) {
            const int chunk = 2 * (warp * SLICES + slice);
            u32 tokens[TOKENS / 8][2];
#pragma unroll
            for (int j = 0; j < TOKENS / 8; ++j) {
                load_fragment(tokens[j], buffer + chunk_offset(BLOCK_N + 8 * j + lane % 8, chunk + lane / 8 % 2));
            }
#pragma unroll
            for (int i = 0; i < BLOCK_N / 16; ++i) {
                u32 weights[4];
                load_fragment(weights, buffer + chunk_offset(16 * i + lane % 16, chunk + lane / 16));
#pragma unroll
                for (int j = 0; j < TOKENS / 8; ++j) multiply_add(sums[i][j], weights, tokens[j]);
            }
        }
        barrier_arrive(address_of(&shared.drained[stage]));
        if (++stage == STAGES) stage = 0, ++lap;
    }

    // A lane holds rows lane / 4 and lane / 4 + 8 of an instruction's result, at two neighbouring columns.
#pragma unroll
    for (int i = 0; i < BLOCK_N / 16; ++i) {
#pragma unroll
        for (int j = 0; j < TOKENS / 8; ++j) {
#pragma unroll
            for (int e = 0; e < 4; ++e) {
                shared.sums[warp][8 * j + lane % 4 * 2 + e % 2][16 * i + lane / 4 + e / 2 * 8] = sums[i][j][e];
            }
        }
    }
}

// Strides are in elements. a and b start on 16 bytes, and so does each row of a and each column of b.
extern "C" __global__ void __launch_bounds__(THREADS)
    skinny_cuda_kernel(bf16* out, const bf16* a, const bf16* b, i64 out_row_stride, i64 out_column_stride,
                       i64 a_row_stride, i64 b_column_stride, i64 m, i64 n, i64 k, i64 pdl, i64 one_wave) {
    extern __shared__ __align__(128) unsigned char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const int thread = threadIdx.x, warp = thread / 32, lane = thread % 32;
    const int steps = static_cast<int>((k + BLOCK_K - 1) / BLOCK_K);
    const i64 start = static_cast<i64>(blockIdx.x) * BLOCK_N;
    const int columns = static_cast<int>(n - start < BLOCK_N ? n - start : BLOCK_N);
    const Lines weights = {b + start * b_column_stride, b_column_stride, columns};
    const Lines tokens = {a, a_row_stride, static_cast<int>(m)};

    // Prepare, perhaps while the previous kernel runs. It may yet write any operand, so nothing is read. A prefetch
    // returns no value, and L2 is where that kernel's writes arrive, so it cannot leave a stale copy.
    if (thread == 0) {
#pragma unroll  // compute-sanitizer counts barriers by their init instructions
        for (int stage = 0; stage < STAGES; ++stage) {
            barrier_init(address_of(&shared.filled[stage]), 32);
            barrier_init(address_of(&shared.drained[stage]), 32 * WARPS);
        }
    }
    if (pdl && k >= CHUNK && lane == 0) {
        const u32 bytes = static_cast<u32>(k < STAGES * BLOCK_K ? k : STAGES * BLOCK_K) / CHUNK * 16;
        for (int line = warp; line < columns; line += WARPS + STAGES) {
            prefetch_to_l2(weights.first + line * weights.stride, bytes);
        }
    }
    __syncthreads();
    await_previous_kernel();  // returns at once after an ordinary launch

    // Sum. If no processor has two of these blocks, the next kernel has room to wait, and is admitted now. Otherwise
    // each warp admits it as it begins its last lap of the ring, so that its prefetch falls in the gap between the two.
    if (pdl && (one_wave || steps < STAGES)) admit_next_kernel();
    if (warp < WARPS) {
        compute(shared, steps, pdl, warp, lane);
    } else {
        load(shared, weights, tokens, k, steps, pdl, warp - WARPS, lane);
    }
    __syncthreads();

    // Add the warps' sums in order, round once, and store.
    for (int i = thread; i < tokens.count * BLOCK_N; i += THREADS) {
        const int token = i / BLOCK_N, column = i % BLOCK_N;
        if (column < columns) {
            float total = shared.sums[0][token][column];
#pragma unroll
            for (int other = 1; other < WARPS; ++other) total += shared.sums[other][token][column];
            out[token * out_row_stride + (start + column) * out_column_stride] = round_to_bf16(total);
        }
    }
}
