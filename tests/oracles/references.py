"""References of many kinds, with other right ways to compute them and some wrong ones. All are model-written."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional as f

M, K, N = 12, 64, 24
LINEAR = (M, K), (N, K), (N,)
NORM = (*LINEAR, (N,), (N,))
ATTENTION = ((1, 2, 16, 16),) * 3
ROWS = torch.tensor([3, 0, 3, 7, 1, 3, 0, 9, 2, 2, 11, 5])


class Reference(NamedTuple):
    function: Callable
    shapes: tuple = LINEAR
    right: tuple = ()  # run in fp32
    wrong: tuple = ()


def after(epilogue, right=(), wrong=(), shapes=LINEAR):
    def fused(step):
        return lambda x, w, b, *rest: step(f.linear(x, w, b), *rest)

    return Reference(fused(epilogue), shapes, tuple(map(fused, right)), tuple(map(fused, wrong)))


def folded_norm(y, gain, shift, eps=1e-5, correction=0):
    mean = y.mean(-1, keepdim=True)
    variance = ((y * y).mean(-1, keepdim=True) - mean * mean) * (N / (N - correction))
    scale = gain * (variance + eps).rsqrt()
    return y * scale + (shift - mean * scale)


def online_softmax(y):
    top, total = torch.full_like(y[:, :1], -math.inf), 0
    for block in y.split(5, 1):
        new = top.maximum(block.detach().amax(1, keepdim=True))
        total, top = total * (top - new).exp() + (block - new).exp().sum(1, keepdim=True), new
    return torch.exp2(y * math.log2(math.e) - top * math.log2(math.e)) * (1 / total)


def written_attention(q, k, v):
    mask = torch.full((16, 16), torch.finfo(q.dtype).min, dtype=q.dtype).triu(1)
    return (torch.einsum("bhid,bhjd->bhij", q, k) / 4 + mask).softmax(-1) @ v


def experts(x, w, router):
    weights, chosen = (x.float() @ router.float().T + torch.arange(3) / 64).softmax(-1).topk(2)
    out = torch.zeros(M, N, dtype=x.dtype)
    for expert in range(3):
        rows, slots = torch.where(chosen == expert)
        out.index_add_(0, rows, f.silu(x[rows] @ w[expert].T) * weights[rows, slots, None].to(x.dtype))
    return out


def in_place(y):
    out = torch.empty(M, N + 2, dtype=y.dtype)
    out[:, :2] = 0.1
    out[:, 2:] = y
    out.T[3] += y[:, 0]
    out[1].mul_(3).relu_()
    return out


def batch_norm(training):
    return lambda y, g, s: f.batch_norm(y, torch.zeros(N).to(y), torch.ones(N).to(y) * 2, g, s, training)


REFERENCES = {
    "linear": Reference(
        f.linear,
        right=(lambda x, w, b: sum((x[:, k, None] * w[:, k] for k in range(K)), b),),
        wrong=(lambda x, w, b: f.linear(x[:, 1:], w[:, 1:], b), lambda x, w, b: f.linear(x, w) + 0 * b),
    ),
    "scaled": Reference(lambda x, w, b: (x @ w.T + b) * 0.3 + b, right=(lambda x, w, b: x @ (w * 0.3).T + 1.3 * b,)),
    "three_terms": Reference(
        lambda a, b, c: (a + b + c, (a - b) * c), ((64, 64),) * 3, (lambda a, b, c: (a + (b + c), a * c - b * c),)
    ),
    "vectors": Reference(lambda x, w, b: (b @ w, x @ w[0], x[0] @ w[1], torch.addmv(b, w, x[0]))),
    "batched": Reference(lambda a, b, c: torch.baddbmm(c, a, b, alpha=0.5, beta=3), ((2, M, K), (2, K, N), (2, M, N))),
    "mlp": Reference(lambda x, g, u, d: (f.silu(x @ g.T) * (x @ u.T)) @ d, ((M, K), (N, K), (N, K), (N, 8))),
    "relu": after(f.relu, [lambda y: y.clamp(min=0)], [lambda y: y.relu().detach() + y - y.detach()]),
    "leaky": after(lambda y: f.leaky_relu(y, 0.1), wrong=[f.leaky_relu]),
    "clamps": after(lambda y: (f.hardtanh(y), y.clamp(-0.3, 2), y.minimum(y.flip(0)), y.abs(), f.relu6(y))),
    "where": after(lambda y: torch.where(y > 0.3, y, y * y)),
    "gelu": after(f.gelu, [lambda y: 0.5 * y * (1 + (y * 0.5**0.5).erf())], [lambda y: f.gelu(y, approximate="tanh")]),
    "tanh_gelu": after(lambda y: f.gelu(y, approximate="tanh")),
    "silu": after(f.silu, [lambda y: y * y.sigmoid()], [lambda y: y * y.sigmoid().detach()]),
    "tanh": after(torch.tanh, [lambda y: 2 * (2 * y).sigmoid() - 1]),
    "smooth": after(lambda y: (y.sigmoid(), f.softplus(y), f.mish(y), f.elu(y), y.erf(), f.logsigmoid(y), f.glu(y))),
    "hard": after(lambda y: (f.hardswish(y), f.hardsigmoid(y))),
    "powers": after(lambda y: (y**3, (z := y * y + 1).sqrt(), z.rsqrt(), z.log(), z**0.3, y / z, (-z).exp())),
    "waves": after(lambda y: (y.sin(), y.cos())),
    "sums": after(lambda y: (y.sum(1), y.mean(0), y.sum(), y.cumsum(1), y.norm(dim=1), y.norm(1, 0))),
    "summed_weights": Reference(
        lambda x, w, b: f.linear(x, w, b).sum(1), right=(lambda x, w, b: x @ w.sum(0) + b.sum(),)
    ),
    "variance": after(lambda y: (y.var(1), y.std(0)), wrong=[lambda y: (y.var(1, correction=0), y.std(0))]),
    "extremes": after(lambda y: (*y.max(1), y.amin(0), y.max(), y.argmin(1))),
    "amax": after(lambda y: y.amax(1), [lambda y: y.max(1).values], [lambda y: y.amax(1).detach() + 0 * y.sum(1)]),
    "ranks": after(lambda y: (*y.topk(3), y.sort(0).values)),
    "pools": after(
        lambda y: (f.avg_pool1d(y, 4), f.avg_pool2d(y[None], 3, 3, 1), f.adaptive_avg_pool1d(y, 6), f.max_pool1d(y, 3))
    ),
    "max_pool": after(lambda y: f.max_pool2d(y[None], 3, 2, 1, ceil_mode=True)),
    "softmax": after(lambda y: y.softmax(1), [online_softmax], [lambda y: y.softmax(0)]),
    "logs": after(lambda y: (y.log_softmax(1), y.logsumexp(1))),
    "cross_entropy": after(
        lambda y: f.cross_entropy(y, ROWS, ignore_index=2), wrong=[lambda y: f.cross_entropy(y, ROWS)]
    ),
    "layer_norm": after(
        lambda y, g, s: f.layer_norm(y, (N,), g, s),
        [folded_norm],
        [lambda *v: folded_norm(*v, correction=1), lambda *v: folded_norm(*v, eps=1e-3)],
        NORM,
    ),
    "rms_norm": after(lambda y, g: f.rms_norm(y, (N,), g, 1e-6), shapes=NORM[:4]),
    "group_norm": after(lambda y, g, s: f.group_norm(y, 2, g, s), shapes=NORM),
    "instance_norm": after(lambda y: f.instance_norm(y[None])),
    "batch_norm": after(batch_norm(True), wrong=[batch_norm(False)], shapes=NORM),
    "frozen_batch_norm": after(batch_norm(False), shapes=NORM),
    "moves": after(lambda y: (y.triu(), f.pad(y, (1, 2), value=0.3), torch.cat([y, y.roll(1, 0)]), y.T.reshape(-1))),
    "indices": after(lambda y: (y[ROWS], y.gather(1, ROWS[:, None]), f.embedding(ROWS, y), y.index_add(0, ROWS, y))),
    "scatter": after(lambda y: (y.scatter(1, ROWS[:, None], 2.0), y.scatter_add(0, ROWS[:, None].expand(M, N), y))),
    "masked": after(lambda y: y.masked_select(ROWS[:, None] > 2)),
    "in_place": after(in_place),
    "experts": Reference(experts, ((M, K), (3, N, K), (3, K))),
    "attention": Reference(
        lambda *qkv: f.scaled_dot_product_attention(*qkv, is_causal=True),
        ATTENTION,
        (written_attention,),
        (f.scaled_dot_product_attention,),
    ),
    "written_attention": Reference(
        written_attention, ATTENTION, (lambda *qkv: f.scaled_dot_product_attention(*qkv, is_causal=True),)
    ),
}
