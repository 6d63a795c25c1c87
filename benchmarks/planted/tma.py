"""Loads and stores through TMA descriptors, and model-written faults in deciding when they may be used."""

import contextvars

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from . import skinny
from .dense import output_for, right_mm
from .tiles import TILE, product, tile_count, unspecialised

_UNIT = 16  # bytes


@unspecialised
def _loading(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    a_m: tl.tensor,
    b_k: tl.tensor,
    TILE: tl.constexpr,
    ON_DEVICE: tl.constexpr,
) -> None:
    if ON_DEVICE:
        a_tiles = tl.make_tensor_descriptor(a, [m, k], [a_m, 1], [TILE, TILE])
        b_tiles = tl.make_tensor_descriptor(b, [k, n], [b_k, 1], [TILE, TILE])
    else:
        a_tiles, b_tiles = a, b
    column_tiles = (n - 1) // TILE + 1
    top, left = tl.program_id(0) // column_tiles * TILE, tl.program_id(0) % column_tiles * TILE
    total = tl.full((TILE, TILE), 0.0, tl.float32)
    for first in range(0, k, TILE):
        total = tl.dot(a_tiles.load([top, first]), b_tiles.load([first, left]), total, input_precision="ieee")
    rows, columns = top.to(tl.int64) + tl.arange(0, TILE)[:, None], left + tl.arange(0, TILE)[None, :]
    tl.store(out + rows * n + columns, total.to(out.dtype.element_ty), mask=(rows < m) & (columns < n))


@unspecialised
def _storing(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    a_m: tl.tensor,
    a_k: tl.tensor,
    b_k: tl.tensor,
    b_n: tl.tensor,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    left = tl.program_id(0) * TILE
    rows, columns = tl.arange(0, ROWS).to(tl.int64)[:, None], left.to(tl.int64) + tl.arange(0, TILE)[None, :]
    total = product(a + rows * a_m, b + columns * b_n, rows < m, columns < n, a_k, b_k, 0, k, k, TILE)
    out.store([0, left], total.to(a.dtype.element_ty))


def _row_major(x: Tensor) -> bool:
    return x.numel() > 0 and x.stride(1) == 1 and x.shape[1] <= x.stride(0) < 2**31 and x.shape[0] < 2**31


def _starts_aligned(x: Tensor) -> bool:
    return _row_major(x) and x.data_ptr() % _UNIT == 0


def _describable(x: Tensor) -> bool:
    return _starts_aligned(x) and x.stride(0) * x.itemsize % _UNIT == 0


def _load(a: Tensor, b: Tensor, *, on_device: bool) -> Tensor:
    (m, k), n, out = a.shape, b.shape[1], output_for(a, b)
    sources = (a, b) if on_device else [TensorDescriptor.from_tensor(x, [TILE, TILE]) for x in (a, b)]

    def launch() -> None:
        triton.set_allocator(lambda size, alignment, stream: a.new_empty(size, dtype=torch.int8))
        _loading[(tile_count(m, n),)](*sources, out, m, n, k, a.stride(0), b.stride(0), TILE, on_device)

    with torch.cuda.device_of(a):
        contextvars.copy_context().run(launch)  # the allocator is for this launch alone
    return out


def _store(out: Tensor, a: Tensor, b: Tensor) -> None:
    (m, k), n, rows = a.shape, b.shape[1], skinny.BLOCK[0]
    tiles = TensorDescriptor.from_tensor(out, [rows, TILE])
    with torch.cuda.device_of(a):
        _storing[(triton.cdiv(n, TILE),)](a, b, tiles, m, n, k, *a.stride(), *b.stride(), rows, TILE)


def right_loads(a: Tensor, b: Tensor) -> Tensor:
    return _load(a, b, on_device=False) if _describable(a) and _describable(b) else right_mm(a, b)


def right_on_device(a: Tensor, b: Tensor) -> Tensor:
    return _load(a, b, on_device=True) if _describable(a) and _describable(b) else right_mm(a, b)


def right_store(out: Tensor, a: Tensor, b: Tensor) -> None:
    (_store if _describable(out) and out.shape[1] * out.itemsize % _UNIT == 0 else skinny.right)(out, a, b)


def alignment_unchecked(a: Tensor, b: Tensor) -> Tensor:
    """Describes any row-major operands. Triton raises when an address or a stride is not a multiple of 16 bytes."""
    return _load(a, b, on_device=False) if _row_major(a) and _row_major(b) else right_mm(a, b)


def device_stride_unchecked(a: Tensor, b: Tensor) -> Tensor:
    """Describes operands on the device, where nothing checks them. Wrong when 16 bytes do not divide a stride."""
    return _load(a, b, on_device=True) if _starts_aligned(a) and _starts_aligned(b) else right_mm(a, b)


def store_past_row_end(out: Tensor, a: Tensor, b: Tensor) -> None:
    """TMA stores up to a row's next 16-byte boundary. That is outside an aligned, padded `out` when N % 8 ≠ 0."""
    (_store if _describable(out) else skinny.right)(out, a, b)
