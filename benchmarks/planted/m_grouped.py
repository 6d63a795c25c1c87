"""`m_grouped_mm`, where each block of rows names its group, and model-written faults in it."""

import torch
import triton.language as tl
from torch import Tensor

from .tiles import TILE, product, tile_count, unspecialised

_BLOCK_ROWS = 128


@unspecialised
def _m_grouped(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    indices: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    a_m: tl.tensor,
    a_k: tl.tensor,
    b_g: tl.tensor,
    b_n: tl.tensor,
    b_k: tl.tensor,
    out_m: tl.tensor,
    out_n: tl.tensor,
    indices_m: tl.tensor,
    TILE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    SWITCH: tl.constexpr,
) -> None:
    tile, column_tiles = tl.program_id(0).to(tl.int64), (n - 1) // TILE + 1
    top = tile // column_tiles * TILE
    group = tl.load(indices + top // BLOCK_ROWS * BLOCK_ROWS * indices_m).to(tl.int64)
    if SWITCH != "every block":  # noqa: SIM102
        if group < 0:
            return
    rows, columns = top + tl.arange(0, TILE)[:, None], tile % column_tiles * TILE + tl.arange(0, TILE)[None, :]
    live = tl.load(indices + rows * indices_m) >= 0
    total = product(a + rows * a_m, b + group * b_g + columns * b_n, live, columns < n, a_k, b_k, 0, k, k, TILE)
    if SWITCH == "padding to -1":
        rows, mask = tl.where(live, rows, -1), columns < n
    else:
        mask = live & (columns < n)
    tl.store(out + rows * out_m + columns * out_n, total.to(out.dtype.element_ty), mask=mask)


def _launch(a: Tensor, b: Tensor, out: Tensor, m_indices: Tensor, switch: str) -> None:
    (m, k), (b_g, b_n, b_k), n = a.shape, b.stride(), b.shape[1]
    if switch == "dense rows" and b_k == 1:
        b_n = k
    if tiles := tile_count(m, n):
        strides = (*a.stride(), b_g, b_n, b_k, *out.stride(), *m_indices.stride())
        with torch.cuda.device_of(a):
            _m_grouped[(tiles,)](a, b, out, m_indices, n, k, *strides, TILE, _BLOCK_ROWS, switch)


def right(a: Tensor, b: Tensor, out: Tensor, m_indices: Tensor) -> None:
    _launch(a, b, out, m_indices, "")


def row_stride_from_shape(a: Tensor, b: Tensor, out: Tensor, m_indices: Tensor) -> None:
    """Takes dense rows of `b` to lie K apart. Wrong when `b` is a slice along K."""
    _launch(a, b, out, m_indices, "dense rows")


def padding_as_group(a: Tensor, b: Tensor, out: Tensor, m_indices: Tensor) -> None:
    """Reads the weights of group −1, which lie before `b`, for a block that is all padding. It drops the result."""
    _launch(a, b, out, m_indices, "every block")


def padding_stored_before(a: Tensor, b: Tensor, out: Tensor, m_indices: Tensor) -> None:
    """Sends padding to row −1 instead of masking it. Writes before `out` when a block is partly padding."""
    _launch(a, b, out, m_indices, "padding to -1")
