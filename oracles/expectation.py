"""For each element of a product: its true value, and how far accumulation may take a right kernel from it."""

import math
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .bounding import Bounded, Epilogue, Lines, Scaled, Sums, bound, expected, expected_by_default
from .factor import Factor
from .formats import FP32, INT32, Format
from .fusing import elementwise, fuser_on
from .precision import EXACT_FP8_SUM, FP8_RUN, Liberties, relative_bound
from .product import Product
from .widening import widen
from .workings import Bound, Workings

_MOST_SUMS_OF_RUNS = 2**22  # that are held at once
# The signs of operands with more elements are taken in pieces: whole, they would be over half of a case's memory.
_MOST_SIGNS, _PIECES_OF_K = 2**22, 4


class Expectation(NamedTuple):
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
    run = 0
    if a.form.fp8 and b.form.fp8:
        run = product.k if allowed.never_promotes(product.scale_run) else min(product.scale_run or FP8_RUN, product.k)
    size = a.size @ b.size
    sums = Sums(
        special=_non_finite_terms(a, b),
        size=size,
        raw_size=a.raw_size @ b.raw_size if product.scaled or integers else None,
        narrow_is_exact=_narrow_sums_exactly(a, b, size, run, product.scale_run) if run else None,
    )
    epilogue = None
    if product.alpha != 1 or product.beta != 0:
        c = product.c if product.beta != 0 else None
        epilogue = Epilogue(float(product.alpha), float(product.beta), c, product.alpha not in (0, 1))
    share = relative_bound(product.k + 2 * bool(epilogue), run)
    lines = (_lines(x, product.scaled, bool(epilogue)) for x in (a, b))
    given: Any = a.finite @ b.finite, sums, *lines, epilogue, float(product.k), share, integers
    if not precision:
        return Expectation(*expected_by_default(*given))

    found = Bounded(*bound(*given))
    reference, special, size, step, peak, underflows, *default = found
    workings = Workings(product, a, b, reference, special, size, step, peak, share, underflows)
    return Expectation(*expected(found._replace(**vars(widen(Bound(*default), workings, allowed)))))


def _lines(x: Factor, scaled: bool, has_epilogue: bool) -> Lines:
    scales = Scaled(*x.scale_range(), x.raw_quantum, x.total(), x.has_bad_scale()) if scaled else None
    return Lines(x.quantum, x.largest() if scaled or has_epilogue else None, scales)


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


def _is_quick_to_ask(x: Tensor) -> bool:
    """Whether to look for a shortcut. To wait for a card takes longer than to go the long way."""
    return x.is_cpu and not fuser_on(x.device)


def _narrow_sums_exactly(a: Factor, b: Factor, size: Tensor, run: int, scale_run: int | None) -> Tensor:
    """Whether the FP8 accumulator holds every sum of `run` terms in a row."""
    if scale_run and run > scale_run:  # it is rescaled from block to block
        return size < EXACT_FP8_SUM * a.quantum * b.quantum
    limit = EXACT_FP8_SUM * a.raw_quantum * b.raw_quantum
    if _is_quick_to_ask(size) and bool((sure := run * a.raw_largest() * b.raw_largest() < limit).all()):
        return sure
    # With no blocks to align it, a run may start anywhere, and so lies within two aligned ones.
    span = run if scale_run else 2 * run
    tail = -a.raw_size.shape[-1] % run + span - run
    rows, columns = (pad(x, (0, tail)).unfold(-1, span, run).transpose(-2, -3) for x in (a.raw_size, b.raw_size.mT))
    at_once = max(_MOST_SUMS_OF_RUNS // max(size.numel(), 1), 1)
    pairs = zip(rows.split(at_once, -3), columns.mT.split(at_once, -3), strict=True)
    largest: Tensor = reduce(torch.maximum, ((x @ y).amax(-3) for x, y in pairs))
    return largest < limit


def _non_finite_terms(a: Factor, b: Factor) -> Tensor:
    """The IEEE sum of each element's non-finite terms, or zero if it has none.

    The terms are counted, since a BLAS may skip a zero and so lose the NaN of `0 × inf`.
    """
    if _is_quick_to_ask(a.finite) and bool(a.values.isfinite().all() & b.values.isfinite().all()):
        return a.finite.new_zeros((1, 1))
    k = a.finite.shape[-1]
    pieces = _PIECES_OF_K if a.finite.numel() + b.finite.numel() > _MOST_SIGNS else 1
    spans = (slice(k * i // pieces, k * (i + 1) // pieces) for i in range(pieces))
    return reduce(Tensor.add_, (_non_finite_among(terms, a, b) for terms in spans))


def _non_finite_among(terms: slice, a: Factor, b: Factor) -> Tensor:
    (a_sign, a_inf, a_count), (b_sign, b_inf, b_count) = a.signs(terms), b.signs(terms)
    return _sum_of_infinities(a_inf @ b_sign, a_sign @ b_inf, a_count, b_count)


@elementwise
def _sum_of_infinities(in_a: Tensor, in_b: Tensor, a_count: Tensor, b_count: Tensor) -> Tensor:
    signed, count = in_a + in_b, a_count + b_count
    # They differ when there is a NaN, when infinities of both signs meet, or when one meets a zero.
    return (signed * math.inf).masked_fill(count == 0, 0).masked_fill(signed.abs() != count, math.nan)
