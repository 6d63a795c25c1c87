"""A product and layer norm."""

# mypy: disable-error-code="no-untyped-def"

import torch
import torch.nn.functional as F
import triton.language as tl

from benchmarks.planted.tiles import unspecialised

from .pieces import TILE, grid, load, load_vector, matmul, own_span, span, store


def plain(x, w, gamma, beta):
    return F.layer_norm(F.linear(x, w), gamma.shape, gamma, beta, eps=1e-5)


@unspecialised
def _normalise(h, gamma, beta, out, m, n, gamma0, beta0):
    rows = own_span()
    total, squares = tl.zeros((TILE,), tl.float32), tl.zeros((TILE,), tl.float32)
    for start in range(0, n, TILE):
        total += tl.sum(load(h, rows, span(start), m, n, n, 1), 1)
    mean = total[:, None] / n
    for start in range(0, n, TILE):
        cols = span(start)
        centred = tl.where(cols[None, :] < n, load(h, rows, cols, m, n, n, 1) - mean, 0.0)
        squares += tl.sum(centred * centred, 1)
    rstd = tl.rsqrt(squares[:, None] / n + 1e-5)
    for start in range(0, n, TILE):
        cols = span(start)
        y = (load(h, rows, cols, m, n, n, 1) - mean) * rstd * load_vector(gamma, cols, n, gamma0)[None, :]
        store(out, rows, cols, m, n, y + load_vector(beta, cols, n, beta0)[None, :])


def fused(x, w, gamma, beta):
    h = matmul(x, w, torch.float32)
    out = x.new_empty(h.shape)
    _normalise[grid(len(h))](h, gamma, beta, out, *h.shape, *gamma.stride(), *beta.stride())
    return out
