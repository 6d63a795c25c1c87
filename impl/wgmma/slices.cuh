// Split K. Each block of a cluster leaves its slice's fp32 sums in its own ring, and then adds up a share of the tile
// from all the rings, always in the order of the slices. They lie there as fragments: 16 rows by 8 columns.

constexpr int MOST_SLICES = 8;
constexpr int FRAGMENTS_ACROSS = BLOCK_N / 8;

DEVICE u32 fragment_at(u32 fragment, u32 lane) { return shared_base() + (fragment * 32 + lane) * sizeof(float4); }

// A vector is stored from registers in order, and so decides their banks. A scaled sum should not share a bank with the
// step that is added to it.
DEVICE float4 swapped(const float4& x) { return SCALED ? float4{x.y, x.x, x.w, x.z} : x; }

DEVICE void leave_slice(const Sums& sums, const Place& place) {
    sync_first_threads<32 * WARPS>();  // until no warp reads the ring
    if (place.warp >= STORING_WARPS) return;
#pragma unroll
    for (int i = 0; i < STRIPS * FRAGMENTS_ACROSS; ++i) {
        const int strip = i / FRAGMENTS_ACROSS, across = i % FRAGMENTS_ACROSS;
        const float* own = &sums[strip][8 * across / WIDTH][8 * across % WIDTH / 2];
        const u32 fragment = place.first_row(strip) / 16 * FRAGMENTS_ACROSS + across;
        shared<float4>(fragment_at(fragment, place.lane)) = swapped({own[0], own[1], own[2], own[3]});
    }
}

DEVICE void add_slices(const Arguments& given, Tile tile, const Place& place) {
    const Product& product = product_of(given, tile);
    const u32 fragments = ceil_div(min(tile.end_row - tile.row, u32{BLOCK_M}), 16) * FRAGMENTS_ACROSS;
    tile.first_step = 0, tile.end_step = ceil_div(product.k, BLOCK_K);
#pragma unroll 1
    for (u32 fragment = place.warp * given.slices + place.rank; fragment < fragments; fragment += WARPS * given.slices) {
        const u32 top = tile.row + fragment / FRAGMENTS_ACROSS * 16, left = tile.column + fragment % FRAGMENTS_ACROSS * 8;
        if (left >= product.out.n) continue;  // so a store waits for every load, and none outlasts the block that it reads
        float4 parts[MOST_SLICES] = {};
#pragma unroll
        for (int slice = 0; slice < MOST_SLICES; ++slice) {
            if (slice < given.slices) parts[slice] = load_remote(in_block(fragment_at(fragment, place.lane), slice));
        }
        float4 total = {};
#pragma unroll
        for (const float4& part : parts) total = plus(total, swapped(part));
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const u32 row = top + place.lane / 4 + 8 * half, column = left + place.lane % 4 * 2;
            if (!is_stored(given, tile, row, column)) continue;
            store_pair(product.out, tile.out_matrix, row, column, mended(half ? total.z : total.x, given, tile, row, column),
                       mended(half ? total.w : total.y, given, tile, row, column + 1));
        }
    }
}
