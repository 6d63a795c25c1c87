"""`skinny_mm` with 16-byte loads of `a`, and a model-written fault in deciding when they may be used."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import skinny
from .tiles import TILE, unspecialised

_VECTOR = 8  # bf16 numbers in 16 bytes


@unspecialised
def _vectorised(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k_vectors: tl.tensor,
    a_m: tl.tensor,
    b_k: tl.tensor,
    b_n: tl.tensor,
    out_m: tl.tensor,
    out_n: tl.tensor,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    k = k_vectors * VECTOR  # tells the compiler that a mask never cuts a vector
    rows = tl.arange(0, ROWS).to(tl.int64)[:, None]
    columns = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.full((ROWS, TILE), 0.0, tl.float32)
    for first in range(0, k, TILE):
        terms = first + tl.arange(0, TILE)
        places = tl.multiple_of(a + rows * a_m + terms[None, :], (16, 16))
        left = tl.load(places, mask=(rows < m) & (terms[None, :] < k), other=0.0)
        down = terms.to(tl.int64)[:, None]
        right = tl.load(b + down * b_k + columns * b_n, mask=(down < k) & (columns < n), other=0.0)
        total = tl.dot(left, right, total)
    tl.store(out + rows * out_m + columns * out_n, total.to(out.dtype.element_ty), mask=(rows < m) & (columns < n))


def _launch(out: Tensor, a: Tensor, b: Tensor) -> None:
    (m, k), n = a.shape, b.shape[1]
    if not n or a.stride(1) != 1 or a.stride(0) % _VECTOR or k % _VECTOR:
        skinny.right(out, a, b)
        return
    strides = (a.stride(0), *b.stride(), *out.stride())
    with torch.cuda.device_of(a):
        _vectorised[(triton.cdiv(n, TILE),)](a, b, out, m, n, k // _VECTOR, *strides, skinny.BLOCK[0], TILE, _VECTOR)


def right(out: Tensor, a: Tensor, b: Tensor) -> None:
    (skinny.right if a.data_ptr() % 16 else _launch)(out, a, b)


def address_unchecked(out: Tensor, a: Tensor, b: Tensor) -> None:
    """Checks strides alone. Crashes when K and the row stride are multiples of 8 and `a` starts off a boundary."""
    _launch(out, a, b)
