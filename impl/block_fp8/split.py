"""Split-K: how K is cut into slices, and how their fp32 sums are added, always in the same order."""

import dataclasses

import torch
import triton
import triton.language as tl

from ..frame.card import Card
from ..frame.problem import Problem, ceil_div

_MOST_SLICES = 16
_MOST_SUMS = 2**27  # in the workspace, unless one slice alone has more
_BLOCK = 1024


def slice_length(problem: Problem, bk: int, tiles: int, card: Card) -> int:
    """How much of K a slice takes: whole scale blocks, few enough to give each processor two programs."""
    wanted = min(max(ceil_div(2 * card.processors, tiles), 2), _MOST_SLICES)
    slices = max(min(wanted, _MOST_SUMS // (problem.m * problem.n)), 1)
    return ceil_div(problem.k, slices * bk) * bk


def as_slices(problem: Problem, length: int) -> Problem:
    """The problem as a batch, with a pair of matrices for each slice. Its `k` stays that of the whole."""
    count = ceil_div(problem.k, length)
    step, a, b = length if count > 1 else 0, problem.a, problem.b
    a, b = a.sliced(step, k_last=not a.transposed), b.sliced(step, k_last=b.transposed)
    return dataclasses.replace(problem, a=a, b=b, count=count)


def add_slices(sums: torch.Tensor, out: torch.Tensor) -> None:
    """Round the total of `sums [slices, M, N]` into `out`. Both are contiguous."""
    size = out.numel()
    add_slices_kernel[(ceil_div(size, _BLOCK),)](out, sums, len(sums), size, BLOCK=_BLOCK, num_warps=8)


@triton.jit(do_not_specialize=["slices", "size"])
def add_slices_kernel(out: tl.tensor, sums: tl.tensor, slices: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    at, inside = sums + offsets, offsets < size
    total = tl.full((BLOCK,), 0, tl.float32)
    for _ in tl.range(slices, loop_unroll_factor=4):
        total += tl.load(at, inside, 0.0)
        at += size
    tl.store(out + offsets, total.to(out.dtype.element_ty), inside)
