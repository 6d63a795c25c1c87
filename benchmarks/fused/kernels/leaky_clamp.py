"""A product, a scale for each column, leaky ReLU and a clamp."""

# mypy: disable-error-code="no-untyped-def"

import torch.nn.functional as F
import triton.language as tl

from benchmarks.planted.tiles import unspecialised

from .pieces import grid, load_vector, own_tile, product, store


def plain(x, w, scale):
    return F.leaky_relu(F.linear(x, w) * scale, 0.1).clamp(-1.0, 6.0)


@unspecialised
def _forward(x, w, scale, out, m, n, k, x0, x1, w0, w1, scale0):
    rows, cols = own_tile(n)
    factor = load_vector(scale, cols, n, scale0)[None, :]
    h = product(x, w, rows, cols, m, n, k, x0, x1, w0, w1)
    y = tl.where(h * factor > 0, h * factor, h * factor * 0.1)
    y = tl.where(y < -1.0, -1.0, y)
    y = tl.where(y > 6.0, 6.0, y)
    store(out, rows, cols, m, n, y)


def fused(x, w, scale):
    (m, k), n = x.shape, len(w)
    out = x.new_empty(m, n)
    _forward[grid(m, n)](x, w, scale, out, m, n, k, *x.stride(), *w.stride(), *scale.stride())
    return out
