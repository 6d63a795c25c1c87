"""What the kernels share. A tensor `x` comes with its strides, `x0` and `x1`. Each output is contiguous."""

# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl

from benchmarks.planted.tiles import unspecialised

TILE = tl.constexpr(64)


def grid(m: int, n: int = 1) -> tuple[int]:
    return (triton.cdiv(m, TILE.value) * triton.cdiv(n, TILE.value),)


@triton.jit
def span(start):
    return tl.arange(0, TILE).to(tl.int64) + start


@triton.jit
def own_span():
    return span(tl.program_id(0).to(tl.int64) * TILE)


@triton.jit
def own_tile(n):
    tile, across = tl.program_id(0).to(tl.int64), (n - 1) // TILE + 1
    return span(tile // across * TILE), span(tile % across * TILE)


@triton.jit
def load_vector(v, places, size, v0):
    return tl.load(v + places * v0, mask=places < size, other=0.0).to(tl.float32)


@triton.jit
def load(p, rows, cols, m, n, p0, p1):
    inside = (rows[:, None] < m) & (cols[None, :] < n)
    return tl.load(p + rows[:, None] * p0 + cols[None, :] * p1, mask=inside, other=0.0).to(tl.float32)


@triton.jit
def store(p, rows, cols, m, n, values):
    wanted = (rows[:, None] < m) & (cols[None, :] < n)
    tl.store(p + rows[:, None] * n + cols[None, :], values.to(p.dtype.element_ty), mask=wanted)


@triton.jit
def product(a, b, rows, cols, m, n, k, a0, a1, b0, b1):
    """A tile of `a @ b.T`, in fp32."""
    a_rows, b_cols = a + rows[:, None] * a0, b + cols[None, :] * b0
    acc = tl.zeros((TILE, TILE), tl.float32)
    for first in range(0, k, TILE):
        terms = tl.arange(0, TILE).to(tl.int64) + first
        left = tl.load(a_rows + terms[None, :] * a1, mask=(rows[:, None] < m) & (terms[None, :] < k), other=0.0)
        right = tl.load(b_cols + terms[:, None] * b1, mask=(terms[:, None] < k) & (cols[None, :] < n), other=0.0)
        acc = tl.dot(left, right, acc, input_precision="ieee")
    return acc


@unspecialised
def _matmul(a, b, out, m, n, k, a0, a1, b0, b1):
    rows, cols = own_tile(n)
    store(out, rows, cols, m, n, product(a, b, rows, cols, m, n, k, a0, a1, b0, b1))


def matmul(a: torch.Tensor, b: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """`a @ b.T`"""
    (m, k), n = a.shape, len(b)
    out = a.new_empty((m, n), dtype=dtype)
    _matmul[grid(m, n)](a, b, out, m, n, k, *a.stride(), *b.stride())
    return out


@unspecialised
def _column_sums(a, out, m, n):
    cols, sums = own_span(), tl.zeros((TILE,), tl.float32)
    for top_row in range(0, m, TILE):
        sums += tl.sum(load(a, span(top_row), cols, m, n, n, 1), 0)
    tl.store(out + cols, sums.to(out.dtype.element_ty), mask=cols < n)


def column_sums(a: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Of a contiguous matrix."""
    out = a.new_empty(a.shape[1], dtype=dtype)
    _column_sums[grid(len(out))](a, out, *a.shape)
    return out
