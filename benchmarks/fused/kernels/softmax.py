"""A product and softmax."""

# mypy: disable-error-code="no-untyped-def"

import torch
import torch.nn.functional as F
import triton.language as tl

from benchmarks.planted.tiles import unspecialised

from .pieces import TILE, grid, load, matmul, own_span, span, store


def plain(x, w):
    return torch.softmax(F.linear(x, w), dim=1)


@unspecialised
def _softmax(h, out, m, n):
    rows = own_span()
    top, total = tl.full((TILE,), float("-inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    for start in range(0, n, TILE):
        cols = span(start)
        logits = tl.where(cols[None, :] < n, load(h, rows, cols, m, n, n, 1), float("-inf"))
        top = tl.maximum(top, tl.max(logits, 1))
    shift = top[:, None]
    for start in range(0, n, TILE):
        cols = span(start)
        powers = tl.exp(load(h, rows, cols, m, n, n, 1) - shift)
        total += tl.sum(tl.where(cols[None, :] < n, powers, 0.0), 1)
    for start in range(0, n, TILE):
        cols = span(start)
        store(out, rows, cols, m, n, tl.exp(load(h, rows, cols, m, n, n, 1) - shift) / total[:, None])


def fused(x, w):
    h = matmul(x, w, torch.float32)
    out = x.new_empty(h.shape)
    _softmax[grid(len(h))](h, out, *h.shape)
    return out
