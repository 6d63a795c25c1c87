"""The kernel of `grouped_mm`. Only the device knows the groups' sizes, so its programs are persistent."""

import torch
import triton
import triton.language as tl

from ..frame.card import Card
from ..frame.config import Config, resident_programs
from ..frame.plan import UNSPECIALISED, kernel_arguments
from ..frame.problem import Problem, ceil_div
from ..frame.tiles import place_tile, store_tile, sum_tile


def launch_grouped(problem: Problem, path: str, config: Config, card: Card, out: torch.Tensor) -> None:
    (offs,) = problem.extras
    most_tiles = (problem.m // config.block_m + problem.count) * ceil_div(problem.n, config.block_n)
    programs = min(most_tiles, resident_programs(config, problem.itemsize, card))
    grouped_kernel[(programs,)](
        out=out,
        offs=offs,
        offs_stride=offs.stride(0) if problem.count > 1 else 0,
        groups=problem.count,
        **kernel_arguments(problem, path, config),
    )


@triton.jit(do_not_specialize=[*UNSPECIALISED, "offs", "offs_stride", "groups"])
def grouped_kernel(
    out: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    a_strides: tl.tuple,
    b_strides: tl.tuple,
    offs: tl.tensor,
    offs_stride: tl.tensor,
    groups: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    """Deal out the tiles of all the groups to the programs in turn."""
    # Vector loads and TMA must start on 16 bytes. If `a` is column-major, a group's tiles therefore start up
    # to a vector above its first row; those rows are computed, but not stored.
    ALIGN: tl.constexpr = PLAN.vector if PLAN.a_transposed else 1
    tiles_n = ((n - 1) // PLAN.block_n + 1).to(tl.int32)
    only_matrix = tl.full((), 0, tl.int64)
    tile = tl.program_id(0)  # this program's next tile, counted from the current group's first
    start = 0
    for index in range(groups):
        group = only_matrix + index
        # Clamping keeps any offsets inside the tensors, and the groups from overlapping.
        end = tl.minimum(tl.maximum(tl.load(offs + group * offs_stride), start), m).to(tl.int32)
        if end > start:
            top = start // ALIGN * ALIGN
            tiles_m = (end - top - 1) // PLAN.block_m + 1
            tiles = tiles_m * tiles_n
            while tile < tiles:
                row, column = place_tile(tile, tiles_m, tiles_n, PLAN)
                row += top
                total = sum_tile(a, b, a_strides, b_strides, only_matrix, group, row, column, m, n, k, PLAN)
                store_tile(out, total, row, column, start, end, n, PLAN)
                tile += tl.num_programs(0)
            tile -= tiles
        start = end
