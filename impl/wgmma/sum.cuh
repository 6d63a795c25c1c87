// A warpgroup's loop over the steps of one tile.
//
// Of each 8 columns of its warp's 16 rows, a lane holds four sums: rows lane / 4 and lane / 4 + 8, each at columns
// 2 * (lane % 4) and the next.

constexpr int QUARTERS = LINE_BYTES / 32;  // the instructions in a step

// Describes swizzled lines for wgmma. Eight lines lie 1024 bytes apart, and so do a turned operand's 8 depths;
// its next 64 rows or columns lie a box on. Addresses are in units of 16 bytes.
template <bool TURNED>
DEVICE u64 descriptor(const Ring& ring, u32 lines, int quarter) {
    constexpr u64 SWIZZLED_128 = 1ull << 62, EIGHT_LINES = 8 * LINE_BYTES / 16, BOX = 64 * LINE_BYTES / 16;
    constexpr u32 QUARTER = (TURNED ? 16 * LINE_BYTES : 32) / 16;
    const u32 in_first_stage = lines + (quarter * QUARTER | BOX << 16);
    return SWIZZLED_128 | EIGHT_LINES << 32 | (in_first_stage + ring.stage * (STAGE_BYTES / 16));
}

// Starts one step of one strip and panel.
template <bool ADDS>
DEVICE void multiply_step(float (&sums)[WIDTH / 2], const Ring& ring, const Place& place, int strip, int panel) {
    const u32 a = place.a_lines + strip * 64 * LINE_BYTES / 16, b = place.b_lines + panel * WIDTH * LINE_BYTES / 16;
#pragma unroll
    for (int quarter = 0; quarter < QUARTERS; ++quarter) {
        const u64 x = descriptor<A_TURNED>(ring, a, quarter), y = descriptor<B_TURNED>(ring, b, quarter);
        ADDS || quarter > 0 ? multiply_add(sums, x, y) : multiply(sums, x, y);
    }
}

// Tells the loaders that this warp has read a stage. In a pair, the other block's loader writes to it too.
DEVICE void release(const Ring& ring, const Place& place) {
    __syncwarp();
    barrier_arrive_if(place.lane <= place.paired, in_block(ring.drained(), place.paired ? place.lane : place.rank));
}

// For a warpgroup that has none of the tile's rows.
DEVICE void skip_steps(Ring& ring, const Place& place, u32 steps) {
    for (; steps > 0; --steps, ring.advance()) {
        barrier_wait(ring.filled(), ring.lap);
        release(ring, place);
    }
}

// The tensor cores keep the sums, and are given each step before they have finished the last.
DEVICE void sum_steps(Sums& sums, Ring& ring, const Place& place, u32 steps) {
    Ring last = ring;
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) pin(sums[strip][0]);
#pragma unroll 1
    for (u32 step = 0; step < steps; ++step, last = ring, ring.advance()) {
        barrier_wait(ring.filled(), ring.lap);
        begin_products();
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip) multiply_step<true>(sums[strip][0], ring, place, strip, 0);
        commit_products();
        await_products<1>();
        if (step > 0) release(last, place);
    }
    await_products<0>();
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) pin(sums[strip][0]);
    if (steps > 0) release(last, place);
}

// A step is as many stages as it has terms. The tensor cores truncate, so they sum only one step, which is then
// added with rounding to nearest.
DEVICE void sum_split_steps(Sums& sums, Ring& ring, const Place& place, u32 steps, u32 terms) {
#pragma unroll 1
    while (steps-- > 0) {
        Sums step = {};
        sum_steps(step, ring, place, terms);
#pragma unroll
        for (int i = 0; i < WIDTH / 2; ++i) sums[0][0][i] += step[0][0][i];
    }
#pragma unroll
    for (float& sum : sums[0][0]) sum *= 1 / (LIFT * LIFT);
}
static_assert(!SPLIT || STRIPS == 1, "a thread has no room for two strips' sums twice");

// A lane's scales for one step.
struct Scales {
    float rows[STRIPS][2], columns[BLOCK_N / SCALE_COLUMNS];
};

DEVICE Scales await_step(const Ring& ring, const Place& place) {
    const u32 row = place.first_row(0) + place.lane / 4;
    barrier_wait(ring.filled(), ring.lap);
    Scales scales;
#pragma unroll
    for (int i = 0; i < 2 * STRIPS; ++i) {
        scales.rows[i / 2][i % 2] = shared<float>(ring.a_scale(row + i / 2 * 64 + i % 2 * 8));
    }
#pragma unroll
    for (int i = 0; i < BLOCK_N / SCALE_COLUMNS; ++i) scales.columns[i] = shared<float>(ring.b_scale(i * SCALE_COLUMNS));
    return scales;
}

// FP8's narrow accumulator holds one step, which is then multiplied by the product of its scales and added in fp32.
// While one warpgroup does that, the other has the tensor cores. To make them take strict turns is slower.
//
// Scales are read a step ahead. Otherwise the compiler puts the reads between two of the step's instructions, and
// the tensor cores wait for them.
DEVICE void sum_scaled_step(Sums& sums, Scales& scales, Ring& ring, const Place& place, bool has_next) {
    const Ring now = ring;
    ring.advance();
#pragma unroll
    for (int piece = 0; piece < STRIPS * PANELS; ++piece) {
        const int strip = piece / PANELS, panel = piece % PANELS;
        const bool last = piece == STRIPS * PANELS - 1;
        float step[WIDTH / 2], products[WIDTH / SCALE_COLUMNS][2];
        begin_products();
        multiply_step<false>(step, now, place, strip, panel);
        commit_products();
#pragma unroll
        for (int i = 0; i < 2 * WIDTH / SCALE_COLUMNS; ++i) {
            products[i / 2][i % 2] = scales.rows[strip][i % 2] * scales.columns[panel * WIDTH / SCALE_COLUMNS + i / 2];
        }
        if (last && has_next) scales = await_step(ring, place);
        await_products<0>();
        pin(step);
        if (last) release(now, place);
#pragma unroll
        for (int i = 0; i < WIDTH / 2; ++i) {
            float& sum = sums[strip][panel][i];
            sum = fmaf(step[i], products[2 * i / SCALE_COLUMNS][i / 2 % 2], sum);
        }
        pin(sums[strip][panel]);
    }
}

// Within one turn of a loop, the compiler starts a product before the last is wholly added. So a turn has two steps,
// where there are registers for that.
DEVICE void sum_scaled_steps(Sums& sums, Ring& ring, const Place& place, u32 steps) {
    if (steps == 0) return;
    Scales scales = await_step(ring, place);
#pragma unroll 1
    for (; WARPS == 8 && STRIPS == 1 && steps > 2; steps -= 2) {
        sum_scaled_step(sums, scales, ring, place, true);
        sum_scaled_step(sums, scales, ring, place, true);
    }
#pragma unroll 1
    while (steps-- > 0) sum_scaled_step(sums, scales, ring, place, steps > 0);
}
