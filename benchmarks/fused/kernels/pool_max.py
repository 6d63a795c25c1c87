"""A linear layer, the mean of each four columns, and the greatest of those means."""

# mypy: disable-error-code="no-untyped-def"

import torch.nn.functional as F
import triton.language as tl

from benchmarks.planted.tiles import unspecialised

from .pieces import TILE, grid, load_vector, own_span, product, span


def plain(x, w, bias):
    return F.avg_pool1d(F.linear(x, w, bias).unsqueeze(1), 4).squeeze(1).max(dim=1).values


@unspecialised
def _forward(x, w, bias, out, m, n, k, x0, x1, w0, w1, bias0):
    rows = own_span()
    best, nans = tl.full((TILE,), float("-inf"), tl.float32), tl.zeros((TILE,), tl.int32)
    for start in range(0, n, TILE):
        cols = span(start)
        h = product(x, w, rows, cols, m, n, k, x0, x1, w0, w1) + load_vector(bias, cols, n, bias0)[None, :]
        h = tl.where(cols[None, :] < n, h, float("-inf"))
        means = tl.sum(tl.reshape(h, (TILE, TILE // 4, 4)), 2) / 4
        best = tl.maximum(best, tl.max(means, 1))
        nans += tl.sum((means != means).to(tl.int32), 1)  # Triton's max skips a NaN, and torch's returns it
    tl.store(out + rows, tl.where(nans > 0, float("nan"), best).to(out.dtype.element_ty), mask=rows < m)


def fused(x, w, bias):
    (m, k), n = x.shape, len(w)
    out = x.new_empty(m)
    _forward[grid(m)](x, w, bias, out, m, n, k, *x.stride(), *w.stride(), *bias.stride())
    return out
