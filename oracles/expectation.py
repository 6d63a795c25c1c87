"""For each element of a product: its true value, and how far accumulation may take a right kernel from it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from .factor import Factor
from .floats import finite_part, quantum
from .formats import FP32, Format
from .precision import EXACT_FP8_SUM, EXACT_SUM, FP8_RUN, Liberties, relative_bound
from .product import Product
from .widening import Bound, Workings, widen


@dataclass(frozen=True)
class Expectation:
    """Tensors shaped as the output."""

    reference: Tensor  # fp64
    slack: Tensor  # the accumulation error allowed; zero where the result is exact
    unjudged: Tensor  # a right kernel may overflow on the way
    any_non_finite: Tensor  # under a non-finite scale, NaN and either infinity are all right
    specified: Tensor  # the op says what belongs here


def assemble(
    shape: tuple[int, ...],
    device: torch.device,
    parts: Iterable[tuple[Any, Product]],
    precision: tuple[str, ...] = (),
    out: Format | None = None,
) -> Expectation:
    """The expectation of an output whose regions are products. What no region covers is unspecified."""
    dtypes = (torch.float64, torch.float64, torch.bool, torch.bool, torch.bool)
    whole = Expectation(*(torch.zeros(shape, dtype=dtype, device=device) for dtype in dtypes))
    for region, product in parts:
        part = expect(product, precision, out)
        for field in fields(Expectation):
            getattr(whole, field.name)[region] = getattr(part, field.name)
    return whole


def expect(product: Product, precision: tuple[str, ...] = (), out: Format | None = None) -> Expectation:
    """Work out the expectation from the operands alone, in fp64 on their device.

    `precision` holds the kernel's declarations. With any, `out` must be the format of its output.
    """
    if precision and out is None:
        raise ValueError(f"precision is {precision!r}, so out should be the output's format")
    a, b = Factor(product.a, product.a_scale, -1), Factor(product.b, product.b_scale, -2)
    reference = a.finite @ b.finite
    size = a.size @ b.size
    step = a.quantum * b.quantum
    exact = _sums_exactly(size, step)
    # The larger of the sum of the positive terms and the sum of the negative ones.
    peak = (size + reference.abs()) / 2
    roundings = product.k
    underflows: Tensor | float = product.k + 1.0

    run = product.scale_run or FP8_RUN
    fp8 = product.a.element_size() == 1 or product.b.element_size() == 1
    if fp8:
        exact &= _largest_run(a.raw_size, b.raw_size, run) < EXACT_FP8_SUM * a.raw_quantum * b.raw_quantum
    if product.scaled:
        # A kernel may multiply a block's sum and its two scales in any order.
        raw_size, raw_step = a.raw_size @ b.raw_size, a.raw_quantum * b.raw_quantum
        (a_top, a_step), (b_top, b_step) = a.scale_range(), b.scale_range()
        peak = peak.maximum(raw_size * a_top.maximum(b_top).clamp(min=1)).maximum(a_top * b_top)
        finest = (raw_step * a_step.minimum(b_step).clamp(max=1)).minimum(a_step * b_step)
        exact &= finest >= FP32.smallest_normal
        underflows = underflows + raw_size + math.ceil(product.k / run) * (1 + a_top + b_top)

    special = _non_finite_terms(a.values, b.values)
    unjudged = torch.zeros_like(exact)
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
            unjudged = special != 0
        reference = alpha * reference + addend
        special = alpha * special + from_c
        size = alpha.abs() * size + addend.abs()
        exact &= _sums_exactly(size, step)
        peak = peak.maximum(alpha.abs() * peak + addend.abs())
        peak = peak.maximum(alpha.abs() * a.largest().maximum(b.largest()))  # BLAS may scale an operand first
        roundings += 2
        underflows = underflows * abs(product.alpha) + 3

    share = relative_bound(roundings, min(product.k, run) if fp8 else 0)
    slack = share * size + underflows * FP32.smallest_subnormal
    bound = Bound(
        slack=slack.masked_fill(exact, 0),
        unjudged=unjudged | (peak * (1 + share) > FP32.largest),
        any_non_finite=(a.non_finite_scale() | b.non_finite_scale()).expand_as(exact),
    )
    if precision and out:
        workings = Workings(product, a, b, reference, special, size, step, peak, share, underflows)
        bound = widen(bound, workings, Liberties.of(precision, out))
    return Expectation(
        reference=reference + special,
        slack=bound.slack.masked_fill(special != 0, 0),
        unjudged=bound.unjudged,
        any_non_finite=bound.any_non_finite,
        specified=torch.ones_like(exact),
    )


def _sums_exactly(size: Tensor, step: Tensor) -> Tensor:
    """Whether fp32 holds every partial sum, in any order, of terms that are multiples of `step`."""
    return (size == 0) | ((size < EXACT_SUM * step) & (step >= FP32.smallest_normal))


def _largest_run(a: Tensor, b: Tensor, run: int) -> Tensor:
    largest = a[..., :run] @ b[..., :run, :]
    for start in range(run, a.shape[-1], run):
        largest = largest.maximum(a[..., start : start + run] @ b[..., start : start + run, :])
    return largest


def _non_finite_terms(a: Tensor, b: Tensor) -> Tensor:
    """The IEEE sum of each element's non-finite terms, or zero if it has none.

    The terms are counted, since a BLAS may skip a zero and so lose the NaN of `0 × inf`.
    """
    if bool(a.isfinite().all() & b.isfinite().all()):
        return a.new_zeros(())
    a_sign, b_sign = a.nan_to_num().sign(), b.nan_to_num().sign()
    a_inf, b_inf = a.isinf().double(), b.isinf().double()
    signed = (a_inf * a_sign) @ b_sign + a_sign @ (b_inf * b_sign)
    infinite = a_inf.sum(-1, keepdim=True) + b_inf.sum(-2, keepdim=True)
    # The counts differ when infinities of both signs meet, or when one meets a zero.
    nan = (signed.abs() != infinite) | a.isnan().any(-1, keepdim=True) | b.isnan().any(-2, keepdim=True)
    return (signed * math.inf).masked_fill(infinite == 0, 0).masked_fill(nan, math.nan)
