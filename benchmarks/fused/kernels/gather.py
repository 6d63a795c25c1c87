"""A product of chosen rows, with a weight for each, as in one expert of an MoE."""

# mypy: disable-error-code="no-untyped-def"

import torch.nn.functional as F
import triton.language as tl

from benchmarks.planted.tiles import unspecialised

from .pieces import grid, load_vector, own_tile, product, store


def plain(x, ids, w, weight):
    return F.linear(x[ids], w) * weight[:, None]


@unspecialised
def _forward(x, ids, w, weight, out, e, m, n, k, x0, x1, ids0, weight0):
    rows, cols = own_tile(n)
    picked = tl.load(ids + rows * ids0, mask=rows < m, other=0)
    h = product(x, w, picked, cols, e, n, k, x0, x1, k, 1)
    store(out, rows, cols, m, n, h * load_vector(weight, rows, m, weight0)[:, None])


def fused(x, ids, w, weight):
    (e, k), m, n = x.shape, len(ids), len(w)
    packed = w.contiguous()
    out = x.new_empty(m, n)
    _forward[grid(m, n)](x, ids, packed, weight, out, e, m, n, k, *x.stride(), *ids.stride(), *weight.stride())
    return out
