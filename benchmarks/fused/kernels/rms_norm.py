"""A product and RMS norm, with a backward."""

# mypy: disable-error-code="no-untyped-def"

import torch
import torch.nn.functional as F
import triton.language as tl

from benchmarks.planted.tiles import unspecialised

from .pieces import TILE, column_sums, grid, load, load_vector, matmul, own_span, span, store


def plain(x, w, gamma):
    h = F.linear(x, w).float()
    return (h * torch.rsqrt(h.pow(2).mean(dim=1, keepdim=True) + 1e-6) * gamma.float()).to(x.dtype)


@unspecialised
def _forward(h, gamma, out, rstds, m, n, gamma0):
    rows, squares = own_span(), tl.zeros((TILE,), tl.float32)
    for start in range(0, n, TILE):
        z = load(h, rows, span(start), m, n, n, 1)
        squares += tl.sum(z * z, 1)
    rstd = tl.rsqrt(squares / n + 1e-6)
    tl.store(rstds + rows, rstd, mask=rows < m)
    for start in range(0, n, TILE):
        cols = span(start)
        y = load(h, rows, cols, m, n, n, 1) * rstd[:, None]
        store(out, rows, cols, m, n, y * load_vector(gamma, cols, n, gamma0)[None, :])


@unspecialised
def _backward(grad, h, gamma, rstds, dh, dgammas, m, n, grad0, grad1, gamma0):
    rows, inner = own_span(), tl.zeros((TILE,), tl.float32)
    r = load_vector(rstds, rows, m, 1)[:, None]
    for start in range(0, n, TILE):
        cols = span(start)
        weighted = load(grad, rows, cols, m, n, grad0, grad1) * load_vector(gamma, cols, n, gamma0)[None, :]
        inner += tl.sum(weighted * load(h, rows, cols, m, n, n, 1), 1)
    for start in range(0, n, TILE):
        cols = span(start)
        g, z = load(grad, rows, cols, m, n, grad0, grad1), load(h, rows, cols, m, n, n, 1)
        direct = g * load_vector(gamma, cols, n, gamma0)[None, :] * r
        store(dh, rows, cols, m, n, direct - r * r * r * inner[:, None] / n * z)
        store(dgammas, rows, cols, m, n, g * (z * r))


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, gamma):
        h = matmul(x, w, torch.float32)
        out, rstds = x.new_empty(h.shape), h.new_empty(len(h))
        _forward[grid(len(h))](h, gamma, out, rstds, *h.shape, *gamma.stride())
        ctx.save_for_backward(x, w, gamma, h, rstds)
        return out

    @staticmethod
    def backward(ctx, grad):
        x, w, gamma, h, rstds = ctx.saved_tensors
        dh, dgammas = x.new_empty(h.shape), torch.empty_like(h)
        _backward[grid(len(h))](grad, h, gamma, rstds, dh, dgammas, *h.shape, *grad.stride(), *gamma.stride())
        return matmul(dh, w.T), matmul(dh.T, x.T), column_sums(dgammas, x.dtype)


def fused(x, w, gamma):
    return RmsNorm.apply(x, w, gamma)
