"""A Triton kernel that multiplies MXFP4 matrices with `tl.dot_scaled`.

    gemmcheck verify examples/mxfp4.py:mxfp4_matmul --op mx_mm

On Hopper, Triton multiplies each element by its scale in bf16, so that product must lie within bf16's range.
"""

import torch
import triton
import triton.language as tl

TILE = 64
BLOCKS = 4  # in each step along K. A block is 32 elements in 16 bytes, with one scale.


@triton.jit
def _load(x, strides, rows, columns, height, width, other):
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    return tl.load(x + rows[:, None] * strides[0] + columns[None, :] * strides[1], mask=inside, other=other)


@triton.jit
def _matmul(a, b, a_scale, b_scale, out, m, n, k_bytes, strides, TILE: tl.constexpr, BLOCKS: tl.constexpr):
    tile, across = tl.program_id(0).to(tl.int64), (n - 1) // TILE + 1
    rows = tile // across * TILE + tl.arange(0, TILE)
    columns = tile % across * TILE + tl.arange(0, TILE)
    pairs, blocks = tl.arange(0, 16 * BLOCKS).to(tl.int64), tl.arange(0, BLOCKS).to(tl.int64)

    total = tl.zeros((TILE, TILE), tl.float32)
    for _ in range(0, k_bytes // 16, BLOCKS):
        left = _load(a, strides[0], rows, pairs, m, k_bytes, 0)
        right = _load(b, strides[1], pairs, columns, k_bytes, n, 0)
        # Scales need a mask too: a stray 255 is NaN, even times zero. 127 stands for 1.
        left_scale = _load(a_scale, strides[2], rows, blocks, m, k_bytes // 16, 127)
        right_scale = _load(b_scale, strides[3], columns, blocks, n, k_bytes // 16, 127)
        total = tl.dot_scaled(left, left_scale, "e2m1", right, right_scale, "e2m1", total)
        pairs += 16 * BLOCKS
        blocks += BLOCKS

    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(out + rows[:, None] * n + columns[None, :], total.to(out.dtype.element_ty), mask=inside)


def mxfp4_matmul(a, b, a_scale, b_scale, out_dtype):
    """a [M, K/2] and b [N, K/2] are float4_e2m1fn_x2. Their scales, [M, K/32] and [N, K/32], are float8_e8m0fnu."""
    (m, k_bytes), n = a.shape, len(b)
    out = torch.empty((m, n), dtype=out_dtype, device=a.device)
    operands = [x.view(torch.uint8) for x in (a, b.T, a_scale, b_scale)]  # Triton takes neither dtype
    grid = (triton.cdiv(m, TILE) * triton.cdiv(n, TILE),)
    _matmul[grid](*operands, out, m, n, k_bytes, tuple(x.stride() for x in operands), TILE, BLOCKS)
    return out
