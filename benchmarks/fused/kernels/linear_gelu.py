"""A linear layer and GELU, with a backward."""

# mypy: disable-error-code="no-untyped-def"

import torch
import torch.nn.functional as F
import triton.language as tl

from benchmarks.planted.tiles import unspecialised

from .pieces import column_sums, grid, load, load_vector, matmul, own_tile, product, store


def plain(x, w, bias):
    return F.gelu(F.linear(x, w, bias))


@unspecialised
def _forward(x, w, bias, out, saved, m, n, k, x0, x1, w0, w1, bias0):
    rows, cols = own_tile(n)
    h = product(x, w, rows, cols, m, n, k, x0, x1, w0, w1)
    h += load_vector(bias, cols, n, bias0)[None, :]
    store(saved, rows, cols, m, n, h)
    store(out, rows, cols, m, n, 0.5 * h * (1 + tl.erf(h * 0.7071067811865476)))


@unspecialised
def _backward(grad, saved, dh, m, n, grad0, grad1):
    rows, cols = own_tile(n)
    z = load(saved, rows, cols, m, n, n, 1)
    cdf = 0.5 * (1 + tl.erf(z * 0.7071067811865476))
    pdf = tl.exp(-0.5 * z * z) * 0.3989422804014327
    store(dh, rows, cols, m, n, load(grad, rows, cols, m, n, grad0, grad1) * (cdf + z * pdf))


class LinearGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, bias):
        (m, k), n = x.shape, len(w)
        out, saved = x.new_empty(m, n), x.new_empty(m, n, dtype=torch.float32)
        _forward[grid(m, n)](x, w, bias, out, saved, m, n, k, *x.stride(), *w.stride(), *bias.stride())
        ctx.save_for_backward(x, w, saved)
        return out

    @staticmethod
    def backward(ctx, grad):
        x, w, saved = ctx.saved_tensors
        dh = x.new_empty(saved.shape)
        _backward[grid(*dh.shape)](grad, saved, dh, *dh.shape, *grad.stride())
        return matmul(dh, w.T), matmul(dh.T, x.T), column_sums(dh, x.dtype)


def fused(x, w, bias):
    return LinearGelu.apply(x, w, bias)
