// What becomes of a sum before it is rounded.

DEVICE float with_addend(float sum, const Arguments& given, const Tile& tile, u32 row, u32 column) {
    if constexpr (GROUPING != LIST) return sum;
    sum *= given.alpha;
    if (given.beta == 0 || !is_stored(given, tile, row, column)) return sum;
    return fmaf(given.beta, widened(*element_of<Element>(product_of(given, tile).second, 0, row, column)), sum);
}

DEVICE void add_addend(Sums& sums, const Arguments& given, const Tile& tile, const Place& place) {
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) {
        const u32 row = tile.row + place.first_row(strip) + place.lane / 4, column = tile.column + place.lane % 4 * 2;
        float(&own)[WIDTH / 2] = sums[strip][0];
        if (given.beta == 0) {
#pragma unroll
            for (float& sum : own) sum *= given.alpha;
        } else {
#pragma unroll
            for (int i = 0; i < WIDTH / 2; ++i) {
                own[i] = with_addend(own[i], given, tile, row + i / 2 % 2 * 8, column + i / 4 * 8 + i % 2);
            }
        }
    }
}

// Under INDICES, the groups that a lane's two rows name. They are fetched while the tile is summed.
struct Owners {
    u32 groups[2];
};

DEVICE Owners owners_of_rows(const Arguments& given, const Tile& tile, const Place& place) {
    const u32 row = tile.row + place.first_row(0) + place.lane / 4;
    if (GROUPING != INDICES || place.warp >= STORING_WARPS) return {};
    return {static_cast<u32>(index_at(given, row)), static_cast<u32>(index_at(given, row + 8))};
}

// A row that does not name the tile's group is padding.
DEVICE void zero_padding(Sums& sums, const Owners& owners, const Tile& tile) {
    if (!__ballot_sync(~0u, owners.groups[0] != tile.group || owners.groups[1] != tile.group)) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        if (owners.groups[half] != tile.group) {
#pragma unroll
            for (int i = 0; i < WIDTH / 4; ++i) sums[0][0][i / 2 * 4 + half * 2 + i % 2] = 0;
        }
    }
}

DEVICE bool is_finite(float x) { return (__float_as_uint(x) & 0x7f800000) != 0x7f800000; }

// A sum of pieces that is not finite says nothing: an infinity has no pieces, and LIFT may overflow where the true
// sum does not. Such an element is worked out again from the whole operands.
DEVICE float mended(float sum, const Arguments& given, const Tile& tile, u32 row, u32 column) {
    if (!SPLIT || is_finite(sum) || !is_stored(given, tile, row, column)) return sum;
    const Product& product = product_of(given, tile);
    const u32 start = tile.first_step * BLOCK_K, end = min(tile.end_step * BLOCK_K, product.k);
    const float* a = element_of<float>(product.whole_a, tile.matrix, row, start);
    const float* b = element_of<float>(product.whole_b, tile.group, column, start);
    sum = 0;
#pragma unroll 1
    for (u32 depth = start; depth < end && sum == sum;) {  // a NaN stays one
#pragma unroll 4
        for (const u32 stop = min(depth + 32, end); depth < stop; ++depth) {
            sum = fmaf(*a, *b, sum);
            a += product.whole_a.right, b += product.whole_b.right;
        }
    }
    return with_addend(sum, given, tile, row, column);
}
