from torch import Tensor

from .experts import expert_product
from .pieces import TERMS, WIDE, stage
from .sorting import in_slots, sort_slots


def routed_mm(
    a: Tensor,
    b: Tensor,
    topk_ids: Tensor,
    topk_weights: Tensor,
    *,
    expert_map: Tensor | None = None,
    b_scale: Tensor | None = None,
    b_zero: Tensor | None = None,
    group_size: int | None = None,
) -> Tensor:
    routing = sort_slots(topk_ids, expert_map)
    rows = a.to(WIDE)[routing.slots // topk_ids.shape[1]]
    y = stage("first", expert_product(rows, routing, b, b_scale, b_zero, group_size, a.dtype), a.dtype)
    if TERMS.get("weight") != "none":
        y = y * topk_weights.flatten()[routing.slots, None]
    return in_slots(y, routing, topk_ids.shape).to(a.dtype)
