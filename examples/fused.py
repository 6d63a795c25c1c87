"""A Triton kernel that fuses a linear layer with GELU, checked against plain PyTorch. The fault is model-written.

    gemmcheck verify examples/fused.py:linear_gelu --reference examples/fused.py:plain --inputs "x[m,k] w[n,k] bias[n]"

In place of `linear_gelu`, try `wrong_bias`, or `differentiable` with `--backward`.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

TILE = 64


def plain(x, w, bias):
    h = F.linear(x, w, bias)
    return F.gelu(h)


@triton.jit
def _linear(x, w, bias, out, m, n, k, x_strides, w_strides, bias_stride, TILE: tl.constexpr, THEN: tl.constexpr):
    tile, across = tl.program_id(0).to(tl.int64), (n - 1) // TILE + 1
    rows = tile // across * TILE + tl.arange(0, TILE)[:, None]
    columns = tile % across * TILE + tl.arange(0, TILE)[None, :]

    h = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        terms = tl.arange(0, TILE).to(tl.int64) + start
        left = x + rows * x_strides[0] + terms[None, :] * x_strides[1]
        right = w + columns * w_strides[0] + terms[:, None] * w_strides[1]
        left = tl.load(left, mask=(rows < m) & (terms[None, :] < k), other=0.0)
        right = tl.load(right, mask=(terms[:, None] < k) & (columns < n), other=0.0)
        h = tl.dot(left, right, h, input_precision="ieee")
    h += tl.load(bias + columns * bias_stride, mask=columns < n, other=0.0).to(tl.float32)

    cdf = 0.5 * (1 + tl.erf(h * 0.7071067811865476))
    y = h * cdf if THEN == "gelu" else cdf + h * tl.exp(-0.5 * h * h) * 0.3989422804014327
    tl.store(out + rows * n + columns, y.to(out.dtype.element_ty), mask=(rows < m) & (columns < n))


def _launch(x, w, bias, bias_stride, then="gelu", dtype=None):
    (m, k), n = x.shape, len(w)
    out = x.new_empty((m, n), dtype=dtype)
    grid = (triton.cdiv(m, TILE) * triton.cdiv(n, TILE),)
    _linear[grid](x, w, bias, out, m, n, k, x.stride(), w.stride(), bias_stride, TILE, then)
    return out


def linear_gelu(x, w, bias):
    return _launch(x, w, bias, bias.stride(0))


def wrong_bias(x, w, bias):
    """It takes the bias to be contiguous, as it is in most tests."""
    return _launch(x, w, bias, 1)


class _LinearGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, bias):
        ctx.save_for_backward(x, w, bias)
        return linear_gelu(x, w, bias)

    @staticmethod
    def backward(ctx, grad):
        x, w, bias = ctx.saved_tensors
        dh = (grad * _launch(x, w, bias, bias.stride(0), "slope", torch.float32)).to(x.dtype)
        return dh @ w, dh.T @ x, dh.sum(dim=0)


def differentiable(x, w, bias):
    return _LinearGelu.apply(x, w, bias)
