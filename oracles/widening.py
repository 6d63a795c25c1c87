"""How declarations widen the default bound: one stage for each place where a kernel may lose something.

The stages follow the data, from the operands to the output, so each allows for the error of those before it.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from .factor import Factor
from .floats import finite_part, quantum, round_to
from .formats import FP16, FP32, TF32, format_of
from .losses import dequantised_to, operand_loss, rounding_loss
from .precision import EXACT_SUM, RESCALING_RUN, RESCALING_ULPS, Liberties, most_slices
from .workings import Bound, Workings


def widen(bound: Bound, work: Workings, allowed: Liberties) -> Bound:
    """`fast_fp8` has no stage: it lengthens the narrow run in the default bound."""
    dequantised = allowed.dequantised and work.product.scaled
    if allowed.flush or dequantised or TF32 in (allowed.kept(work.a.form), allowed.kept(work.b.form)):
        bound = _changed_operands(bound, work, allowed)
    if dequantised:
        bound = _aligned_in_fp16(bound, work, allowed)
    if allowed.divided and work.product.scaled:
        bound = _divided_scales(bound, work)
    if allowed.flush:
        bound = _flushed_intermediates(bound, work)
    if allowed.split:
        bound = _narrow_partial_sums(bound, work, allowed)
    if allowed.cast and (work.product.alpha != 1 or work.c is not None):
        bound = _early_casts(bound, work, allowed)
    if allowed.flush:
        bound = _flushed_output(bound, work, allowed)
    return bound


def _changed_operands(bound: Bound, work: Workings, allowed: Liberties) -> Bound:
    a, b = work.a, work.b
    a_loss, b_loss = operand_loss(a, b, work.alpha, allowed), operand_loss(b, a, work.alpha, allowed)
    unjudged = bound.unjudged | a.anywhere(a_loss.isinf()) | b.anywhere(b_loss.isinf())
    a_loss, b_loss = finite_part(a_loss), finite_part(b_loss)
    moved = work.alpha * (a_loss @ (b.finite.abs() + b_loss) + a.finite.abs() @ b_loss)
    if allowed.dequantised:
        unjudged = unjudged | ((work.peak + moved) * (1 + work.share) > FP32.largest)
    if allowed.flush and work.c is not None:
        moved = moved + work.addend() * (work.c.double().abs() < format_of(work.c.dtype).smallest_normal)
    # Where the default is exact, the sum of the changed terms need not be.
    slack = (1 + work.share) * moved + work.inexact_slack()

    for factor in (a, b):
        if allowed.kept(factor.form) is TF32:  # rounding up may overflow, in the operand or in a sum
            unjudged = unjudged | factor.anywhere(factor.raw_magnitude() * max(work.alpha, 1) > TF32.largest)
            unjudged = unjudged | (work.peak * (1 + work.share) * (1 + 2.0**-10) ** 2 > FP32.largest)

    either = bound.any_non_finite
    if bool(work.special.isinf().any()):  # an infinity times what has become zero is NaN
        a_gone, b_gone = (((loss > 0) & (loss >= x.finite.abs())).double() for x, loss in ((a, a_loss), (b, b_loss)))
        meetings = a.values.isinf().double() @ b_gone + a_gone @ b.values.isinf().double()
        either = either | (work.special.isinf() & (meetings > 0))
    return replace(bound, slack=torch.where(moved > 0, slack, bound.slack), unjudged=unjudged, any_non_finite=either)


def _aligned_in_fp16(bound: Bound, work: Workings, allowed: Liberties) -> Bound:
    """What becomes a subnormal of fp16 is aligned as its smallest normal number, even if it lost nothing."""

    def aligned(factor: Factor, other: Factor) -> Tensor:
        least = FP16.smallest_normal if dequantised_to(factor, other, allowed) else 0
        return factor.size.where(factor.size == 0, factor.size.clamp(min=least))

    a_size, b_size = aligned(work.a, work.b), aligned(work.b, work.a)
    more = work.alpha * ((a_size - work.a.size) @ b_size + work.a.size @ (b_size - work.b.size))
    unchanged = (more == 0) | ((bound.slack == 0) & (work.size + more < EXACT_SUM * work.step))
    slack = bound.slack.maximum(work.inexact_slack()) + work.share * more
    return replace(bound, slack=bound.slack.where(unchanged, slack))


def _divided_scales(bound: Bound, work: Workings) -> Bound:
    """The sum may be held in units of any block's scales, and multiplied by a quotient to pass to the next."""
    a, b, product = work.a, work.b, work.product
    (a_top, _), (b_top, _) = a.scale_range(), b.scale_range()
    a_least, b_least = a.least_scale(), b.least_scale()
    # No quotient, reciprocal or product of scales is further from 1 than this.
    reach = a_top.clamp(min=1) * b_top.clamp(min=1) / (a_least.clamp(max=1) * b_least.clamp(max=1))
    held = (work.size / min(work.alpha or 1, 1) + bound.slack) / (a_least * b_least).minimum(a_least.minimum(b_least))

    rescalings = 1 + (math.ceil(product.k / min(product.scale_run, RESCALING_RUN)) if product.scale_run else 0)
    share = math.expm1(rescalings * RESCALING_ULPS * 2.0**-23)
    a_rounds, b_rounds = (x.anywhere(quantum(size := finite_part(x.scales).abs()) < size) for x in (a, b))
    rounds = a_rounds | b_rounds  # powers of two divide exactly
    underflows = a.quantum * b.quantum < FP32.smallest_normal * (a_top * b_top).maximum(a_top.maximum(b_top))
    slack = bound.slack.maximum(work.inexact_slack())
    slack = slack + share * rounds * (work.size + slack)
    return replace(
        bound,
        slack=slack.where((rounds | underflows) & (work.size > 0), bound.slack),
        unjudged=bound.unjudged
        | (reach > 1 / FP32.smallest_normal)
        | (held * (1 + work.share) * (1 + share) > FP32.largest),
        maybe_nan=bound.maybe_nan | a.anywhere(a.outer_scales() == 0) | b.anywhere(b.outer_scales() == 0),
    )


def _flushed_intermediates(bound: Bound, work: Workings) -> Bound:
    """A product and the sum that takes it may each be lost. An exact sum has no subnormal intermediates."""
    lost = 2 * work.underflows * FP32.smallest_normal * (1 + work.share)
    return replace(bound, slack=torch.where(bound.slack > 0, bound.slack + lost, 0))


def _narrow_partial_sums(bound: Bound, work: Workings, allowed: Liberties) -> Bound:
    """A slice may be any subset of the terms, and may be rounded before or after it meets `alpha`."""
    a, b = work.a, work.b
    size = a.finite.abs() @ b.finite.abs()
    peak = (size + (a.finite @ b.finite).abs()) / 2  # no subset sums to more
    terms = (a.finite != 0).double() @ (b.finite != 0).double()

    exact = (bound.slack == 0) & holds_every_sum(peak, a.quantum * b.quantum, allowed)
    roundings = terms.clamp(max=most_slices(work.product.k))  # that one term goes through
    if work.product.alpha == 1 and work.c is None:
        unchanged = exact | ((terms <= 1) & (work.special == 0))  # a lone term is rounded once, as ever
    else:
        size, scaled_peak = work.alpha * size + work.addend(), work.alpha * peak + work.addend()
        unchanged = exact & holds_every_sum(scaled_peak, work.step, allowed)
        peak, roundings = peak.maximum(scaled_peak), roundings + 2

    peak = (peak + bound.slack) * (1 + work.share)
    error, overflows = split_error(size + bound.slack, peak, roundings, allowed, max(work.alpha, 1))
    slack = bound.slack.where(unchanged, bound.slack + error)
    return replace(bound, slack=slack, unjudged=bound.unjudged | (overflows & ~unchanged))


def holds_every_sum(peak: Tensor, step: Tensor, allowed: Liberties) -> Tensor:
    """Whether the output's dtype holds each multiple of `step` up to `peak`."""
    out = allowed.out
    return (peak <= (step * (1 << out.bits)).clamp(max=out.largest)) & (step >= allowed.finest(out))


def split_error(
    size: Tensor, peak: Tensor, roundings: Tensor, allowed: Liberties, gain: float = 1
) -> tuple[Tensor, Tensor]:
    """What a sum in the output's dtype may lose, and where it may overflow. `gain` multiplies what underflows."""
    # Rounding to nearest loses no more than was added, so the error of n additions stays linear in n.
    unit = 2.0**-allowed.out.bits
    share = roundings * unit * (1 + 4 * unit)
    underflows = 2 * roundings * gain * allowed.finest(allowed.out)
    return share * (size + underflows) + underflows, peak * (1 + share) * (1 + unit) > allowed.out.largest


def _early_casts(bound: Bound, work: Workings, allowed: Liberties) -> Bound:
    """The sum may be cast before `alpha` and after it, and so may `beta·c`. Only the last cast is free."""
    out, alpha = allowed.out, work.alpha
    total = (work.a.finite @ work.b.finite).abs()
    addend = torch.zeros_like(total) + work.addend()
    loss = rounding_loss(total, bound.slack / (alpha or 1), out, allowed)
    overflows, loss = loss.isinf(), alpha * finite_part(loss)
    if alpha not in (0, 1):
        again = rounding_loss(alpha * total, bound.slack + loss, out, allowed)
        if math.frexp(alpha)[0] == 0.5:  # a power of two moves no bits of a normal number
            normal = alpha * total - bound.slack - loss >= out.smallest_normal
            again = again.masked_fill(normal & again.isfinite(), 0)
        loss = loss + again
    slop = (addend * 2.0**-22).masked_fill(round_to(addend, out) == addend, 0)  # of beta, and the product, in fp32
    loss = loss + rounding_loss(addend, slop, out, allowed)

    unchanged = ((addend == 0) & (work.special == 0) & (alpha == 1)) | ((loss == 0) & ~overflows)
    slack = bound.slack + loss + 2.0**-23 * (alpha * total + addend + bound.slack + loss)  # they are added in fp32
    return replace(
        bound,
        slack=bound.slack.where(unchanged, finite_part(slack)),
        unjudged=bound.unjudged | ((overflows | loss.isinf()) & ~unchanged),
    )


def _flushed_output(bound: Bound, work: Workings, allowed: Liberties) -> Bound:
    """An interval that reaches a subnormal must reach zero."""
    size = work.reference.abs()
    reaches = size - bound.slack < allowed.out.smallest_normal
    return replace(bound, slack=torch.where(reaches, bound.slack.maximum(size), bound.slack))
