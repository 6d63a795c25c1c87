"""A linear layer and logsumexp in one pass, with a backward that computes the logits again."""

# mypy: disable-error-code="no-untyped-def"

import torch
import torch.nn.functional as F
import triton.language as tl

from benchmarks.planted.tiles import unspecialised

from .pieces import TILE, column_sums, grid, load_vector, matmul, own_span, own_tile, product, span, store


def plain(x, w, bias):
    return torch.logsumexp(F.linear(x, w, bias), dim=1)


@unspecialised
def _forward(x, w, bias, lse, m, n, k, x0, x1, w0, w1, bias0):
    rows = own_span()
    top, total = tl.full((TILE,), float("-inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    for start in range(0, n, TILE):
        cols = span(start)
        h = product(x, w, rows, cols, m, n, k, x0, x1, w0, w1) + load_vector(bias, cols, n, bias0)[None, :]
        h = tl.where(cols[None, :] < n, h, float("-inf"))
        higher = tl.maximum(top, tl.max(h, 1))
        shift = tl.where(tl.abs(higher) == float("inf"), 0.0, higher)
        total = total * tl.exp(top - shift) + tl.sum(tl.exp(h - shift[:, None]), 1)
        top = higher
    tl.store(lse + rows, top + tl.log(total), mask=rows < m)


@unspecialised
def _backward(grad, x, w, bias, lse, dh, m, n, k, grad0, x0, x1, w0, w1, bias0):
    rows, cols = own_tile(n)
    logits = product(x, w, rows, cols, m, n, k, x0, x1, w0, w1)
    logits += load_vector(bias, cols, n, bias0)[None, :]
    shares = tl.exp(logits - load_vector(lse, rows, m, 1)[:, None])
    store(dh, rows, cols, m, n, load_vector(grad, rows, m, grad0)[:, None] * shares)


class LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, bias):
        (m, k), n = x.shape, len(w)
        lse = x.new_empty(m, dtype=torch.float32)
        _forward[grid(m)](x, w, bias, lse, m, n, k, *x.stride(), *w.stride(), *bias.stride())
        ctx.save_for_backward(x, w, bias, lse)
        return lse.to(x.dtype, copy=True)

    @staticmethod
    def backward(ctx, grad):
        x, w, bias, lse = ctx.saved_tensors
        (m, k), n = x.shape, len(w)
        dh = x.new_empty(m, n)
        strides = *grad.stride(), *x.stride(), *w.stride(), *bias.stride()
        _backward[grid(m, n)](grad, x, w, bias, lse, dh, m, n, k, *strides)
        return matmul(dh, w.T), matmul(dh.T, x.T), column_sums(dh, x.dtype)


def fused(x, w, bias):
    return LogSumExp.apply(x, w, bias)
