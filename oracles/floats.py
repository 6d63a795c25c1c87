"""Exact arithmetic on the bits of fp64 tensors."""

import math

import torch
from torch import Tensor

from .formats import Format

_EXPONENT = 0x7FF << 52
_FRACTION = (1 << 52) - 1


def spacing(x: Tensor, form: Format) -> Tensor:
    """The distance between the two numbers of `form` that enclose each element."""
    if form.integer:
        return torch.ones_like(x)
    binade = (x.view(torch.int64) & _EXPONENT).view(torch.float64)
    return binade.clamp(form.smallest_normal, form.largest) * 2.0 ** (1 - form.bits)


def round_to(x: Tensor, form: Format) -> Tensor:
    """Round to the nearest number of `form`, once, overflow included. A torch cast goes through fp32."""
    step = spacing(x, form)
    rounded = (x / step).round() * step
    return torch.where(rounded.abs() > form.largest, rounded * math.inf, rounded)


def quantum(x: Tensor) -> Tensor:
    """The largest power of two that divides each finite element: infinity for a zero."""
    size = x.abs()
    bits = size.view(torch.int64)
    lowest = torch.where(bits & _FRACTION == 0, size, size - (bits & (bits - 1)).view(torch.float64))
    return lowest.masked_fill(size == 0, math.inf)


def finite_part(x: Tensor) -> Tensor:
    return x.nan_to_num(0.0, 0.0, 0.0)


def aligned_size(x: Tensor, form: Format) -> Tensor:
    """|x| as a tensor core sees it when it aligns terms: a subnormal counts as the smallest normal."""
    size = x.abs()
    return torch.where(size == 0, size, size.clamp(min=form.smallest_normal))
