"""Sums, products and quotients of two numbers, and casts."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..formats import FP32
from .ends import Ends, fused, sliced
from .rounding import STEP_ERROR, TINY, cast, grain, step_error, stored, widened
from .tensor import Interval, Step, ends, interval, is_same, operands, promoted, rule

# A step is exact while its size is under so many quanta. fp32 holds 2²⁴, but a sum's quantum may by chance be coarser
# than its terms', and another order of the same steps must be exact too.
_EXACT_SUM, _EXACT_PRODUCT = 2**20, 2**22


def plus(a: Ends, b: Ends) -> Ends:
    # The finest quantum of all, since some sums of real values are exact by chance, and in one order only.
    finest = _finest(a).minimum(_finest(b)) if a.lo.numel() and b.lo.numel() else a.lo.new_zeros(())
    return Ends(*_plus(a, b, finest))


@fused
def _plus(a: Ends, b: Ends, finest: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    a_size, b_size = a.size(), b.size()
    total = Ends(a.lo + b.lo, a.hi + b.hi, size := a_size + b_size)
    exact = (total.lo == total.hi) & (size < _EXACT_SUM * finest) & (finest >= TINY)
    lo, hi, _ = widened(total, step_error(size).masked_fill(exact | (a_size == 0) | (b_size == 0), 0))
    # Masks are often made of the lowest number, and adding to it does not overflow.
    return lo.maximum(total.lo.clamp(max=-FP32.largest)), hi, size


def _finest(x: Ends) -> Tensor:
    grains = grain(x)
    return grains.where(grains > 0, math.inf).amin()


def times(a: Ends, b: Ends) -> Ends:
    return Ends(*_times(a, b))


@fused
def _times(a: Ends, b: Ends) -> tuple[Tensor, Tensor, Tensor]:
    if b.lo is b.hi:
        a, b = b, a
    corners = [x * y for x in ((a.lo,) if a.lo is a.hi else (a.lo, a.hi)) for y in (b.lo, b.hi)]
    lo, hi = corners[0].minimum(corners[1]), corners[0].maximum(corners[1])
    for corner in corners[2:]:
        lo, hi = lo.minimum(corner), hi.maximum(corner)
    a_size, b_size, a_grain, b_grain = a.size(), b.size(), grain(a), grain(b)
    size = (a_size * b.magnitude()).maximum(a.magnitude() * b_size)
    # A zero that comes of cancelling terms hides their quantum, and they may be multiplied first. They are taken to be
    # as wide as the other factor.
    a_width, b_width = a_size / a_grain, b_size / b_grain
    width = a_width.where(a_width != 0, b_width) * b_width.where(b_width != 0, a_width)
    exact = ((width <= _EXACT_PRODUCT) | (a_width == 1) | (b_width == 1)) & (a_grain * b_grain >= TINY)
    lo, hi, _ = widened(Ends(lo, hi), step_error(size).masked_fill(exact, 0))
    return lo, hi, size


def absolute(x: Ends) -> Ends:
    return Ends.point(x.lo.abs()) if x.lo is x.hi else Ends(x.lo.maximum(-x.hi).clamp(min=0), x.magnitude())


def squared(x: Ends) -> Ends:
    x = absolute(x)._replace(terms=x.terms)
    lo, hi, size = times(x, x)
    return Ends(lo.clamp(min=0), hi, size)


def inverse(x: Ends) -> Ends:
    """As a GPU's approximate reciprocal gives it."""
    return Ends(*_inverse(x))


@fused
def _inverse(x: Ends) -> tuple[Tensor, Tensor]:
    found = Ends(1 / x.hi, 1 / x.lo)
    size = found.magnitude()
    exact = (grain(x) == x.lo.abs()) & (size >= TINY)
    found = widened(found, (STEP_ERROR * size + size * (size < 2 * TINY)).masked_fill(exact, 0))
    return found.unknown_at(((x.lo <= 0) & (x.hi >= 0)) | x.magnitude().isinf())[:2]


def over(a: Ends, b: Ends) -> Ends:
    return times(a, inverse(b))


def elementwise(work: Callable[..., Ends], *values: Any, floating: bool = False) -> Tensor:
    """An arithmetic step on tensors and numbers."""
    dtype = promoted(*values, floating=floating)
    return interval(sliced(lambda *parts: stored(work(*parts), dtype), *operands(dtype, *values)), dtype)


@rule("add", "sub", "rsub")
def _add(step: Step, a: Any, b: Any, alpha: float = 1) -> Tensor:
    def work(x: Ends, y: Ends, factor: Ends | None = None) -> Ends:
        y = y if factor is None else times(y, factor)
        return plus(x, y if step.name == "add" else y.negated())

    return elementwise(work, *((b, a) if step.name == "rsub" else (a, b)), *([] if alpha == 1 else [alpha]))


@rule("mul")
def _mul(step: Step, a: Any, b: Any) -> Tensor:
    return elementwise(squared, a) if is_same(a, b) else elementwise(times, a, b)


@rule("div", "floor_divide")
def _div(step: Step, a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    if step.name == "div" and rounding_mode is None:
        return elementwise(over, a, b, floating=True)
    whole = Tensor.trunc if rounding_mode == "trunc" else Tensor.floor
    return elementwise(lambda x, y: over(x, y)._replace(terms=None).map(whole), a, b)


@rule("reciprocal")
def _reciprocal(step: Step, x: Tensor) -> Tensor:
    return elementwise(inverse, x, floating=True)


@rule("neg", "abs")
def _signs(step: Step, x: Tensor) -> Tensor:
    return interval(sliced(Ends.negated if step.name == "neg" else absolute, ends(x)), x.dtype)


@rule("floor", "ceil", "round", "trunc")
def _whole(step: Step, x: Tensor, **how: Any) -> Tensor:
    if how.get("decimals"):
        return elementwise(lambda x: Ends(*(step.op(end, **how) for end in x[:2])), x)
    return interval(sliced(lambda x: Ends(step.op(x.lo, **how), step.op(x.hi, **how)), ends(x)), x.dtype)


@rule("_to_copy", "convert_element_type")
def _cast(step: Step, x: Tensor, dtype: torch.dtype | None = None, **how: Any) -> Tensor:
    dtype = dtype or x.dtype
    place = {key: how[key] for key in ("device", "memory_format") if how.get(key) is not None}
    found = cast(ends(x), x.dtype, dtype)
    result = interval(found.map(lambda part: part.to(**place)) if place else found, dtype)
    if isinstance(result, Interval) and x.is_floating_point() and x.itemsize < dtype.itemsize:
        result.store.widened_from = x.dtype
    return result


@rule("copy", "fill", "zero")
def _copy(step: Step, x: Tensor, source: Any = 0, non_blocking: bool = False) -> Tensor:
    _, value = operands(x.dtype, x, source)
    return interval(value.on(x.device).map(lambda part: part.expand(x.shape)), x.dtype)
