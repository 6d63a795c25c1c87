"""Sums along axes, and what is made of them: means, variances, norms, softmax and average pooling."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..precision import EXACT_SUM, relative_bound
from .arithmetic import absolute, over, plus, squared, times
from .curves import LOG_ERROR, any_power, square_root
from .ends import Ends, fused, sliced
from .rounding import STEP_ERROR, TINY, ULP, cast, constant, grain, step_error, stored, widened
from .tensor import Interval, Step, ends, interval, rule

Axes = int | Sequence[int] | None


def axes_of(x: Tensor, dim: Axes) -> tuple[int, ...]:
    rank = max(x.ndim, 1)
    given = [dim] if isinstance(dim, int) else dim or range(rank)
    if not all(-rank <= axis < rank for axis in given):
        raise IndexError(f"dimension {dim} is out of range for shape {list(x.shape)}")
    return tuple(axis % rank for axis in given)


def along(x: Tensor, dim: Axes, keepdim: bool, dtype: torch.dtype, work: Callable[..., Ends]) -> Tensor:
    """`work` takes ends and their axes, and keeps those."""
    axes = axes_of(x, dim)
    found = sliced(lambda part: work(part, axes), ends(x) if x.ndim else ends(x).map(torch.atleast_1d), whole=axes)
    return interval(found if keepdim and x.ndim else found.map(lambda part: part.squeeze(axes)), dtype)


def _count(x: Ends, axes: tuple[int, ...]) -> int:
    return math.prod(x.lo.shape[axis] for axis in axes)


def accumulated(x: Ends, add: Callable[[Tensor], Tensor], finest: Tensor, share: Tensor | float) -> Ends:
    """`add` sums with no negative weight, `finest` divides each term that is a point, and `share` may be lost."""
    total, magnitude = x._replace(terms=None).map(add), add(each := x.magnitude())
    size = magnitude if x.terms is None else add(each.maximum(x.terms))
    return Ends(*_with_losses(total, magnitude, size, finest, share), size)


@fused
def _with_losses(
    total: Ends, magnitude: Tensor, size: Tensor, finest: Tensor, share: Tensor | float
) -> tuple[Tensor, Tensor]:
    exact = (total.lo == total.hi) & (magnitude < EXACT_SUM * finest) & (finest >= TINY)
    error = (share * magnitude + step_error(size)).masked_fill(exact, 0)
    return widened(total, error).unknown_at(~(magnitude < 2.0**128))[:2]


def summed(x: Ends, axes: tuple[int, ...]) -> Ends:
    n = _count(x, axes)
    if n < 2:
        return x if n else Ends.point(x.lo.sum(axes, keepdim=True))
    return accumulated(x, lambda part: part.sum(axes, keepdim=True), grain(x).amin(axes, True), relative_bound(n))


def _mean(x: Ends, axes: tuple[int, ...]) -> Ends:
    n = _count(x, axes)
    return x if n == 1 else over(summed(x, axes), constant(n, torch.float32, x.lo.device))


def _as(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    dtype = dtype or (x.dtype if x.is_floating_point() else torch.int64)
    return x if dtype == x.dtype else interval(cast(ends(x), x.dtype, dtype), dtype)


@rule("sum", "mean")
def _sum(step: Step, x: Tensor, dim: Axes = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    x, work = _as(x, dtype), summed if step.name == "sum" else _mean
    return along(x, dim, keepdim, x.dtype, lambda part, axes: stored(work(part, axes), x.dtype))


@rule("cumsum")
def _cumsum(step: Step, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    def work(part: Ends, axes: tuple[int, ...]) -> Ends:
        finest, share = grain(part).cummin(dim).values, relative_bound(_count(part, axes))
        return stored(accumulated(part, lambda end: end.cumsum(dim), finest, share), x.dtype)

    x = _as(x, dtype)
    return along(x, dim, True, x.dtype, work)


def _running_mean(x: Ends, axes: tuple[int, ...]) -> Ends:
    """Welford's method divides at each term, so it is never exact."""
    never = x.lo.new_zeros(())
    return accumulated(x, lambda part: part.mean(axes, keepdim=True), never, relative_bound(_count(x, axes)))


def _variance(x: Ends, axes: tuple[int, ...], correction: float) -> Ends:
    """By two passes, by Welford's method or as E[x²] - mean², which may come out negative."""

    def mean(part: Tensor) -> Tensor:
        return part.mean(axes, keepdim=True)

    n, middle, magnitude = _count(x, axes), (x.lo + x.hi) / 2, x.magnitude()
    centre, power = mean(middle), mean(magnitude.square())
    # The deviation is a norm, so it moves by no more than the norm of the radii.
    deviation, reach = mean((middle - centre).square()).sqrt(), mean((x.hi - middle).square()).sqrt()
    share = relative_bound(n + 2)
    error = share * (power + 2 * (centre.abs() + reach + share * power.sqrt()) * mean(magnitude)) + TINY * power.sign()
    found = widened(Ends((deviation - reach).clamp(min=0).square(), (deviation + reach).square()), error)
    scale = n / (n - correction) if n > correction else math.nan
    return found.map(lambda end: end * scale).unknown_at(~(n * power < 2.0**128))


@rule("var", "std", "var_mean", "std_mean")
def _var(step: Step, x: Tensor, dim: Axes = None, *older: Any, correction: Any = None, keepdim: bool = False) -> Any:
    if step.op._overloadname != "correction":
        return NotImplemented

    def work(part: Ends, axes: tuple[int, ...]) -> Ends:
        found = _variance(part, axes, 1 if correction is None else correction)
        return stored(square_root(found) if step.name.startswith("std") else found, x.dtype)

    spread = along(x, dim, keepdim, x.dtype, work)
    if not step.name.endswith("mean"):
        return spread
    return spread, along(x, dim, keepdim, x.dtype, lambda part, axes: stored(_running_mean(part, axes), x.dtype))


@rule("linalg_vector_norm")
def _norm(
    step: Step, x: Tensor, order: float = 2, dim: Axes = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Any:
    if not 0 < order < math.inf:
        return NotImplemented

    def work(part: Ends, axes: tuple[int, ...]) -> Ends:
        if order == 1:
            return summed(absolute(part), axes)
        exponent, root = (constant(p, torch.float32, x.device) for p in (order, 1 / order))
        lo, hi, _ = summed(squared(part) if order == 2 else any_power(absolute(part), exponent), axes)
        total = Ends(lo.clamp(min=0), hi)
        return square_root(total) if order == 2 else any_power(total, root)

    x = _as(x, dtype)
    return along(x, dim, keepdim, x.dtype, lambda part, axes: stored(work(part, axes), x.dtype))


def _exponents(x: Ends, axes: tuple[int, ...]) -> tuple[Ends, Tensor, float]:
    """What goes into exp, less the largest; that; and the share of the sum that may be lost, rescalings included."""
    top = x.hi.amax(axes, keepdim=True)
    lo, hi, _ = widened(x, STEP_ERROR * (x.size() + top.abs()))
    top = hi.amax(axes, keepdim=True)
    return Ends(lo - top, hi - top), top, relative_bound(_count(x, axes) + 16)


def _log_shares(x: Ends, axes: tuple[int, ...]) -> tuple[Ends, Tensor, float]:
    """An element's share is least when it is at its low end and all the others are at their high ends."""
    (lo, hi, _), top, share = _exponents(x, axes)
    small, large = lo.exp(), hi.exp()
    least, most = small.sum(axes, keepdim=True), large.sum(axes, keepdim=True)
    # The factors allow for fp64's own error in taking one term from the sum.
    low = lo - (most * (1 + 2.0**-40) - large + small).log()
    high = hi - ((least * (1 - 2.0**-40) - small).clamp(min=0) + large).log()
    return Ends(low, high.clamp(max=0).masked_fill((hi == -math.inf) & (most > 0), -math.inf)), top, share


def _narrow_log_error(n: int, dtype: torch.dtype) -> float:
    """In 16 bits, torch itself rounds the differences, their exponentials, the sum and its log."""
    return torch.finfo(dtype).eps * (1 + math.log(n)) if dtype.itemsize == 2 and n > 1 else 0


@rule("_softmax", "_safe_softmax", "_log_softmax")
def _softmax(step: Step, x: Tensor, dim: int, to: Any = None) -> Tensor:
    dtype = to if isinstance(to, torch.dtype) else torch.float32 if to else x.dtype

    def work(part: Ends, axes: tuple[int, ...]) -> Ends:
        if not part.lo.numel():
            return part
        logs, top, share = _log_shares(part, axes)
        if step.name == "_log_softmax":
            error = share + LOG_ERROR + 4 * ULP * (logs.magnitude() + top.abs())
            return stored(widened(logs, error + _narrow_log_error(_count(part, axes), dtype)), dtype)
        low, high = logs.lo.exp() * (1 - share), logs.hi.exp() * (1 + share) + TINY * (logs.hi > -math.inf)
        return stored(Ends(low.masked_fill(low < TINY, 0), high), dtype)

    return along(x, dim, True, dtype, work)


@rule("_softmax_backward_data")
def _softmax_backward(step: Step, gradient: Interval, shares: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    narrow = gradient.store.widened_from or gradient.dtype

    def work(incoming: Ends, p: Ends) -> Ends:
        centre = summed(times(incoming, p), axes)
        if narrow.itemsize == 2 and p.lo.numel():
            # Flash attention takes this sum from its own rounded output, whose terms are not to be seen here.
            centre = widened(centre, torch.finfo(narrow).eps * incoming.magnitude().nan_to_num().amax(axes, True))
        return stored(times(plus(incoming, centre.negated()), p), dtype)

    axes = axes_of(shares, dim)
    found = sliced(work, *(ends(x).map(torch.atleast_1d) for x in (gradient, shares)), whole=axes)
    return interval(found.map(lambda part: part.reshape(shares.shape)), dtype)


@rule("logsumexp")
def _logsumexp(step: Step, x: Tensor, dim: Axes, keepdim: bool = False) -> Tensor:
    def work(part: Ends, axes: tuple[int, ...]) -> Ends:
        if not part.lo.numel():
            return Ends.point(part.lo.logsumexp(axes, keepdim=True))
        exponents, top, share = _exponents(part, axes)
        logs = exponents.map(lambda end: end.logsumexp(axes, keepdim=True))
        error = share + LOG_ERROR + 4 * ULP * logs.magnitude() + STEP_ERROR * top.abs()
        error = error + _narrow_log_error(_count(part, axes), dtype)
        return stored(widened(logs.map(lambda end: end + top), error), dtype)

    dtype = x.dtype if x.is_floating_point() else torch.get_default_dtype()
    return along(x, dim, keepdim, dtype, work)


_POOLS = [f"{kind}avg_pool{rank}d" for kind in ("", "_adaptive_") for rank in (2, 3)]


@rule(*_POOLS, *(f"{name}_backward" for name in _POOLS))
def _average_pool(step: Step, x: Tensor, *args: Any) -> Tensor:
    backward, rank = step.name.endswith("backward"), 2 if "2d" in step.name else 3
    adaptive, window = "adaptive" in step.name, args[backward:][:1]
    if not adaptive:
        n = math.prod(window[0] * rank if len(window[0]) == 1 else window[0])
    elif backward:
        n = math.prod(-(-a // b) + 1 for a, b in zip(x.shape[-rank:], args[0].shape[-rank:], strict=True))
    else:
        n = math.prod(-(-a // b) + 1 for a, b in zip(x.shape[-rank:], window[0], strict=True))

    def work(part: Ends, source: Ends | None = None) -> Ends:
        rest = args if source is None else (source.lo, *args[1:])
        # Each window has the same weights unless it meets an edge.
        even = (
            not adaptive
            and n & (n - 1) == 0
            and not any(any(v) if isinstance(v, list) else v for v in _edges(args[backward:]))
        )
        finest = grain(part).amin() / n if even and part.lo.numel() else part.lo.new_zeros(())
        return stored(accumulated(part, lambda end: step.op(end, *rest), finest, relative_bound(n + 2)), x.dtype)

    if backward:
        return interval(work(ends(x).wide(), Ends.point(ends(args[0]).lo.double())), x.dtype)
    return interval(sliced(work, ends(x), whole=range(x.ndim - rank, x.ndim)), x.dtype)


def _edges(pooling: Sequence[Any]) -> list[Any]:
    """The padding, `ceil_mode` and the divisor, among a pool's arguments."""
    return [*pooling[2:4], *pooling[5:]]
