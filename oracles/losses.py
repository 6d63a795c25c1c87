"""How far declarations let an operand's elements move before they are multiplied."""

import torch
from torch import Tensor

from .factor import Factor
from .floats import finite_part, quantum, round_to, spacing
from .formats import FP32, TF32, Format
from .fusing import elementwise
from .precision import Liberties


def operand_loss(factor: Factor, other: Factor, alpha: float, allowed: Liberties) -> Tensor:
    """The most by which each scaled element may have changed, or infinity. It may have met `alpha` first."""
    size, scales = factor.raw_magnitude(), finite_part(factor.scales).abs()
    loss = torch.zeros_like(size)
    if allowed.kept(factor.form) is TF32:
        loss = size.fmod(spacing(size, TF32))  # what truncation drops; rounding to nearest never moves further
        if alpha not in (0, 1):
            loss = loss.maximum(_tf32_loss(size, quantum(size), alpha))
    if allowed.flush:
        flushed = (size < factor.form.smallest_normal) | (factor.scales.abs() < FP32.smallest_normal)
        flushed |= size * scales < FP32.smallest_normal
        if alpha not in (0, 1):
            flushed |= (alpha * size < FP32.smallest_normal) | (alpha < FP32.smallest_normal)
        loss = loss.maximum(size * flushed)
    loss = loss * scales
    if factor.scaled and TF32 in (allowed.kept(factor.form), allowed.kept(other.form)):  # it is scaled in fp32 first
        for by in {1, alpha or 1}:
            loss = loss.maximum(_tf32_loss(size * scales, quantum(size) * quantum(scales), by))
    rounded = [_dequantising_loss(factor, form, allowed) for form in dequantised_to(factor, other, allowed)]
    return loss + torch.stack(rounded).amax(0) if rounded else loss


def dequantised_to(factor: Factor, other: Factor, allowed: Liberties) -> tuple[Format, ...]:
    return allowed.dequantised_to(factor.form, own_scale=factor.scaled) if factor.scaled or other.scaled else ()


@elementwise
def rounding_loss(size: Tensor, error: Tensor | float, form: Format, allowed: Liberties) -> Tensor:
    """The most that a cast to `form` moves a number within `error` of `size`: infinity if it may overflow."""
    most = size + error
    loss = torch.where(most > size, spacing(most, form) / 2, (round_to(size, form) - size).abs())
    if allowed.flush:
        loss = loss.maximum(most.clamp(max=form.smallest_normal) * (size - error < form.smallest_normal))
    return loss.masked_fill(round_to(most, form).isinf(), torch.inf)


def _tf32_loss(size: Tensor, step: Tensor, by: float) -> Tensor:
    """Of multiples of `step` that are cut after they are multiplied by `by`, as a share of them before."""
    gap = spacing(by * size * (1 + 2.0**-22), TF32)  # fp32 may round it up into the next binade
    return (gap / by).masked_fill(step * quantum(size.new_tensor(by)) >= gap, 0)


def _dequantising_loss(factor: Factor, form: Format, allowed: Liberties) -> Tensor:
    """The element and its scale may each be cast before their product is, which may pass through fp32."""
    size, scales = factor.raw_magnitude(), finite_part(factor.scales).abs()
    own, of_scale = (rounding_loss(x, 0, form, allowed) for x in (size, scales))
    scaled = size * scales
    error = own * (scales + of_scale) + size * of_scale + (round_to(scaled, FP32) - scaled).abs()
    loss = error + rounding_loss(scaled, error, form, allowed)
    vanishes = factor.values.isinf() & factor.scales.isfinite() & (of_scale >= scales)  # the infinity turns to NaN
    return loss.masked_fill(vanishes | ~loss.isfinite(), torch.inf)
