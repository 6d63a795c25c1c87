"""A product and group norm, in groups of 16 columns."""

# mypy: disable-error-code="no-untyped-def"

import torch.nn.functional as F
import triton.language as tl

from benchmarks.planted.tiles import unspecialised

from .pieces import TILE, grid, load_vector, own_tile, product, store


def plain(x, w, gamma, beta):
    return F.group_norm(F.linear(x, w), len(w) // 16, gamma, beta, eps=1e-5)


@unspecialised
def _forward(x, w, gamma, beta, out, m, n, k, x0, x1, w0, w1):
    rows, cols = own_tile(n)
    groups = tl.reshape(product(x, w, rows, cols, m, n, k, x0, x1, w0, w1), (TILE, TILE // 16, 16))
    mean = tl.sum(groups, 2)[:, :, None] / 16
    centred = groups - mean
    variance = tl.sum(centred * centred, 2)[:, :, None] / 16
    y = tl.reshape(centred * tl.rsqrt(variance + 1e-5), (TILE, TILE))
    y = y * load_vector(gamma, cols, n, 1)[None, :] + load_vector(beta, cols, n, 1)[None, :]
    store(out, rows, cols, m, n, y)


def fused(x, w, gamma, beta):
    (m, k), n = x.shape, len(w)
    out = x.new_empty(m, n)
    _forward[grid(m, n)](x, w, gamma.contiguous(), beta.contiguous(), out, m, n, k, *x.stride(), *w.stride())
    return out
