// The two warps that fill the ring. They run ahead into the next tile while the last is stored.

template <int SIDE, bool TURNED>
constexpr int BOX_OF = TURNED ? 64 : MAY_PAIR ? SIDE / 2 : SIDE;

// One step of SIDE rows of `a` or columns of `b`. If both blocks of a pair need it, each fetches half for both.
template <int SIDE, bool TURNED>
DEVICE void load_operand(u32 to, const TensorMap& map, u32 start, u32 depth, u32 matrix, u32 barrier, bool for_both,
                         u32 rank) {
    constexpr int BOX = BOX_OF<SIDE, TURNED>;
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

// Brings the first steps of `b` into L2 while the previous kernel runs. What that yet writes goes through L2 as well.
DEVICE void prefetch_weights(const Arguments& given, const Tile& tile) {
    constexpr int BOX = BOX_OF<BLOCK_N, B_TURNED>;
    const Product& product = product_of(given, tile);
    const u32 end = min(tile.end_step, tile.first_step + given.prefetched), matrix = min(tile.group, product.b_last);
#pragma unroll 1
    for (u32 depth = tile.first_step * BLOCK_K; depth < end * BLOCK_K; depth += BLOCK_K) {
#pragma unroll
        for (int across = 0; across < BLOCK_N; across += BOX) {
            const u32 start = tile.column + across;
            prefetch_box(product.b, B_TURNED ? start : depth, B_TURNED ? depth : start, matrix);
        }
    }
}

// A hex digit for each term of a split product, from the right: the piece that it takes. The larger terms come first,
// and the last three together are under 2^-20 of the product.
constexpr u64 PIECES_OF_A = 0x221201100, PIECES_OF_B = 0x212021010;

DEVICE u32 terms_of(const Arguments& given) { return SPLIT ? given.terms : 1; }

DEVICE void load_operands(const Arguments& given, const Place& place) {
    Schedule schedule(given, place);
    Ring ring;
    Tile tile;
    bool found = schedule.find(tile);
    if (!RAGGED && !SPLIT && found && elected()) prefetch_weights(given, tile);
    follow_previous_kernel(given.pdl);
    for (; found; found = schedule.find(tile)) {
        const Product& product = product_of(given, tile);
        const u32 a_first = min(tile.matrix, product.a_last) * PIECES, b_first = min(tile.group, product.b_last) * PIECES;
#pragma unroll 1
        for (u32 step = tile.first_step; step < tile.end_step; ++step) {
#pragma unroll 1
            for (u32 term = terms_of(given); term-- > 0; ring.advance()) {  // small ones first, while the sum is small
                const u32 a_matrix = a_first + (SPLIT ? PIECES_OF_A >> 4 * term & 3 : 0);
                const u32 b_matrix = b_first + (SPLIT ? PIECES_OF_B >> 4 * term & 3 : 0);
                barrier_wait(ring.drained(), ring.lap ^ 1);
                if (elected()) {
                    barrier_arrive_expecting(ring.filled(), STAGE_BYTES);
                    load_operand<BLOCK_N, B_TURNED>(ring.b(), product.b, tile.column, step * BLOCK_K, b_matrix,
                                                    ring.filled(), given.pair_m > 1, place.rank);
                    load_operand<BLOCK_M, A_TURNED>(ring.a(), product.a, tile.row, step * BLOCK_K, a_matrix,
                                                    ring.filled(), given.pair_n > 1, place.rank);
                }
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
        const Product& product = product_of(given, tile);
        const float* a_scale = element_of<float>(product.first, 0, row, 0);
        const float* b_scale = element_of<float>(product.second, 0, column >> given.log_bn, 0);
#pragma unroll 1
        for (u32 step = tile.first_step; step < tile.end_step; ++step, ring.advance()) {
            const u32 block = step >> given.log_steps;
            const float* from = a_scale + block * product.first.right;
            barrier_wait(ring.drained(), ring.lap ^ 1);
#pragma unroll
            for (int down = 0; down < BLOCK_M; down += 32, from += 32 * product.first.down) {
                if (row + down < product.out.m) copy_float(ring.a_scale(place.lane + down), from);
            }
            if (place.lane < BLOCK_N / SCALE_COLUMNS && column < product.out.n) {
                copy_float(ring.b_scale(place.lane * SCALE_COLUMNS), b_scale + block * product.second.right);
            }
            barrier_arrive_after_copies(ring.filled());
        }
    }
    await_copies();
}
