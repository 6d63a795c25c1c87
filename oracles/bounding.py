"""The default bound of each element, from its sums and from figures of its row of `a` and its column of `b`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .floats import finite_part, quantum
from .formats import FP32, INT32
from .fusing import elementwise
from .precision import EXACT_SUM


class Sums(NamedTuple):
    """Over each element's terms. None where a product has no need of it."""

    special: Tensor  # of those that are not finite
    size: Tensor
    raw_size: Tensor | None
    narrow_is_exact: Tensor | None  # in the FP8 accumulator


class Scaled(NamedTuple):
    """Of each line of an operand, in a product that has scales."""

    top: Tensor  # the largest scale
    step: Tensor  # the finest quantum of any
    raw_quantum: Tensor
    total: Tensor
    bad: Tensor  # a scale is not finite


class Lines(NamedTuple):
    quantum: Tensor
    largest: Tensor | None
    scaled: Scaled | None


class Epilogue(NamedTuple):
    alpha: float
    beta: float
    c: Tensor | None  # None if it is not read
    alpha_rounds: bool  # it is neither 0 nor 1


class Bounded(NamedTuple):
    """`Workings` and `Bound` describe these."""

    reference: Tensor
    special: Tensor
    size: Tensor
    step: Tensor
    peak: Tensor
    underflows: Tensor
    slack: Tensor
    unjudged: Tensor
    any_non_finite: Tensor
    maybe_nan: Tensor


@elementwise
def bound(
    reference: Tensor, sums: Sums, a: Lines, b: Lines, epilogue: Epilogue | None, k: float, share: float, integers: bool
) -> Bounded:
    """`reference` is the sum of the finite terms, and `share` what accumulation may lose of their sizes."""
    special, size, raw_size, narrow_is_exact = sums
    step = a.quantum * b.quantum
    exact = _sums_exactly(size, step)
    # The larger of the sum of the positive terms and the sum of the negative ones.
    peak = (size + reference.abs()) / 2
    underflows = _number(k) + 1
    unjudged = bad_scale = torch.zeros_like(exact)
    if narrow_is_exact is not None:
        exact = exact & narrow_is_exact
    if integers and raw_size is not None:
        unjudged = raw_size > INT32.largest

    largest = a.largest.maximum(b.largest) if a.largest is not None and b.largest is not None else peak
    if (x := a.scaled) and (y := b.scaled) and raw_size is not None:
        # A kernel may multiply a block's sum, its two scales and alpha in any order, or scale the operands first.
        peak = peak.maximum(raw_size * x.top.maximum(y.top).clamp(min=1)).maximum(x.top * y.top).maximum(largest)
        finest = (x.raw_quantum * y.raw_quantum * x.step.minimum(y.step).clamp(max=1)).minimum(x.step * y.step)
        exact = exact & (finest >= FP32.smallest_normal) & (a.quantum.minimum(b.quantum) >= FP32.smallest_subnormal)
        # What underflows is then multiplied by whatever it has not yet met.
        underflows = underflows + raw_size + k * (1 + x.top) * (1 + y.top) + x.total + y.total
        if epilogue and epilogue.alpha_rounds:
            alpha, finest = _number(epilogue.alpha), finest.minimum(x.step).minimum(y.step)
            exact = exact & (finest * quantum(alpha) >= FP32.smallest_normal)
            peak = peak.maximum(x.top).maximum(y.top)
            underflows = (underflows + raw_size * (x.top + y.top)) / alpha.abs().clamp(max=1)
        bad_scale = (x.bad | y.bad).expand_as(exact)

    if epilogue:
        alpha, beta = _number(epilogue.alpha), _number(epilogue.beta)
        step = step * quantum(alpha)
        addend = from_c = torch.zeros_like(reference)
        if epilogue.c is not None:
            c = epilogue.c.double()
            addend, from_c = beta * finite_part(c), beta * (c - finite_part(c))
            step = step.minimum(quantum(beta) * quantum(finite_part(c)))
        unjudged = unjudged | ((alpha == 0) & (special != 0))  # BLAS does not read the operands then; other kernels do
        reference = alpha * reference + addend
        special = alpha * special + from_c
        size = alpha.abs() * size + addend.abs()
        exact = exact & _sums_exactly(size, step)
        peak = peak.maximum(alpha.abs() * peak + addend.abs())
        peak = peak.maximum(alpha.abs() * largest)  # BLAS may scale an operand first
        underflows = underflows * alpha.abs() + 3

    slack = (share * size + underflows * FP32.smallest_subnormal).masked_fill(exact, 0)
    unjudged = unjudged | (peak * (1 + share) > FP32.largest)
    return Bounded(
        reference, special, size, step, peak, underflows, slack, unjudged, bad_scale & (k > 0), bad_scale & (k == 0)
    )


def expected(found: Bounded) -> tuple[Tensor, ...]:
    """The fields of an `Expectation`."""
    slack = found.slack.masked_fill(found.special != 0, 0)
    flags = found.unjudged, found.any_non_finite, found.maybe_nan, torch.ones_like(found.unjudged)
    return found.reference + found.special, slack, found.size, *flags


@elementwise
def expected_by_default(*given: Any) -> tuple[Tensor, ...]:
    """From the arguments of `bound`."""
    return expected(bound(*given))


def _number(x: float) -> Tensor:
    """As a tensor on the host, which those on any device can meet. A fuser passes what acts as one already."""
    return torch.tensor(x, dtype=torch.float64, device="cpu") if isinstance(x, float) else x


def _sums_exactly(size: Tensor, step: Tensor) -> Tensor:
    """Whether fp32 holds every partial sum, in any order, of terms that are multiples of `step`."""
    return (size == 0) | ((size < EXACT_SUM * step) & (step >= FP32.smallest_normal))
