// Rounding a tile's sums once, and writing them.
//
// A warp lays its 16 rows in a tray, 128 bytes of each at a time, and TMA takes them while the warp goes on. But TMA
// writes on to the next 16-byte boundary and cannot stop at the end of a group, so there the warp empties the tray.

#if OUT_BYTES == 2
using Element = u16;
#else
using Element = float;
#endif
constexpr int TRAY_COLUMNS = LINE_BYTES / OUT_BYTES;

DEVICE bool is_stored(const Arguments& given, const Tile& tile, u32 row, u32 column) {
    return row >= tile.first_row && row < tile.end_row && column < given.n;
}

DEVICE Element* out_at(const Arguments& given, const Tile& tile, u32 row, u32 column) {
    const i64* strides = given.out_strides;
    return reinterpret_cast<Element*>(given.out) + (tile.matrix * strides[0] + row * strides[1] + column * strides[2]);
}

// TMA's swizzle.
DEVICE u32 in_tray(u32 tray, u32 row, u32 column) {
    return tray + row * LINE_BYTES + (column * OUT_BYTES ^ row % 8 * 16);
}

DEVICE void fill_tray(u32 tray, const float* sums, u32 lane) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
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

template <typename Piece>
DEVICE void empty_tray(u32 tray, const Arguments& given, const Tile& tile, u32 row, u32 column, u32 lane) {
    constexpr int SPAN = sizeof(Piece) / OUT_BYTES;
#pragma unroll 1
    for (u32 first = 0; first < 16 * TRAY_COLUMNS; first += 32 * SPAN) {
        const u32 i = (first + lane * SPAN) / TRAY_COLUMNS, j = (first + lane * SPAN) % TRAY_COLUMNS;
        if (is_stored(given, tile, row + i, column + j)) {
            *reinterpret_cast<Piece*>(out_at(given, tile, row + i, column + j)) = shared<Piece>(in_tray(tray, i, j));
        }
        __syncwarp();
    }
}

// `turn` counts round the warp's trays.
DEVICE void store_tile(const Sums& sums, const Arguments& given, const Tile& tile, const Place& place, u32& turn) {
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) {
        const u32 row = tile.row + place.first_row(strip);
        if (place.warp >= STORING_WARPS || row >= tile.end_row) break;
        const bool whole = row >= tile.first_row && min(row + 16, given.m) <= tile.end_row;
#pragma unroll
        for (int across = 0; across < BLOCK_N; across += TRAY_COLUMNS) {
            const u32 column = tile.column + across;
            if (column >= given.n) break;
            const u32 tray = shared_base() + TRAYS_AT + (place.warp * TRAYS + turn) * TRAY_BYTES;
            if (++turn == TRAYS) turn = 0;
            await_stores<TRAYS - 1>();
            __syncwarp();
            fill_tray(tray, &sums[strip][across / WIDTH][across % WIDTH / 2], place.lane);
            publish_to_tma();
            __syncwarp();
            if (!given.out_in_vectors) {
                empty_tray<Element>(tray, given, tile, row, column, place.lane);
            } else if (GROUPING == OFFSETS && !whole) {
                empty_tray<float4>(tray, given, tile, row, column, place.lane);
            } else if (elected()) {
                store_box(given.out_map, tray, column, row, tile.matrix);
            }
            __syncwarp();
            commit_stores();
        }
    }
}
