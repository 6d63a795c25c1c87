// Warps that fetch an operand element by element, and lay it in the ring as TMA would. For a small product that TMA
// cannot read, this spares the launch that would copy it.

// Some lines of a step. Its first row or column is `start`, of `size`. Past an edge it has zeros.
template <bool TURNED>
DEVICE void gather_share(const Strided& whole, u32 matrix, u32 start, u32 size, u32 depth, u32 k, u32 share, u32 to,
                         const Ring& ring, const Place& place) {
    const u32 first = share * GATHERED_LINES, element = 2 * place.lane;
    const u32 lines = TURNED ? k - depth : size - start, length = TURNED ? size - start : k - depth;
    const i64 apart = TURNED ? whole.right : whole.down, step = TURNED ? whole.down : whole.right;
    const u32 lefts = element < length ? lines : 0, rights = element + 1 < length ? lines : 0;
    const u16* from = element_of<u16>(whole, matrix, start, depth) + first * apart + element * step;
    u16 left[GATHERED_LINES], right[GATHERED_LINES];
#pragma unroll
    for (u32 i = 0; i < GATHERED_LINES; ++i, from += apart) {
        left[i] = first + i < lefts ? from[0] : 0, right[i] = first + i < rights ? from[step] : 0;
    }
    barrier_wait(ring.drained(), ring.lap ^ 1);
#pragma unroll
    for (u32 i = 0; i < GATHERED_LINES; ++i) {
        shared<u32>(to + (first + i) * LINE_BYTES + (2 * element ^ i % 8 * 16)) = left[i] | u32{right[i]} << 16;
    }
    publish_to_tma();
    __syncwarp();
    barrier_arrive_if(place.lane == 0, in_block(ring.filled(), place.rank));
}

DEVICE u32 shares_of_a_step(const Arguments& given) { return SHARES * (gathers_a(given) + gathers_b(given)); }

// Shares are dealt to the warps in turn. Each has one in any two steps, and so cannot lose count of the ring's laps.
static_assert(GATHERERS <= 2 * SHARES, "a warp would sit out two steps running");

DEVICE void gather_operands(const Arguments& given, const Place& place) {
    Ring ring;
    const u32 shares = shares_of_a_step(given);
    u32 share = place.warp - WARPS - 1;
    for (Taker tiles(given, place); tiles.await(); tiles.advance()) {
        const Tile tile = tiles.tile();
        const Product& product = product_of(given, tile);
#pragma unroll 1
        for (u32 step = tile.first_step; step < tile.end_step; ++step, share -= shares, ring.advance()) {
#pragma unroll 1
            for (; share < shares; share += GATHERERS) {
                if (share < SHARES && gathers_b(given)) {
                    gather_share<B_TURNED>(product.whole_b, tile.group, tile.column, product.out.n, step * BLOCK_K,
                                           product.k, share, ring.b(), ring, place);
                } else {
                    gather_share<A_TURNED>(product.whole_a, tile.matrix, tile.row, product.out.m, step * BLOCK_K,
                                           product.k, share % SHARES, ring.a(), ring, place);
                }
            }
        }
    }
}
