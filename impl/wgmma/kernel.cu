// Products of 16-bit, split fp32 or block-scaled FP8 matrices on Hopper: alone, in a batch, in groups of rows, or in
// a list.
//
// Blocks are persistent, and their warps specialised: one fills a ring of STAGES steps by TMA, others add the scales
// or gather what TMA cannot read, and one or two warpgroups multiply. A cluster is either a pair of blocks that share
// an operand's loads, or up to eight that each sum a slice of one tile's K.
//
// variants.py defines the macros that have no definition here. An operand is TURNED unless it is contiguous along K.

#include "../cuda/types.cuh"
#include "arguments.cuh"
#include "../cuda/instructions.cuh"
#include "products.cuh"
#include "../cuda/elements.cuh"
#include "pieces.cuh"
#include "layout.cuh"
#include "schedule.cuh"
#include "queue.cuh"
#include "load.cuh"
#include "gather.cuh"
#include "sum.cuh"
#include "finish.cuh"
#include "store.cuh"
#include "slices.cuh"

DEVICE void compute(const Arguments& given, const Place& place) {
    Ring ring;
    u32 turn = 0;
    for (Taker tiles(given, place); tiles.await(); tiles.advance()) {
        Tile tile = tiles.tile();
        Sums sums = {};
        const u32 steps = tile.end_step - tile.first_step;
        const Owners owners = owners_of_rows(given, tile, place);
        if (tile.row + place.warp / 4 * STRIPS * 64 >= tile.end_row) {
            skip_steps(ring, place, steps * terms_of(given));
        } else if constexpr (SCALED) {
            sum_scaled_steps(sums, ring, place, steps);
        } else if constexpr (SPLIT) {
            sum_split_steps(sums, ring, place, steps, given.terms);
        } else {
            sum_steps(sums, ring, place, steps);
        }
        if constexpr (SCALED) tile = tiles.tile();  // there were no registers to keep it in
        if constexpr (GROUPING == INDICES) zero_padding(sums, owners, tile);
        if constexpr (GROUPING == LIST) {
            add_addend(sums, given, tile, place);
        } else if (given.slices > 1) {
            leave_slice(sums, place);
            sync_cluster();
            return add_slices(given, tile, place);
        }
        store_tile(sums, given, tile, place, turn);
    }
    await_stores<0>();
    if (given.slices > 1) sync_cluster();  // a cluster that has no tile
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) wgmma_kernel(const __grid_constant__ Arguments given) {
    Place place;
    place.warp = __shfl_sync(~0u, threadIdx.x / 32, 0), place.lane = threadIdx.x % 32;
    // Disguised, or the compiler saves its register by reading the slow threadIdx again in every step.
    if constexpr (SCALED) place.lane = __shfl_sync(~0u, place.lane, place.lane);
    place.cluster_size = given.pair_m * given.pair_n * given.slices, place.rank = blockIdx.x % place.cluster_size;
    place.paired = MAY_PAIR && given.pair_m * given.pair_n > 1;
    // Disguised too, or it works them out again before each step's first instruction.
    const u32 base = shared_base() / 16 % 0x4000 + threadIdx.x % 32;
    place.a_lines = __shfl_sync(~0u, base + place.warp / 4 * STRIPS * 64 * LINE_BYTES / 16, 0);
    place.b_lines = __shfl_sync(~0u, base + A_BYTES / 16, 0);

    // Prepare, perhaps while the previous kernel runs. It may yet write any tensor, so a warp touches none
    // until it has been given a tile.
    if (place.warp == WARPS && elected()) {
        const Product& first = given.products[0];
        if (first.k > 0 && !gathers_b(given)) BPanel::prefetch(first.b, first.out.n);
        if (first.k > 0 && !gathers_a(given)) APanel::prefetch(first.a, first.out.m);
        if (first.out.in_vectors) prefetch_map(first.out_map);
    } else if (place.warp < 2 && elected()) {
#pragma unroll
        for (u32 stage = 0; stage < STAGES; ++stage) {
            if (const Ring at{stage}; place.warp == 0) {
                barrier_init(at.filled(), 1 + (SCALED ? 32 : shares_of_a_step(given)));
                barrier_init(at.drained(), place.paired ? 2 * WARPS : WARPS);
            } else {
                barrier_init(at.posted(), 1), barrier_init(at.taken(), TAKERS);
            }
        }
        publish_barriers();
    }
    __syncthreads();
    if (place.paired) meet_cluster();

    // Under slices, no block ends while another may still read its sums.
    if (place.warp >= WARPS) {
        if constexpr (TRADES_REGISTERS) shrink_registers<SCALED ? 24 : 40>();
        if (place.warp == WARPS) {
            load_operands(given, place);
        } else if (SCALED && place.warp == WARPS + 1) {
            load_scales(given, place);
        } else if constexpr (GATHERS) {
            gather_operands(given, place);
        } else {
            follow_previous_kernel(given.pdl);
        }
        if (given.slices > 1) sync_cluster(), meet_cluster();
    } else {
        if constexpr (TRADES_REGISTERS) grow_registers<SCALED ? 240 : 232>();
        compute(given, place);
        if (given.slices > 1) meet_cluster();
    }
}
