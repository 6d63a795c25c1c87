// The warps that fill the ring. They run ahead into the next tile while the last is stored.

// A tile's SIDE rows of `a` or columns of `b`. TMA is slow to fill lines past an edge with zeros, so as few as can be
// are asked for. What is left in their place reaches only sums that are not stored.
template <int SIDE, bool TURNED>
struct Panel {
    static constexpr u32 BOX = TURNED ? 64 : MAY_PAIR ? SIDE / 2 : SIDE;

    const Maps& maps;
    u32 start, lines;

    // Those from `end` on are not needed, of the `size` that there are.
    DEVICE Panel(const Maps& maps, u32 start, u32 end, u32 size) : maps(maps), start(start) {
        lines = min(end - start, u32{SIDE});
        if (TURNED || lines % BOX != size % BOX) lines = ceil_div(lines, BOX) * BOX;
    }

    static DEVICE void prefetch(const Maps& maps, u32 size) {
        if (TURNED || size >= BOX) prefetch_map(maps.whole);
        if (!TURNED && size % BOX) prefetch_map(maps.edge);
    }

    // One step. If both blocks of a pair need it, each fetches half for both.
    DEVICE void load(u32 to, u32 depth, u32 matrix, u32 barrier, bool for_both, u32 rank) const {
#pragma unroll
        for (u32 done = 0; done < SIDE; done += BOX, to += BOX * LINE_BYTES) {
            if (done > 0 && done >= lines) break;
            const TensorMap& map = TURNED || done + BOX <= lines ? maps.whole : maps.edge;
            const u32 element = TURNED ? start + done : depth, line = TURNED ? depth : start + done;
            if (!MAY_PAIR || !for_both) {
                load_box(to, map, element, line, matrix, barrier);
            } else if (done / BOX % 2 == rank) {
                load_box_for_both(to, map, element, line, matrix, barrier);
            }
        }
    }
};

using APanel = Panel<BLOCK_M, A_TURNED>;
using BPanel = Panel<BLOCK_N, B_TURNED>;

// A hex digit for each term of a split product, from the right: the piece that it takes. The larger terms come first,
// and the last three together are under 2^-20 of the product.
constexpr u64 PIECES_OF_A = 0x221201100, PIECES_OF_B = 0x212021010;

DEVICE u32 terms_of(const Arguments& given) { return SPLIT ? given.terms : 1; }

DEVICE bool gathers_a(const Arguments& given) { return GATHERS && given.gathers_a; }

DEVICE bool gathers_b(const Arguments& given) { return GATHERS && given.gathers_b; }

DEVICE void load_operands(const Arguments& given, const Place& place) {
    Dealer tiles(given, place);
    Ring ring;
    const bool takes_a = !gathers_a(given), takes_b = !gathers_b(given);
    for (Tile tile; tiles.next(tile);) {
        const Product& product = product_of(given, tile);
        const APanel a(product.a, tile.row, tile.end_row, product.out.m);
        const BPanel b(product.b, tile.column, product.out.n, product.out.n);
        const u32 a_first = min(tile.matrix, product.a_last) * PIECES, b_first = min(tile.group, product.b_last) * PIECES;
#pragma unroll 1
        for (u32 step = tile.first_step; step < tile.end_step; ++step) {
#pragma unroll 1
            for (u32 term = terms_of(given); term-- > 0; ring.advance()) {  // small ones first, while the sum is small
                const u32 a_matrix = a_first + (SPLIT ? PIECES_OF_A >> 4 * term & 3 : 0);
                const u32 b_matrix = b_first + (SPLIT ? PIECES_OF_B >> 4 * term & 3 : 0);
                barrier_wait(ring.drained(), ring.lap ^ 1);
                if (elected()) {
                    barrier_arrive_expecting(ring.filled(), (takes_a * a.lines + takes_b * b.lines) * LINE_BYTES);
                    if (takes_b) b.load(ring.b(), step * BLOCK_K, b_matrix, ring.filled(), given.pair_m > 1, place.rank);
                    if (takes_a) a.load(ring.a(), step * BLOCK_K, a_matrix, ring.filled(), given.pair_n > 1, place.rank);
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
    Ring ring;
    for (Taker tiles(given, place); tiles.await(); tiles.advance()) {
        const Tile tile = tiles.tile();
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
