// Which tiles a block computes. One warp works that out, with all its lanes together.
//
// A unit is a cluster's work: one tile, or a pair of neighbours. Units are dealt to the clusters in turn.
// If K is in parts, each part of a unit is dealt by itself.

constexpr bool RAGGED = GROUPING == OFFSETS || GROUPING == INDICES;

struct alignas(16) Tile {
    u32 row, column;
    u32 first_row, end_row;  // the rows that may be stored
    u32 matrix;              // of `a`
    u32 group;               // the matrix of `b`; under INDICES, count or more for padding
    u32 out_matrix;
    u32 product;  // of a LIST
    u32 first_step, end_step;
    u32 exists;
};
static_assert(sizeof(Tile) == TILE_BYTES, "the queue has this much room");

DEVICE const Product& product_of(const Arguments& given, const Tile& tile) {
    return given.products[GROUPING == LIST ? tile.product : 0];
}

DEVICE bool is_stored(const Arguments& given, const Tile& tile, u32 row, u32 column) {
    return row >= tile.first_row && row < tile.end_row && column < product_of(given, tile).out.n;
}

DEVICE int index_at(const Arguments& given, u32 at) { return *element_of<int>(given.products[0].first, 0, at, 0); }

class Schedule {
  public:
    DEVICE Schedule(const Arguments& given, const Place& place)
        : given(given), place(place), dealt(blockIdx.x / place.cluster_size), clusters(gridDim.x / place.cluster_size) {}

    DEVICE bool next(Tile& tile) {
        u32 unit = dealt, part = 0;
        if (given.parts > 1) unit /= given.parts, part = dealt - unit * given.parts;
        u32 index = unit;
        if constexpr (GROUPING == LIST) {
            while (listed < given.count && unit >= given.products[listed].end_unit) ++listed;
            if (listed == given.count) return false;
            tile.product = listed;
            if (listed > 0) index -= given.products[listed - 1].end_unit;
        }
        const Product& product = product_of(given, tile);
        const u32 across = units_in(product.out.n, BLOCK_N, given.pair_n), matrices = GROUPING == BATCH ? given.count : 1;
        u32 down = units_in(product.out.m, BLOCK_M, given.pair_m);
        tile.first_row = tile.matrix = tile.group = 0, tile.end_row = product.out.m;
        if constexpr (GROUPING == OFFSETS) {
            if (!find_group(tile, unit, across, down, index)) return false;
        } else if constexpr (GROUPING != LIST) {
            if (unit >= down * across) tile.group = tile.matrix = matrices > 1 ? unit / (down * across) : 1;
            if (tile.matrix >= matrices) return false;
            index -= tile.matrix * down * across;
        }
        tile.out_matrix = part * matrices + tile.matrix;

        // Units run down the columns of a band, whose rows of `a` then stay in L2.
        const u32 top = index / (given.band * across) * given.band, height = min(down - top, given.band);
        const u32 within = index - top * across;
        const u32 i = (top + within % height) * given.pair_m + (place.rank & (given.pair_m - 1));
        const u32 j = within / height * given.pair_n + (place.rank & (given.pair_n - 1));
        tile.row = aligned(tile.first_row) + i * BLOCK_M, tile.column = j * BLOCK_N;

        tile.first_step = 0, tile.end_step = ceil_div(product.k, BLOCK_K);
        if (const u32 cuts = given.slices * given.parts; cuts > 1) {  // one of the two is 1
            const u32 cut = given.slices > 1 ? place.rank : part, each = tile.end_step / cuts;
            const u32 longer = tile.end_step - each * cuts;
            tile.first_step = cut * each + min(cut, longer), tile.end_step = tile.first_step + each + (cut < longer);
        }
        if constexpr (GROUPING == INDICES) {
            tile.group = __shfl_sync(~0u, index_at(given, tile.row), 0);
            if (tile.group >= given.count) tile.end_step = tile.first_step;
        }
        dealt += clusters;
        return true;
    }

  private:
    // Tiles are paired only if their number is even.
    static DEVICE u32 units_in(u32 size, u32 side, u32 pair) { return ceil_div(size, side) >> (pair - 1); }

    // A box starts on 16 bytes. If `a` is column-major, a group's tiles therefore start up to 7 rows above its first.
    static DEVICE u32 aligned(u32 row) { return A_TURNED ? row / 8 * 8 : row; }

    static DEVICE u32 tiles_between(u32 start, u32 end) {
        return end > start ? ceil_div(end - aligned(start), BLOCK_M) : 0;
    }

    // The lanes hold a window of 32 groups, which moves on until it holds the unit.
    DEVICE bool find_group(Tile& tile, u32 unit, u32 across, u32& down, u32& index) {
        u32 before;  // the lanes whose groups end before the unit
        while ((before = __popc(__ballot_sync(~0u, units_so_far <= unit))) == 32) {
            if (groups_read >= given.count) return false;
            move_window(across);
        }
        tile.group = groups_read - 32 + before;
        tile.first_row = __shfl_sync(~0u, start, before), tile.end_row = __shfl_sync(~0u, end, before);
        down = tiles_between(tile.first_row, tile.end_row);
        index = unit + down * across - __shfl_sync(~0u, units_so_far, before);
        return true;
    }

    // Clamping keeps any offsets inside the tensors, and the groups from overlapping.
    DEVICE void move_window(u32 across) {
        const u32 reached = __shfl_sync(~0u, end, 31), units_before = __shfl_sync(~0u, units_so_far, 31);
        const u32 group = groups_read + place.lane;
        const u32 offset = group < given.count ? max(index_at(given, group), 0) : 0;
        end = max(min(offset, given.products[0].out.m), reached);
        for (u32 reach = 1; reach < 32; reach *= 2) end = max(end, __shfl_up_sync(~0u, end, reach));
        start = __shfl_up_sync(~0u, end, 1);
        if (place.lane == 0) start = reached;
        units_so_far = tiles_between(start, end) * across;
        for (u32 reach = 1; reach < 32; reach *= 2) {
            const u32 earlier = __shfl_up_sync(~0u, units_so_far, reach);
            if (place.lane >= reach) units_so_far += earlier;
        }
        units_so_far += units_before;
        groups_read += 32;
    }

    const Arguments& given;
    const Place& place;
    u32 dealt;       // this cluster's next unit, counting each part of K
    u32 clusters;    // of the grid
    u32 listed = 0;  // the products that have no unit left for it
    u32 groups_read = 0;
    u32 start = 0, end = 0, units_so_far = 0;  // of this lane's group; the last includes its own
};
