"""The kernel of `block_fp8_matmul`: one program for each output tile, or for each slice of a tile's K."""

import dataclasses

import torch
import triton
import triton.language as tl

from ..frame.card import Card
from ..frame.config import Config
from ..frame.plan import UNSPECIALISED, kernel_arguments
from ..frame.problem import Problem, ceil_div
from ..frame.tiles import place_tile, store_tile, sum_tile
from .split import add_slices, as_slices, slice_length


def launch_block_fp8(problem: Problem, path: str, config: Config, card: Card, out: torch.Tensor) -> None:
    assert problem.scale_block
    (a_scale, b_scale), (bn, bk) = problem.extras, problem.scale_block
    config = dataclasses.replace(config, block_k=min(config.block_k, bk))  # a step takes one scale
    tiles = ceil_div(problem.m, config.block_m) * ceil_div(problem.n, config.block_n)
    length, sums = problem.k, out
    if path == "split_k":
        length = slice_length(problem, bk, tiles, card)
        problem = as_slices(problem, length)
        # Allocated for each call, so that no two streams share it, and written in full, so it needs no reset.
        sums = out.new_empty((problem.count, problem.m, problem.n), dtype=torch.float32)
    block_fp8_kernel[(tiles * problem.count,)](
        out=sums,
        a_scale=a_scale,
        b_scale=b_scale,
        a_scale_down=a_scale.stride(0),
        a_scale_right=a_scale.stride(1),
        b_scale_down=b_scale.stride(0),
        b_scale_right=b_scale.stride(1),
        log_bn=bn.bit_length() - 1,
        log_steps=(bk // config.block_k).bit_length() - 1,
        length=length,
        ONE_B_SCALE=config.block_n <= bn,
        **kernel_arguments(problem, path, config),
    )
    if path == "split_k":
        add_slices(sums, out)


_SCALES = ("a_scale", "b_scale", "a_scale_down", "a_scale_right", "b_scale_down", "b_scale_right")


@triton.jit(do_not_specialize=[*UNSPECIALISED, *_SCALES, "log_bn", "log_steps", "length"])
def block_fp8_kernel(
    out: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    a_strides: tl.tuple,
    b_strides: tl.tuple,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    a_scale_down: tl.tensor,
    a_scale_right: tl.tensor,
    b_scale_down: tl.tensor,
    b_scale_right: tl.tensor,
    log_bn: tl.tensor,
    log_steps: tl.tensor,
    length: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    ONE_B_SCALE: tl.constexpr,
    PLAN: tl.constexpr,
) -> None:
    """Sum one slice of K, `length` long, into its own matrix of `out`. Only `split_k` has a second slice."""
    tiles_m, tiles_n = (m - 1) // PLAN.block_m + 1, (n - 1) // PLAN.block_n + 1
    program, tiles = tl.program_id(0), tiles_m * tiles_n
    part = (program // tiles).to(tl.int64)
    row, column = place_tile(program % tiles, tiles_m, tiles_n, PLAN)
    first_block = (part * length // PLAN.block_k) >> log_steps
    k = tl.minimum(k - part * length, length).to(k.dtype)

    # Rows and columns past the edge borrow the last one's scale; they are never stored.
    rows = tl.minimum(row + tl.arange(0, PLAN.block_m), m - 1)[:, None]
    columns = column if ONE_B_SCALE else tl.minimum(column + tl.arange(0, PLAN.block_n), n - 1)[None, :]
    scales = (
        a_scale + first_block * a_scale_right + rows * a_scale_down,
        a_scale_right.to(tl.int64),
        b_scale + first_block * b_scale_right + (columns >> log_bn) * b_scale_down,
        b_scale_right.to(tl.int64),
        log_steps,
    )
    total = sum_tile(a, b, a_strides, b_strides, part, part, row, column, m, n, k, PLAN, scales)
    top = part * m
    store_tile(out, total, top + row, column, top, top + m, n, PLAN)
