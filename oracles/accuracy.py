"""How near a right output is to the truth. None of this decides a verdict."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from .expectation import Expectation
from .floats import round_to, spacing
from .formats import Format, format_of
from .judge import distance
from .product import Product
from .summaries import start_summarising
from .verdict import Measured

_OCTAVES = 32
# A sum that cancels to less than this share of its `S` counts as of that size: at zero, no error is small.
_CANCELLED = 2.0**-10


def start_measuring(pairs: Sequence[tuple[Tensor, Expectation]]) -> Callable[[], Measured | None]:
    """Of some outputs together, over the judged elements that are finite and have a term. None if there are none.

    Errors are shares of each element's own `S`, so that large and small elements weigh alike.
    """
    if not (pairs := [pair for pair in pairs if pair[0].numel()]):
        return lambda: None
    form = format_of(pairs[0][0].dtype)
    return partial(_measured, start_summarising(_summary, [(x.detach(), each, form) for x, each in pairs]), form)


def _summary(output: Tensor, expected: Expectation, form: Format) -> tuple[list[Tensor], list[Tensor]]:
    got, rounded = output.double(), round_to(expected.reference, form)
    judged = expected.specified & ~expected.unjudged & ~expected.any_non_finite
    live = judged & (expected.size > 0) & got.isfinite() & rounded.isfinite()
    got, reference, rounded, slack = (x.where(live, 0) for x in (got, expected.reference, rounded, expected.slack))
    size = expected.size.where(live, 1)

    error, beyond = (got - reference) / size, distance(reference, got, form)
    ulps = (got - reference).abs() / spacing(reference.abs().maximum(_CANCELLED * size), form)
    octave = (2 * ulps).log2().ceil().clamp(0, _OCTAVES - 1).where(live, -1)
    errors = error.square(), ((rounded - reference) / size).square(), error * reference.sign()
    peaks = [(beyond / slack).where(slack > 0, 0), beyond / size, slack / size, ulps]
    return [*(octave == each for each in range(_OCTAVES)), *errors], peaks


def _measured(summarised: Callable[[], list[float]], form: Format) -> Measured | None:
    *counts, squared, least_squared, signed, bound_used, worst, bound, most_ulps = summarised()
    histogram = list(map(int, counts))
    if not (count := sum(histogram)):
        return None
    while not histogram[-1]:
        histogram.pop()
    floor = count * (_CANCELLED * 2.0 ** -(form.bits + 4)) ** 2
    rms = math.sqrt((squared + floor) / (least_squared + floor))
    bias = signed / math.sqrt(squared * count) if squared else 0.0
    return Measured(count, rms, bias, bound_used, worst, bound, most_ulps, histogram)


def by_torch(product: Product, out: torch.dtype, device: torch.device) -> Tensor:
    """As a test's own reference would be: in the output's dtype if the operands have it, and else scaled in fp32."""
    native = product.a.dtype == product.b.dtype == out and not product.scaled
    a, b = (
        x if native else x.float() * (scale.spread(x).float() if scale else 1)
        for x, scale in ((product.a, product.a_scale), (product.b, product.b_scale))
    )
    a, b = (x.to(device, non_blocking=x.is_cpu).contiguous() for x in (a, b))
    if product.alpha == 1 and product.beta == 0:
        return (a @ b).to(out)
    c = product.c.to(device, a.dtype) if product.c is not None and product.beta else a.new_zeros(())
    if a.ndim == 2:
        return torch.addmm(c, a, b, alpha=product.alpha, beta=product.beta).to(out)
    return torch.baddbmm(c, a, b.expand(len(a), -1, -1), alpha=product.alpha, beta=product.beta).to(out)
