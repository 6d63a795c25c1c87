"""A product plus a residual, with three outputs: the sum, its ReLU, and each row's greatest magnitude."""

# mypy: disable-error-code="no-untyped-def"

import torch
import torch.nn.functional as F
import triton.language as tl

from benchmarks.planted.tiles import unspecialised

from .pieces import grid, load, own_tile, product, store


def plain(x, w, skip):
    h = torch.addmm(skip, x, w.T)
    return h, F.relu(h), h.abs().amax(dim=1)


@unspecialised
def _forward(x, w, skip, out, active, amax, m, n, k, x0, x1, w0, w1, skip0, skip1):
    rows, cols = own_tile(n)
    h = product(x, w, rows, cols, m, n, k, x0, x1, w0, w1) + load(skip, rows, cols, m, n, skip0, skip1)
    store(out, rows, cols, m, n, h)
    store(active, rows, cols, m, n, tl.where(h < 0, 0.0, h))
    # Without their signs, floats are in the order of their bits, and NaN is the greatest.
    bits = tl.where(cols[None, :] < n, h.to(tl.int32, bitcast=True) & 0x7FFFFFFF, 0)
    tl.atomic_max(amax + rows, tl.max(bits, 1), mask=rows < m)


def fused(x, w, skip):
    (m, k), n = x.shape, len(w)
    out, active = x.new_empty(m, n), x.new_empty(m, n)
    amax = x.new_zeros(m, dtype=torch.int32)
    _forward[grid(m, n)](x, w, skip, out, active, amax, m, n, k, *x.stride(), *w.stride(), *skip.stride())
    return out, active, amax.view(torch.float32).to(x.dtype)
