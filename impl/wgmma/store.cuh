// Rounding a tile's sums once, and writing them.
//
// A warp lays its 16 rows in a tray, 128 bytes of each at a time, and TMA takes them while the warp goes on. But TMA
// writes on to the next 16-byte boundary, and cannot stop at the end of a group or of a tile that leaves a tray part
// empty. There the warp empties the tray.

constexpr int TRAY_COLUMNS = LINE_BYTES / OUT_BYTES;

// TMA's swizzle.
DEVICE u32 in_tray(u32 tray, u32 row, u32 column) {
    return tray + row * LINE_BYTES + (column * OUT_BYTES ^ row % 8 * 16);
}

DEVICE void fill_tray(u32 tray, const float* sums, int columns, u32 lane) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        if (i * TRAY_COLUMNS >= 4 * columns) break;
        if constexpr (OUT_BYTES == 2) {
            u32 pairs[4];
#pragma unroll
            for (int j = 0; j < 4; ++j) pairs[j] = round_pair(sums[8 * i + 2 * j], sums[8 * i + 2 * j + 1]);
            store_matrices(in_tray(tray, lane % 16, 16 * i + lane / 16 * 8), pairs);
        } else {
            const u32 column = 8 * i + lane % 4 * 2;
            shared<float2>(in_tray(tray, lane / 4, column)) = {sums[4 * i], sums[4 * i + 1]};
            shared<float2>(in_tray(tray, lane / 4 + 8, column)) = {sums[4 * i + 2], sums[4 * i + 3]};
        }
    }
}

DEVICE void mend_tray(u32 tray, const Arguments& given, const Tile& tile, u32 row, u32 column, u32 lane) {
    __syncwarp();
#pragma unroll 1
    for (u32 i = 0; i < 16; ++i) {
        float& sum = shared<float>(in_tray(tray, i, lane));
        sum = mended(sum, given, tile, row + i, column + lane);
    }
}

template <typename Piece>
DEVICE void empty_tray(u32 tray, int columns, const Arguments& given, const Tile& tile, u32 row, u32 column, u32 lane) {
    constexpr int SPAN = sizeof(Piece) / OUT_BYTES, ACROSS = TRAY_COLUMNS / SPAN < 32 ? TRAY_COLUMNS / SPAN : 32;
    const Output& out = product_of(given, tile).out;
    const u32 top = lane / ACROSS, first = max(tile.first_row, row) - row, end = tile.end_row - row;
#pragma unroll
    for (u32 left = 0; left < TRAY_COLUMNS; left += ACROSS * SPAN) {
        const u32 j = left + lane % ACROSS * SPAN;
        if (j >= columns || column + j >= out.n) continue;
        Element* to = element_of<Element>(out.stack, tile.out_matrix, row + top, column + j);
#pragma unroll 4
        for (u32 down = 0; down < 16; down += 32 / ACROSS, to += 32 / ACROSS * out.stack.down) {
            const u32 i = top + down;
            if (i >= first && i < end) *reinterpret_cast<Piece*>(to) = shared<Piece>(in_tray(tray, i, j));
        }
    }
}

// `turn` counts round the warp's trays.
DEVICE void store_tile(const Sums& sums, const Arguments& given, const Tile& tile, const Place& place, u32& turn) {
    const Product& product = product_of(given, tile);
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) {
        const u32 row = tile.row + place.first_row(strip);
        if (place.warp >= STORING_WARPS || row >= tile.end_row) break;
        const bool whole = row >= tile.first_row && min(row + 16, product.out.m) <= tile.end_row;
#pragma unroll
        for (int across = 0; across < BLOCK_N; across += TRAY_COLUMNS) {
            const u32 column = tile.column + across;
            if (column >= product.out.n) break;
            const u32 tray = shared_base() + TRAYS_AT + (place.warp * TRAYS + turn) * TRAY_BYTES;
            if (++turn == TRAYS) turn = 0;
            await_stores<TRAYS - 1>();
            __syncwarp();
            const float* own = &sums[strip][across / WIDTH][across % WIDTH / 2];
            const int columns = BLOCK_N - across < TRAY_COLUMNS ? BLOCK_N - across : TRAY_COLUMNS;
            fill_tray(tray, own, columns, place.lane);
            if constexpr (SPLIT) {
                bool finite = true;
#pragma unroll
                for (int i = 0; i < TRAY_COLUMNS / 2; ++i) finite &= 2 * i >= columns || is_finite(own[i]);
                if (__ballot_sync(~0u, !finite)) mend_tray(tray, given, tile, row, column, place.lane);
            }
            publish_to_tma();
            __syncwarp();
            if (!product.out.in_vectors) {
                empty_tray<Element>(tray, columns, given, tile, row, column, place.lane);
            } else if (columns < TRAY_COLUMNS || (GROUPING == OFFSETS && !whole)) {
                empty_tray<float4>(tray, columns, given, tile, row, column, place.lane);
            } else if (elected()) {
                store_box(product.out_map, tray, column, row, tile.out_matrix);
            }
            __syncwarp();
            commit_stores();
        }
    }
}
