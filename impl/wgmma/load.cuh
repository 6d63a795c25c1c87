// The two warps that fill the ring. They run ahead into the next tile while the last is stored.

// One step of SIDE rows of `a` or columns of `b`. If both blocks of a pair need it, each fetches half for both.
template <int SIDE, bool TURNED>
DEVICE void load_operand(u32 to, const TensorMap& map, u32 start, u32 depth, u32 matrix, u32 barrier, bool for_both,
                         u32 rank) {
    constexpr int BOX = TURNED ? 64 : MAY_PAIR ? SIDE / 2 : SIDE;
#pragma unroll
    for (int box = 0; box < SIDE / BOX; ++box, start += BOX, to += BOX * LINE_BYTES) {
        const u32 element = TURNED ? start : depth, line = TURNED ? depth : start;
        if (!MAY_PAIR || !for_both) {
            load_box(to, map, element, line, matrix, barrier);
        } else if (box % 2 == rank) {
            load_box_for_both(to, map, element, line, matrix, barrier);
        }
    }
}

DEVICE void load_operands(const Arguments& given, const Place& place) {
    Schedule schedule(given, place);
    Ring ring;
    for (Tile tile; schedule.next(tile);) {
        const u32 a_matrix = min(tile.matrix, given.a_last), b_matrix = min(tile.group, given.b_last);
#pragma unroll 1
        for (u32 step = tile.first_step; step < tile.end_step; ++step, ring.advance()) {
            barrier_wait(ring.drained(), ring.lap ^ 1);
            if (elected()) {
                barrier_arrive_expecting(ring.filled(), STAGE_BYTES);
                load_operand<BLOCK_N, B_TURNED>(ring.b(), given.b, tile.column, step * BLOCK_K, b_matrix, ring.filled(),
                                                given.pair_m > 1, place.rank);
                load_operand<BLOCK_M, A_TURNED>(ring.a(), given.a, tile.row, step * BLOCK_K, a_matrix, ring.filled(),
                                                given.pair_n > 1, place.rank);
            }
        }
    }

    // The other block of a pair still arrives on this one's barriers, so this one stays until the last arrival.
    for (int stage = 0; place.paired && stage < STAGES; ++stage, ring.advance()) {
        barrier_wait(ring.drained(), ring.lap ^ 1);
    }
}

// Scales may have any strides, so they come one by one. Rows and columns past the edge get none, and are never stored.
DEVICE void load_scales(const Arguments& given, const Place& place) {
    Schedule schedule(given, place);
    Ring ring;
    for (Tile tile; schedule.next(tile);) {
        const u32 row = tile.row + place.lane, column = tile.column + place.lane * SCALE_COLUMNS;
        const float* a_scale = static_cast<const float*>(given.first_extra) + row * given.first_strides[0];
        const float* b_scale =
            static_cast<const float*>(given.second_extra) + (column >> given.log_bn) * given.second_strides[0];
#pragma unroll 1
        for (u32 step = tile.first_step; step < tile.end_step; ++step, ring.advance()) {
            const u32 block = step >> given.log_steps;
            const float* from = a_scale + block * given.first_strides[1];
            barrier_wait(ring.drained(), ring.lap ^ 1);
#pragma unroll
            for (int down = 0; down < BLOCK_M; down += 32, from += 32 * given.first_strides[0]) {
                if (row + down < given.m) copy_float(ring.a_scale(place.lane + down), from);
            }
            if (place.lane < BLOCK_N / SCALE_COLUMNS && column < given.n) {
                copy_float(ring.b_scale(place.lane * SCALE_COLUMNS), b_scale + block * given.second_strides[1]);
            }
            barrier_arrive_after_copies(ring.filled());
        }
    }
    await_copies();
}
