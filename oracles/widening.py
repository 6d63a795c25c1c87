"""How declarations widen the default bound: one stage for each place where a kernel may lose something.

The stages follow the data, from the operands to the output, so each allows for the error of those before it.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .factor import Factor
from .floats import finite_part, quantum, spacing
from .formats import FP32, TF32, format_of
from .precision import Liberties, most_slices
from .product import Product


@dataclass(frozen=True)
class Bound:
    """The fields of an `Expectation` that a declaration may change."""

    slack: Tensor
    unjudged: Tensor
    any_non_finite: Tensor


@dataclass(frozen=True)
class Workings:
    """What the default bound was made from. The figures include `alpha` and the addend."""

    product: Product
    a: Factor
    b: Factor
    reference: Tensor  # the sum of the finite terms
    special: Tensor  # the sum of the others
    size: Tensor
    step: Tensor  # divides every term
    peak: Tensor  # the largest fp32 intermediate
    share: float  # of `size`, that fp32 accumulation may lose
    underflows: Tensor | float  # how many times an fp32 underflow may count

    @property
    def alpha(self) -> float:
        return abs(self.product.alpha)

    @property
    def c(self) -> Tensor | None:
        return self.product.c if self.product.beta != 0 else None

    def addend(self) -> Tensor | float:
        """The size of `beta·c`."""
        return 0.0 if self.c is None else (self.product.beta * finite_part(self.c.double())).abs()


def widen(bound: Bound, work: Workings, allowed: Liberties) -> Bound:
    if allowed.flush or TF32 in (allowed.kept(work.a.form), allowed.kept(work.b.form)):
        bound = _changed_operands(bound, work, allowed)
    if allowed.flush:
        bound = _flushed_intermediates(bound, work)
    if allowed.split:
        bound = _narrow_partial_sums(bound, work, allowed)
    if allowed.flush:
        bound = _flushed_output(bound, work, allowed)
    return bound


def _changed_operands(bound: Bound, work: Workings, allowed: Liberties) -> Bound:
    a, b = work.a, work.b
    a_loss, b_loss = _loss(a, work.alpha, allowed), _loss(b, work.alpha, allowed)
    moved = work.alpha * (a_loss @ (b.finite.abs() + b_loss) + a.finite.abs() @ b_loss)
    if allowed.flush and work.c is not None:
        moved = moved + work.addend() * (work.c.double().abs() < format_of(work.c.dtype).smallest_normal)
    # Where the default is exact, the sum of the changed terms need not be.
    slack = (1 + work.share) * moved + work.share * work.size + work.underflows * FP32.smallest_subnormal

    unjudged = bound.unjudged
    for factor in (a, b):
        if allowed.kept(factor.form) is TF32:  # rounding up may overflow, in the operand or in a sum
            too_large = factor.raw_magnitude() * max(work.alpha, 1) > TF32.largest
            unjudged = unjudged | too_large.any(factor.k_axis, keepdim=True)
            unjudged = unjudged | (work.peak * (1 + work.share) * (1 + 2.0**-10) ** 2 > FP32.largest)

    either = bound.any_non_finite
    if bool(work.special.isinf().any()):  # an infinity times what has become zero is NaN
        a_gone, b_gone = (((loss > 0) & (loss >= x.finite.abs())).double() for x, loss in ((a, a_loss), (b, b_loss)))
        meetings = a.values.isinf().double() @ b_gone + a_gone @ b.values.isinf().double()
        either = either | (work.special.isinf() & (meetings > 0))
    return Bound(torch.where(moved > 0, slack, bound.slack), unjudged, either)


def _loss(factor: Factor, alpha: float, allowed: Liberties) -> Tensor:
    """The most by which each element may have changed when it is multiplied. It may have met `alpha` first."""
    size = factor.raw_magnitude()
    loss = torch.zeros_like(size)
    if allowed.kept(factor.form) is TF32:
        loss = size.fmod(spacing(size, TF32))  # what truncation drops; rounding to nearest never moves further
        if alpha not in (0, 1):
            gap = spacing(alpha * size * (1 + 2.0**-22), TF32)  # fp32 may round it up into the next binade
            kept = quantum(size) * quantum(size.new_tensor(alpha)) >= gap
            loss = loss.maximum((gap / alpha).masked_fill(kept, 0))
    if allowed.flush:
        flushed = (size < factor.form.smallest_normal) | (factor.scales.abs() < FP32.smallest_normal)
        if alpha not in (0, 1):
            flushed |= (alpha * size < FP32.smallest_normal) | (alpha < FP32.smallest_normal)
        loss = loss.maximum(size * flushed)
    return loss * finite_part(factor.scales).abs()


def _flushed_intermediates(bound: Bound, work: Workings) -> Bound:
    """A product and the sum that takes it may each be lost. An exact sum has no subnormal intermediates."""
    lost = 2 * work.underflows * FP32.smallest_normal * (1 + work.share)
    return replace(bound, slack=torch.where(bound.slack > 0, bound.slack + lost, 0))


def _narrow_partial_sums(bound: Bound, work: Workings, allowed: Liberties) -> Bound:
    """A slice may be any subset of the terms, and may be rounded before or after it meets `alpha`."""
    a, b, out = work.a, work.b, allowed.out
    size = a.finite.abs() @ b.finite.abs()
    peak = (size + (a.finite @ b.finite).abs()) / 2  # no subset sums to more
    terms = (a.finite != 0).double() @ (b.finite != 0).double()

    def holds(largest: Tensor, step: Tensor) -> Tensor:
        return (largest <= (step * (1 << out.bits)).clamp(max=out.largest)) & (step >= allowed.finest(out))

    exact = (bound.slack == 0) & holds(peak, a.quantum * b.quantum)
    roundings = terms.clamp(max=most_slices(work.product.k))  # that one term goes through
    if work.product.alpha == 1 and work.c is None:
        unchanged = exact | ((terms <= 1) & (work.special == 0))  # a lone term is rounded once, as ever
    else:
        size, scaled_peak = work.alpha * size + work.addend(), work.alpha * peak + work.addend()
        unchanged = exact & holds(scaled_peak, work.step)
        peak, roundings = peak.maximum(scaled_peak), roundings + 2

    # Rounding to nearest loses no more than was added, so the error of n additions stays linear in n.
    unit = 2.0**-out.bits
    share = roundings * unit * (1 + 4 * unit)
    underflows = 2 * roundings * max(work.alpha, 1) * allowed.finest(out)
    slack = bound.slack + share * (size + bound.slack + underflows) + underflows
    overflows = (peak + bound.slack) * (1 + work.share) * (1 + share) * (1 + unit) > out.largest
    return replace(bound, slack=bound.slack.where(unchanged, slack), unjudged=bound.unjudged | (overflows & ~unchanged))


def _flushed_output(bound: Bound, work: Workings, allowed: Liberties) -> Bound:
    """An interval that reaches a subnormal must reach zero."""
    size = work.reference.abs()
    reaches = size - bound.slack < allowed.out.smallest_normal
    return replace(bound, slack=torch.where(reaches, bound.slack.maximum(size), bound.slack))
