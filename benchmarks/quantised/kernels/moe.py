import torch
from torch import Tensor
from torch.nn import functional

from .experts import expert_product
from .pieces import TERMS, WIDE, stage
from .sorting import in_slots, sort_slots


def activate(gate: Tensor) -> Tensor:
    match TERMS.get("activation", "silu"):
        case "gelu":
            return functional.gelu(gate)
        case "gelu_tanh":
            return functional.gelu(gate, approximate="tanh")
        case "relu2":
            return gate.relu().square()
        case "gpt_oss":
            return gate * torch.sigmoid(1.702 * gate)
    return functional.silu(gate)


def gate_and_up(h: Tensor) -> tuple[Tensor, Tensor | None]:
    i = h.shape[1] // 2
    match TERMS.get("gate", "first"):
        case "none":
            return h, None
        case "interleaved":
            return h[:, 0::2], h[:, 1::2]
        case "last":
            return h[:, i:], h[:, :i]
    return h[:, :i], h[:, i:]


def gating(h: Tensor, dtype: torch.dtype) -> Tensor:
    gate, up = gate_and_up(h)
    limit = float(TERMS.get("clamp") or TERMS.get("clamp_after") or "inf")
    if "clamp" in TERMS:
        gate = gate.clamp(max=limit)
    active = stage("activation", activate(gate), dtype)
    if "clamp_after" in TERMS:
        active = active.clamp(max=limit)
    if up is None:
        return active
    if limit < torch.inf:
        up = up.clamp(-limit, limit)
    return active * (up + 1 if TERMS.get("activation") == "gpt_oss" else up)


def moe(
    x: Tensor,
    w1: Tensor,
    w2: Tensor,
    topk_ids: Tensor,
    topk_weights: Tensor,
    *,
    expert_map: Tensor | None = None,
    scaling: float = 1.0,
    w1_bias: Tensor | None = None,
    w2_bias: Tensor | None = None,
    w1_scale: Tensor | None = None,
    w2_scale: Tensor | None = None,
    w1_zero: Tensor | None = None,
    w2_zero: Tensor | None = None,
    group_size: int | None = None,
) -> Tensor:
    dtype, topk, weighted = x.dtype, topk_ids.shape[1], TERMS.get("weight", "output")
    routing = sort_slots(topk_ids, expert_map)
    weight = topk_weights.flatten()[routing.slots, None]
    rows = x.to(WIDE)[routing.slots // topk]
    if weighted == "input":
        rows = stage("weight", rows * weight, dtype)
    h = expert_product(rows, routing, w1, w1_scale, w1_zero, group_size, dtype)
    if w1_bias is not None:
        h = h + w1_bias.to(WIDE)[routing.experts]
    hidden = stage("gating", gating(stage("first", h, dtype), dtype), dtype)
    y = expert_product(hidden, routing, w2, w2_scale, w2_zero, group_size, dtype)
    if w2_bias is not None:
        y = y + w2_bias.to(WIDE)[routing.experts]
    y = stage("second", y, dtype)
    if weighted == "output":
        y = stage("weight", y * weight, dtype)
    parts = in_slots(y, routing, topk_ids.shape)
    total = parts.sum(1)
    return (total * scaling).to(dtype)
