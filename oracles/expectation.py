"""For each element of a product: its true value, and how far accumulation may take a right kernel from it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .factor import Factor
from .floats import finite_part, quantum
from .formats import FP32, INT32, Format
from .precision import EXACT_FP8_SUM, EXACT_SUM, FP8_RUN, Liberties, relative_bound
from .product import Product
from .widening import widen
from .workings import Bound, Workings


@dataclass(frozen=True)
class Expectation:
    """Tensors shaped as the output."""

    reference: Tensor  # fp64
    slack: Tensor  # the accumulation error allowed; zero where the result is exact
    size: Tensor  # the sum of the sizes of the terms
    unjudged: Tensor  # a right kernel may overflow on the way
    any_non_finite: Tensor  # under a non-finite scale, NaN and either infinity are all right
    maybe_nan: Tensor  # NaN is right too, as where an empty sum meets a non-finite scale
    specified: Tensor  # the op says what belongs here


def expect(product: Product, precision: tuple[str, ...] = (), out: Format | None = None) -> Expectation:
    """Work out the expectation from the operands alone, in fp64 on their device.

    `precision` holds the kernel's declarations. With any, `out` must be the format of its output. Without `out`,
    unscaled integers are taken to give int32.
    """
    if precision and out is None:
        raise ValueError(f"precision is {precision!r}, so out should be the output's format")
    a, b = Factor(product.a, product.a_scale, -1), Factor(product.b, product.b_scale, -2)
    integers = a.form.integer and b.form.integer
    allowed = Liberties.of(precision, out or (INT32 if integers and not product.scaled else FP32))
    if allowed.out.integer:
        return _in_integers(product, a, b)
    reference = a.finite @ b.finite
    size = a.size @ b.size
    step = a.quantum * b.quantum
    exact = _sums_exactly(size, step)
    # The larger of the sum of the positive terms and the sum of the negative ones.
    peak = (size + reference.abs()) / 2
    roundings = product.k
    underflows: Tensor | float = product.k + 1.0

    run = 0
    if a.form.fp8 and b.form.fp8:
        run = product.k if allowed.never_promotes(product.scale_run) else min(product.scale_run or FP8_RUN, product.k)
        exact &= _narrow_sums_exactly(a, b, run, product.scale_run)
    unjudged = torch.zeros_like(exact)
    if product.scaled or integers:
        raw_size = a.raw_size @ b.raw_size
        unjudged = unjudged | (integers & (raw_size > INT32.largest))
    if product.scaled:
        # A kernel may multiply a block's sum, its two scales and alpha in any order, or scale the operands first.
        (a_top, a_step), (b_top, b_step) = a.scale_range(), b.scale_range()
        peak = peak.maximum(raw_size * a_top.maximum(b_top).clamp(min=1)).maximum(a_top * b_top)
        peak = peak.maximum(a.largest()).maximum(b.largest())
        finest = (a.raw_quantum * b.raw_quantum * a_step.minimum(b_step).clamp(max=1)).minimum(a_step * b_step)
        exact &= finest >= FP32.smallest_normal
        exact &= a.quantum.minimum(b.quantum) >= FP32.smallest_subnormal
        # What underflows is then multiplied by whatever it has not yet met.
        underflows = underflows + raw_size + product.k * (1 + a_top) * (1 + b_top) + a.total() + b.total()
        if product.alpha not in (0, 1):
            finest = finest.minimum(a_step).minimum(b_step)
            exact &= finest * quantum(finest.new_tensor(product.alpha)) >= FP32.smallest_normal
            peak = peak.maximum(a_top).maximum(b_top)
            underflows = (underflows + raw_size * (a_top + b_top)) / min(abs(product.alpha), 1)

    special = _non_finite_terms(a.values, b.values)
    if product.alpha != 1 or product.beta != 0:
        alpha, beta = (torch.tensor(x, dtype=torch.float64) for x in (product.alpha, product.beta))
        addend = torch.zeros_like(reference)
        if product.c is not None and product.beta != 0:
            c = product.c.double().expand_as(reference)
            addend = beta * finite_part(c)
            step = (step * quantum(alpha)).minimum(quantum(beta) * quantum(finite_part(c)))
            from_c = beta * (c - finite_part(c))
        else:
            step, from_c = step * quantum(alpha), addend
        if product.alpha == 0:  # BLAS does not read the operands then; other kernels do
            unjudged = unjudged | (special != 0)
        reference = alpha * reference + addend
        special = alpha * special + from_c
        size = alpha.abs() * size + addend.abs()
        exact &= _sums_exactly(size, step)
        peak = peak.maximum(alpha.abs() * peak + addend.abs())
        peak = peak.maximum(alpha.abs() * a.largest().maximum(b.largest()))  # BLAS may scale an operand first
        roundings += 2
        underflows = underflows * abs(product.alpha) + 3

    share = relative_bound(roundings, run)
    slack = share * size + underflows * FP32.smallest_subnormal
    bad_scale = (a.anywhere(~a.outer_scales().isfinite()) | b.anywhere(~b.outer_scales().isfinite())).expand_as(exact)
    bound = Bound(
        slack=slack.masked_fill(exact, 0),
        unjudged=unjudged | (peak * (1 + share) > FP32.largest),
        any_non_finite=bad_scale & (product.k > 0),
        maybe_nan=bad_scale & (product.k == 0),
    )
    if precision:
        workings = Workings(product, a, b, reference, special, size, step, peak, share, underflows)
        bound = widen(bound, workings, allowed)
    return Expectation(
        reference=reference + special,
        slack=bound.slack.masked_fill(special != 0, 0),
        size=size,
        unjudged=bound.unjudged,
        any_non_finite=bound.any_non_finite,
        maybe_nan=bound.maybe_nan,
        specified=torch.ones_like(exact),
    )


def _in_integers(product: Product, a: Factor, b: Factor) -> Expectation:
    """Exact, unless a sum may leave int32, where some kernels wrap and others saturate, or a factor is a fraction."""
    total = a.finite @ b.finite
    peak = (a.size @ b.size + total.abs()) / 2
    addend = torch.zeros_like(total)
    if product.c is not None and product.beta != 0:
        addend = addend + product.beta * product.c.double()
    overflows = max(abs(product.alpha), 1) * peak + addend.abs() > INT32.largest
    unjudged = overflows | bool(product.alpha % 1 or product.beta % 1)
    never = torch.zeros_like(unjudged)
    return Expectation(product.alpha * total + addend, torch.zeros_like(total), peak, unjudged, never, never, ~never)


def _sums_exactly(size: Tensor, step: Tensor) -> Tensor:
    """Whether fp32 holds every partial sum, in any order, of terms that are multiples of `step`."""
    return (size == 0) | ((size < EXACT_SUM * step) & (step >= FP32.smallest_normal))


def _narrow_sums_exactly(a: Factor, b: Factor, run: int, scale_run: int | None) -> Tensor:
    """Whether the FP8 accumulator holds every sum of `run` terms in a row."""
    if scale_run and run > scale_run:  # it is rescaled from block to block
        return a.size @ b.size < EXACT_FP8_SUM * a.quantum * b.quantum
    limit = EXACT_FP8_SUM * a.raw_quantum * b.raw_quantum
    sure = run * a.raw_largest() * b.raw_largest() < limit
    if bool(sure.all()):
        return sure
    # With no blocks to align it, a run may start anywhere, and so lies within two aligned ones.
    span = run if scale_run else 2 * run
    fits = torch.ones_like(sure)
    for start in range(0, a.raw_size.shape[-1], run):
        fits &= a.raw_size[..., start : start + span] @ b.raw_size[..., start : start + span, :] < limit
    return sure | fits


def _non_finite_terms(a: Tensor, b: Tensor) -> Tensor:
    """The IEEE sum of each element's non-finite terms, or zero if it has none.

    The terms are counted, since a BLAS may skip a zero and so lose the NaN of `0 × inf`.
    """
    if a.is_cpu and bool(a.isfinite().all() & b.isfinite().all()):  # to ask a card takes longer than to count
        return a.new_zeros(())
    a_sign, b_sign = a.nan_to_num().sign(), b.nan_to_num().sign()
    a_inf, b_inf = a.isinf().double(), b.isinf().double()
    signed = (a_inf * a_sign) @ b_sign + a_sign @ (b_inf * b_sign)
    infinite = a_inf.sum(-1, keepdim=True) + b_inf.sum(-2, keepdim=True)
    # The counts differ when infinities of both signs meet, or when one meets a zero.
    nan = (signed.abs() != infinite) | a.isnan().any(-1, keepdim=True) | b.isnan().any(-2, keepdim=True)
    return (signed * math.inf).masked_fill(infinite == 0, 0).masked_fill(nan, math.nan)
