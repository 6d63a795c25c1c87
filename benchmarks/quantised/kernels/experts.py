"""One product of an MoE, in any format of weights."""

import torch
from torch import Tensor

from .formats import fp8_weights, integer_weights, microscaled, through_fp8, weight_format
from .pieces import TERMS, stage
from .sorting import Routing, grouped, of_busy


def expert_product(
    rows: Tensor,
    routing: Routing,
    w: Tensor,
    scale: Tensor | None,
    zero: Tensor | None,
    group_size: int | None,
    dtype: torch.dtype,
) -> Tensor:
    w = of_busy(w, routing)
    if scale is not None:
        scale = of_busy(scale, routing)
        if weight_format("") == "e4m3":
            w = stage("weights", fp8_weights(w, scale), dtype)
        elif weight_format("") in ("mxfp4", "mxfp8", "nvfp4"):
            w = stage("weights", microscaled(w, scale), dtype)
        else:
            zero = None if zero is None else of_busy(zero, routing)
            w = integer_weights(w, scale, zero, rows.shape[1], group_size, dtype)
    if "quantise" in TERMS:
        rows = through_fp8(rows)
    return grouped(rows, w, routing.counts)
