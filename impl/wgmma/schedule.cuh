// Which tiles a block computes. Each of its warps works that out for itself, with all its lanes together.
//
// A unit is a cluster's work: one tile, or a pair of neighbours. Units are dealt to the clusters in turn.

struct Tile {
    u32 row, column;
    u32 first_row, end_row;  // the rows that may be stored
    u32 matrix;              // of `a` and of the output
    u32 group;               // the matrix of `b`; under INDICES, count or more for padding
    u32 first_step, end_step;
};

DEVICE int index_at(const Arguments& given, u32 at) {
    return static_cast<const int*>(given.first_extra)[at * given.first_strides[0]];
}

DEVICE void follow_previous_kernel() {
    await_previous_kernel();
    admit_next_kernel();
}

// It gives no tile until the previous kernel has ended. Only a batch's first tile can be worked out before that.
class Schedule {
  public:
    DEVICE Schedule(const Arguments& given, const Place& place)
        : given(given), place(place), unit(blockIdx.x / place.cluster_size) {}

    DEVICE bool next(Tile& tile) {
        if constexpr (GROUPING != BATCH) follow_previous_kernel();
        const u32 across = ceil_div(given.n, BLOCK_N * given.pair_n);
        u32 down = ceil_div(given.m, BLOCK_M * given.pair_m), index = unit;
        tile.first_row = tile.matrix = tile.group = 0, tile.end_row = given.m;
        if constexpr (GROUPING == OFFSETS) {
            if (!find_group(tile, across, down, index)) return false;
        } else {
            tile.group = tile.matrix = unit / (down * across);
            if (tile.matrix >= (GROUPING == BATCH ? given.count : 1)) return false;
            index -= tile.matrix * down * across;
        }

        // Units run down the columns of a band, whose rows of `a` then stay in L2.
        const u32 top = index / (given.band * across) * given.band, height = min(down - top, given.band);
        const u32 within = index - top * across;
        const u32 i = (top + within % height) * given.pair_m + (place.rank & (given.pair_m - 1));
        const u32 j = within / height * given.pair_n + (place.rank & (given.pair_n - 1));
        tile.row = aligned(tile.first_row) + i * BLOCK_M, tile.column = j * BLOCK_N;

        tile.first_step = 0, tile.end_step = ceil_div(given.k, BLOCK_K);
        if (given.slices > 1) {
            tile.first_step = tile.end_step * place.rank / given.slices;
            tile.end_step = tile.end_step * (place.rank + 1) / given.slices;
        }
        if constexpr (GROUPING == INDICES) {
            tile.group = __shfl_sync(~0u, index_at(given, tile.row), 0);
            if (tile.group >= given.count) tile.end_step = tile.first_step;
        }
        unit += gridDim.x / place.cluster_size;
        if constexpr (GROUPING == BATCH) follow_previous_kernel();
        return true;
    }

  private:
    // A box starts on 16 bytes. If `a` is column-major, a group's tiles therefore start up to 7 rows above its first.
    static DEVICE u32 aligned(u32 row) { return A_TURNED ? row / 8 * 8 : row; }

    static DEVICE u32 tiles_between(u32 start, u32 end) {
        return end > start ? ceil_div(end - aligned(start), BLOCK_M) : 0;
    }

    // The lanes hold a window of 32 groups, which moves on until it holds the unit.
    DEVICE bool find_group(Tile& tile, u32 across, u32& down, u32& index) {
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
        end = max(min(offset, given.m), reached);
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
    u32 unit;
    u32 groups_read = 0;
    u32 start = 0, end = 0, units_so_far = 0;  // of this lane's group; the last includes its own
};
