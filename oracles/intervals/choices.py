"""Comparisons and selections, which add no error."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .ends import Ends, either, sliced
from .rounding import cast
from .tensor import Step, ends, interval, is_same, operands, promoted, rule


def _select(work: Callable[..., Ends], *values: Any) -> Tensor:
    dtype = promoted(*values)
    return interval(sliced(work, *operands(dtype, *values)), dtype)


def _truth(x: Tensor) -> Ends:
    return cast(ends(x), x.dtype, torch.bool)


def _opposite(x: Ends) -> Ends:
    return Ends(x.hi == 0, x.lo == 0)


@rule("lt", "gt", "le", "ge", "eq", "ne")
def _compare(step: Step, a: Any, b: Any) -> Tensor:
    dtype = promoted(a, b)
    # At a kink, any subgradient is right.
    ties_are_open = step.backward and dtype.is_floating_point
    same = is_same(a, b)

    def less(x: Ends, y: Ends) -> Ends:
        return Ends(x.hi < y.lo, ~(x.lo > y.hi if ties_are_open else x.lo >= y.hi))

    def unequal(x: Ends, y: Ends) -> Ends:
        below, above = less(x, y), less(y, x)
        return Ends(below.lo | above.lo, x.lo.isnan() if same else below.hi | above.hi)

    def work(x: Ends, y: Ends) -> Ends:
        found = unequal(x, y) if step.name in ("eq", "ne") else less(x, y) if step.name in ("lt", "ge") else less(y, x)
        return found if step.name in ("lt", "gt", "ne") else _opposite(found)

    return interval(sliced(work, *operands(dtype, a, b)), torch.bool)


@rule("isnan")
def _isnan(step: Step, x: Tensor) -> Tensor:
    return interval(sliced(lambda x: Ends(torch.zeros_like(x.lo, dtype=torch.bool), x.lo.isnan()), ends(x)), torch.bool)


@rule("logical_not", "bitwise_not")
def _not(step: Step, x: Tensor) -> Any:
    if step.name == "bitwise_not" and x.dtype != torch.bool:
        return NotImplemented
    return interval(_opposite(_truth(x)), torch.bool)


@rule("logical_and", "logical_or", "bitwise_and", "bitwise_or")
def _connect(step: Step, a: Tensor, b: Any) -> Any:
    if step.name.startswith("bitwise") and promoted(a, b) != torch.bool:
        return NotImplemented
    join = torch.logical_and if step.name.endswith("and") else torch.logical_or
    x, y = operands(torch.bool, a, b)
    return interval(Ends(join(x.lo, y.lo), join(x.hi, y.hi)), torch.bool)


@rule("any", "all")
def _any(step: Step, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return interval(_truth(x)._replace(terms=None).map(lambda end: step.op(end != 0, *args, **kwargs)), torch.bool)


def _where(condition: Tensor, a: Any, b: Any, dtype: torch.dtype) -> Tensor:
    def work(truth: Ends, x: Ends, y: Ends) -> Ends:
        surely, maybe, _ = truth.map(lambda end: end != 0)
        return either(surely, maybe, x, y)

    truth = _truth(condition)
    _, x, y = operands(dtype, truth.lo.new_empty(0, dtype=dtype), a, b)  # both may be numbers
    return interval(sliced(work, truth.on(x.lo.device), x, y), dtype)


@rule("where")
def _where_step(step: Step, condition: Tensor, a: Any = None, b: Any = None) -> Any:
    return NotImplemented if a is None else _where(condition, a, b, promoted(a, b))


@rule("masked_fill")
def _masked_fill(step: Step, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return _where(mask, value, x, x.dtype)


def _larger(a: Ends, b: Ends) -> Ends:
    return Ends(a.lo.maximum(b.lo), a.hi.maximum(b.hi))


def _smaller(a: Ends, b: Ends) -> Ends:
    return Ends(a.lo.minimum(b.lo), a.hi.minimum(b.hi))


@rule("maximum", "fmax", "clamp_min", "minimum", "fmin", "clamp_max")
def _extreme(step: Step, a: Any, b: Any) -> Tensor:
    return _select(_larger if step.name in ("maximum", "fmax", "clamp_min") else _smaller, a, b)


@rule("clamp")
def _clamp(step: Step, x: Tensor, least: Any = None, most: Any = None) -> Tensor:
    if least is None or most is None:
        return _select(_smaller, x, most) if least is None else _select(_larger, x, least)
    return _select(lambda x, a, b: _smaller(_larger(x, a), b), x, least, most)


@rule("hardtanh")
def _hardtanh(step: Step, x: Tensor, least: float = -1, most: float = 1) -> Tensor:
    return _clamp(step, x, least, most)


@rule("relu")
def _relu(step: Step, x: Tensor) -> Tensor:
    """Its backward sees only the result, so -0 marks what was negative, and +0 a tie."""
    return _select(lambda x: x._replace(terms=None).map(lambda end: end.abs().masked_fill(end < 0, -0.0)), x)


@rule("threshold_backward")
def _threshold_backward(step: Step, gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    def work(gradient: Ends, x: Ends, edge: Ends) -> Ends:
        below = x.hi.signbit() & ~x.hi.isnan() if threshold == 0 else x.hi < edge.lo
        return either(x.lo > edge.hi, ~below, gradient, Ends.point(torch.zeros_like(edge.lo)))

    return _select(work, gradient, x, threshold)


@rule("sign", "sgn")
def _sign(step: Step, x: Tensor) -> Tensor:
    def work(x: Ends) -> Ends:
        lo, hi = x.lo.sign(), x.hi.sign()
        if step.backward:
            lo, hi = lo.masked_fill(lo == 0, -1), hi.masked_fill(hi == 0, 1)
        return Ends(lo, hi).unknown_at(x.lo.isnan())

    return _select(work, x)
