"""A SwiGLU MLP of two stages, with a backward. The gate's weights are the first half of `w`."""

# mypy: disable-error-code="no-untyped-def"

import torch
import torch.nn.functional as F
import triton.language as tl

from benchmarks.planted.tiles import unspecialised

from .pieces import grid, load, matmul, own_tile, product, store


def plain(x, w, down):
    gate, up = F.linear(x, w).chunk(2, dim=1)
    return F.linear(F.silu(gate) * up, down)


@unspecialised
def _forward(x, w_gate, w_up, gates, ups, hidden, m, i, k, x0, x1, w0, w1):
    rows, cols = own_tile(i)
    gate = product(x, w_gate, rows, cols, m, i, k, x0, x1, w0, w1)
    up = product(x, w_up, rows, cols, m, i, k, x0, x1, w0, w1)
    store(gates, rows, cols, m, i, gate)
    store(ups, rows, cols, m, i, up)
    store(hidden, rows, cols, m, i, gate * tl.sigmoid(gate) * up)


@unspecialised
def _backward(grad, down, gates, ups, dgate, dup, m, i, n, grad0, grad1, down0, down1):
    rows, cols = own_tile(i)
    dhidden = product(grad, down, rows, cols, m, i, n, grad0, grad1, down1, down0)
    gate, up = load(gates, rows, cols, m, i, i, 1), load(ups, rows, cols, m, i, i, 1)
    s = tl.sigmoid(gate)
    store(dgate, rows, cols, m, i, dhidden * up * s * (1 + gate * (1 - s)))
    store(dup, rows, cols, m, i, dhidden * (gate * s))


class Swiglu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, down):
        (m, k), i = x.shape, down.shape[1]
        gates, ups = (x.new_empty(m, i, dtype=torch.float32) for _ in range(2))
        hidden = x.new_empty(m, i)
        _forward[grid(m, i)](x, w[:i], w[i:], gates, ups, hidden, m, i, k, *x.stride(), *w.stride())
        ctx.save_for_backward(x, w, down, gates, ups, hidden)
        return matmul(hidden, down)

    @staticmethod
    def backward(ctx, grad):
        x, w, down, gates, ups, hidden = ctx.saved_tensors
        (m, i), n = hidden.shape, len(down)
        dgate, dup = torch.empty_like(hidden), torch.empty_like(hidden)
        _backward[grid(m, i)](grad, down, gates, ups, dgate, dup, m, i, n, *grad.stride(), *down.stride())
        dx = matmul(dgate, w[:i].T, torch.float32)
        dx += matmul(dup, w[i:].T, torch.float32)
        dw = torch.cat([matmul(dgate.T, x.T), matmul(dup.T, x.T)])
        return dx.to(x.dtype), dw, matmul(grad.T, hidden.T)


def fused(x, w, down):
    return Swiglu.apply(x, w, down)
