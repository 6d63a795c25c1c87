"""Split-K in two passes, through an fp32 workspace, and model-written faults in it."""

import random

import torch
import triton
import triton.language as tl
from torch import Tensor

from .dense import right_mm
from .tiles import TILE, product, tile_count, unspecialised

_SPLITS = 4
_LONGEST_UNSPLIT = 128
_RACE_RATE = 0.03


@unspecialised
def _partials(
    a: tl.tensor,
    b: tl.tensor,
    work: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    length: tl.tensor,
    a_m: tl.tensor,
    a_k: tl.tensor,
    b_k: tl.tensor,
    b_n: tl.tensor,
    TILE: tl.constexpr,
    SWITCH: tl.constexpr,
) -> None:
    tile, split, column_tiles = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64), (n - 1) // TILE + 1
    rows = tile // column_tiles * TILE + tl.arange(0, TILE)[:, None]
    columns = tile % column_tiles * TILE + tl.arange(0, TILE)[None, :]
    first = split * length
    if SWITCH == "empty slices return":  # noqa: SIM102
        if first >= k:
            return
    last = tl.minimum(first + (length + TILE - 1) // TILE * TILE, k)  # whole tiles, masked only by K
    total = product(a + rows * a_m, b + columns * b_n, rows < m, columns < n, a_k, b_k, first, last, last, TILE)
    tl.store(work + (split * m + rows) * n + columns, total, mask=(rows < m) & (columns < n))


def in_slices(a: Tensor, b: Tensor, splits: int, length: int, switch: str = "") -> Tensor:
    """The sum over `splits` slices of K. Their `length` must be whole tiles, and together they must cover K."""
    (m, k), n = a.shape, b.shape[1]
    work = a.new_empty((splits, m, n), dtype=torch.float32)
    if work.numel():
        grid = (tile_count(m, n), splits - 1 if switch == "last slice late" else splits)
        with torch.cuda.device_of(a):
            _partials[grid](a, b, work, m, n, k, length, *a.stride(), *b.stride(), TILE, switch)
    return work.sum(0).to(a.dtype)


def _dispatch(a: Tensor, b: Tensor, switch: str = "", unit: int = TILE) -> Tensor:
    if (k := a.shape[1]) <= _LONGEST_UNSPLIT:
        return right_mm(a, b)
    return in_slices(a, b, _SPLITS, triton.cdiv(k, _SPLITS * unit) * unit, switch)


def right(a: Tensor, b: Tensor) -> Tensor:
    return _dispatch(a, b)


def slices_overlap(a: Tensor, b: Tensor) -> Tensor:
    """Cuts K evenly, so a slice's last tile runs into the next. Wrong when K > 128 and 64 does not divide ⌈K/4⌉."""
    return _dispatch(a, b, unit=1)


def empty_slice_unwritten(a: Tensor, b: Tensor) -> Tensor:
    """An empty slice leaves its workspace as it was. Wrong when K is 3, 5, 6 or 9 tiles long."""
    return _dispatch(a, b, "empty slices return")


def rare_early_sum(a: Tensor, b: Tensor) -> Tensor:
    """In 3% of calls with K > 128, the sum does not see the last slice.

    The interpreter runs programs in order, so a draw that no seed controls stands for the scheduler.
    """
    return _dispatch(a, b, "last slice late" if random.SystemRandom().random() < _RACE_RATE else "")
