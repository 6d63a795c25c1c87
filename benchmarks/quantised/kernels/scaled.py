"""Products with both operands scaled, and perhaps the output."""

import torch
from torch import Tensor

from .formats import microscaled
from .pieces import product


def store(total: Tensor, out_scale: Tensor | None, dtype: torch.dtype) -> Tensor:
    if out_scale is not None:
        total = total * out_scale
    if dtype.itemsize == 1:
        total = total.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return total.to(dtype)


def mx_mm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor,
    *,
    out_dtype: torch.dtype,
    out_scale: Tensor | None = None,
) -> Tensor:
    left = a if a_scale is None else microscaled(a, a_scale)
    right = microscaled(b, b_scale)
    sums = product(left, right)
    return store(sums, out_scale, out_dtype)


def scaled_mm(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, *, out_dtype: torch.dtype, out_scale: Tensor | None = None
) -> Tensor:
    return store(product(a, b.mT) * a_scale * b_scale, out_scale, out_dtype)
