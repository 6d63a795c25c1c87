"""SwiGLU experts with a backward of their own, in Liger's formulas. Only the first product is kept for it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from .pieces import WIDE, product, rounded
from .sorting import Routing, grouped, in_slots, of_busy, sort_slots


def weight_gradient(w: Tensor, outputs: Tensor, inputs: Tensor, routing: Routing) -> Tensor:
    dw = w.new_zeros(w.shape)
    runs = zip(routing.busy.tolist(), outputs.split(routing.counts), inputs.split(routing.counts), strict=True)
    for expert, dout, given in runs:
        dw[expert] = product(dout.mT, given.mT)
    return dw


class Experts(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, w1: Tensor, w2: Tensor, topk_ids: Tensor, topk_weights: Tensor, expert_map: Tensor | None
    ) -> Tensor:
        ctx.routing = routing = sort_slots(topk_ids, expert_map)
        h = grouped(x[routing.slots // topk_ids.shape[1]], of_busy(w1, routing), routing.counts)
        ctx.save_for_backward(x, w1, w2, topk_weights, h.to(x.dtype))
        gate, up = h.chunk(2, 1)
        y = rounded(grouped(rounded(silu(gate) * up, x.dtype), of_busy(w2, routing), routing.counts), x.dtype)
        return in_slots(y * topk_weights.flatten()[routing.slots, None], routing, topk_ids.shape).sum(1).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, w1, w2, topk_weights, saved), routing = ctx.saved_tensors, ctx.routing
        shape, dtype = topk_weights.shape, x.dtype
        tokens, weight = routing.slots // shape[1], topk_weights.flatten()[routing.slots, None]
        gate, up = saved.to(WIDE).chunk(2, 1)
        hidden, s = silu(gate) * up, gate.sigmoid()
        dy = grad[tokens]
        unweighted = grouped(dy, of_busy(w2, routing).mT, routing.counts)
        dweights = in_slots((unweighted * hidden).sum(1, keepdim=True), routing, shape)[..., 0]
        dhidden = unweighted * weight
        dgate, dup = dhidden * up * s * (1 + gate * (1 - s)), dhidden * silu(gate)
        dh = rounded(torch.cat([dgate, dup], 1), dtype)
        drows = grouped(dh, of_busy(w1, routing).mT, routing.counts)
        dx = in_slots(rounded(drows, dtype), routing, shape).sum(1)
        dw1 = weight_gradient(w1, dh, x[tokens], routing)
        dw2 = weight_gradient(w2, dy, rounded(hidden * weight, dtype), routing)
        return dx.to(dtype), dw1, dw2, None, dweights, None


def moe(
    x: Tensor, w1: Tensor, w2: Tensor, topk_ids: Tensor, topk_weights: Tensor, *, expert_map: Tensor | None = None
) -> Tensor:
    out: Tensor = Experts.apply(x, w1, w2, topk_ids, topk_weights, expert_map)
    return out
