"""`block_fp8_matmul`, scaled once for each block of K, and model-written faults in it."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .tiles import TILE, product, tile_count, unspecialised

_SPLIT_AT_K = 3584
_SPLIT_UP_TO_N = 384
_SPLITS = 4
_DECODE_ROWS = 32
_BLOCKS_AT_ONCE = 4


@unspecialised
def _scaled(
    a: tl.tensor,
    b: tl.tensor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    bn: tl.tensor,
    bk: tl.tensor,
    run: tl.tensor,
    runs: tl.tensor,
    a_m: tl.tensor,
    a_k: tl.tensor,
    b_n: tl.tensor,
    b_k: tl.tensor,
    a_scale_m: tl.tensor,
    a_scale_k: tl.tensor,
    b_scale_n: tl.tensor,
    b_scale_k: tl.tensor,
    TILE: tl.constexpr,
    SWITCH: tl.constexpr,
) -> None:
    """Sums `runs` runs of K, each `run` terms long and under the scales of its first term."""
    tile, split, column_tiles = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64), (n - 1) // TILE + 1
    rows = tile // column_tiles * TILE + tl.arange(0, TILE)[:, None]
    columns = tile % column_tiles * TILE + tl.arange(0, TILE)[None, :]
    a_rows, b_columns, row_mask, column_mask = a + rows * a_m, b + columns * b_n, rows < m, columns < n
    a_scales = a_scale + rows * a_scale_m
    b_scales = b_scale + (columns // TILE * TILE if SWITCH == "first column" else columns) // bn * b_scale_n

    total = tl.full((TILE, TILE), 0.0, tl.float32)
    for index in range(split, runs, tl.num_programs(1).to(tl.int64)):
        first = run.to(tl.int64) * index
        last, block = tl.minimum(first + run, k), first // bk
        part = product(a_rows, b_columns, row_mask, column_mask, a_k, b_k, first, last, last, TILE)
        left = tl.load(a_scales + block * a_scale_k, mask=row_mask, other=0.0)
        right = tl.load(b_scales + block * b_scale_k, mask=column_mask, other=0.0)
        if SWITCH == "exponent":
            right = (right.to(tl.int32, bitcast=True) >> 23 << 23).to(tl.float32, bitcast=True)
        total += part * left * right

    places = (split * m + rows) * n + columns
    if SWITCH == "int32 out":
        places = places.to(tl.int32)
    tl.store(out + places, total.to(out.dtype.element_ty), mask=row_mask & column_mask)


def _padded(scales: Tensor, cleared: bool) -> Tensor:
    rows, blocks = scales.shape
    shape = (rows, triton.cdiv(blocks, _BLOCKS_AT_ONCE) * _BLOCKS_AT_ONCE)
    padded = scales.new_zeros(shape) if cleared else scales.new_empty(shape)
    padded[:, :blocks] = scales
    return padded


def _launch(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    block_size: Sequence[int],
    out_dtype: torch.dtype,
    *,
    switch: str = "",
    k_tile: int = 0,
    padding: str = "",
    narrow_partials: bool = False,
) -> Tensor:
    leading, (n, k), (bn, bk) = a.shape[:-1], b.shape, block_size
    m = math.prod(leading)
    a, a_scale = a.reshape(m, k), a_scale.reshape(m, a_scale.shape[-1])
    run = max(bk, k_tile)
    runs = triton.cdiv(k, run)
    if padding and m <= _DECODE_ROWS:
        a_scale, b_scale = _padded(a_scale, padding == "zeros"), _padded(b_scale, True)
        runs = a_scale.shape[1]
    splits = _SPLITS if k == _SPLIT_AT_K and n <= _SPLIT_UP_TO_N else 1
    out = a.new_empty((splits, m, n), dtype=out_dtype if splits == 1 or narrow_partials else torch.float32)
    if tiles := tile_count(m, n):
        strides = (*a.stride(), *b.stride(), *a_scale.stride(), *b_scale.stride())
        with torch.cuda.device_of(a):
            _scaled[tiles, splits](a, b, a_scale, b_scale, out, m, n, k, bn, bk, run, runs, *strides, TILE, switch)
    return (out if splits == 1 else out.sum(0, dtype=torch.float32).to(out_dtype)).view(*leading, n)


def right(*arguments: Any) -> Tensor:
    return _launch(*arguments)


def right_with_padding(*arguments: Any) -> Tensor:
    return _launch(*arguments, padding="zeros")


def narrow_split_k(*arguments: Any) -> Tensor:
    """Keeps partial sums in the output's dtype. Too coarse when K = 3584, N ≤ 384 and the output has 16 bits."""
    return _launch(*arguments, narrow_partials=True)


def k_tile_of_128(*arguments: Any) -> Tensor:
    """Scales once for every 128 terms at most. Wrong when bk is 32 or 64, and K > bk."""
    return _launch(*arguments, k_tile=128)


def k_tile_of_64(*arguments: Any) -> Tensor:
    """Scales once for every 64 terms at most. Wrong when bk = 32 and K > 32."""
    return _launch(*arguments, k_tile=64)


def one_scale_a_tile(*arguments: Any) -> Tensor:
    """Gives a tile the scale of its first column. Wrong when bn = 32 and N > 32."""
    return _launch(*arguments, switch="first column")


def mantissa_lost(*arguments: Any) -> Tensor:
    """Keeps the sign and exponent of `b_scale`. Wrong when a scale is not a power of two."""
    return _launch(*arguments, switch="exponent")


def padding_scales(*arguments: Any) -> Tensor:
    """For M ≤ 32, pads `a_scale` to a multiple of four blocks with fresh memory. Wrong when that holds NaN."""
    return _launch(*arguments, padding="empty")


def int32_output(*arguments: Any) -> Tensor:
    """Finds places in the output in 32 bits. Wrong when M·N > 2³¹."""
    return _launch(*arguments, switch="int32 out")
