"""Maxima, sorting and max pooling. An index is settled if no other element can take its place."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .ends import Ends, either, sliced
from .sums import Axes, along, axes_of
from .tensor import RULES, Step, composite, ends, interval, rule


def _upright(x: Ends, largest: bool) -> Ends:
    x = x._replace(terms=None)
    return x if largest else x.negated()


def _extreme(x: Ends, axes: tuple[int, ...], largest: bool) -> Ends:
    return x._replace(terms=None).map(lambda end: end.amax(axes, True) if largest else end.amin(axes, True))


def _candidates(x: Ends, axes: tuple[int, ...], largest: bool) -> Tensor:
    x = _upright(x, largest)
    return ~(x.hi < x.lo.amax(axes, keepdim=True))


def _places(candidates: Tensor, places: Tensor, axis: int) -> Ends:
    """From the first candidate to the last."""
    return Ends(places.where(candidates, math.inf).amin(axis, True), places.where(candidates, -1).amax(axis, True))


def _place(x: Ends, axes: tuple[int, ...], largest: bool) -> Ends:
    (axis,) = axes
    places = torch.arange(x.lo.shape[axis], dtype=torch.float64, device=x.lo.device)
    return _places(_candidates(x, axes, largest), places.view(-1, *[1] * (x.lo.ndim - 1 - axis)), axis)


@rule("amax", "amin")
def _amax(step: Step, x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    return along(x, dim, keepdim, x.dtype, partial(_extreme, largest="max" in step.name))


@rule("argmax", "argmin")
def _argmax(step: Step, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    work = partial(_place, largest="max" in step.name)
    if dim is not None:
        return along(x, dim, keepdim, torch.int64, work)
    found = work(ends(x).map(Tensor.flatten).wide(), (0,))
    return interval(found.map(lambda end: end.view([1] * (x.ndim * keepdim))), torch.int64)


@rule("max", "min")
def _max(step: Step, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Tensor):
        return RULES["maximum"](step._replace(name=f"{step.name}imum"), x, dim)
    values = _amax(step, x, dim, keepdim)
    return values if dim is None else (values, _argmax(step, x, dim, keepdim))


def extreme_gradient(gradient: Tensor, x: Tensor, dim: Axes, largest: bool) -> Tensor:
    """A sole candidate takes all of it, and each of several may take any share."""
    axes = axes_of(x, dim)

    def work(part: Ends, incoming: Ends) -> Ends:
        maybe = _candidates(part, axes, largest)
        surely = maybe & (maybe.sum(axes, keepdim=True) == 1)
        return either(surely, maybe, incoming, Ends.point(part.lo.new_zeros(()))).unknown_at(part.lo.isnan())

    source = ends(x).map(torch.atleast_1d)
    kept = [1 if axis in axes else n for axis, n in enumerate(source.lo.shape)]
    found = sliced(work, source, ends(gradient).map(lambda part: part.reshape(kept)), whole=axes)
    return interval(found.map(lambda part: part.reshape(x.shape)), x.dtype)


def _ranked(x: Tensor, k: int | None, dim: int, largest: bool) -> tuple[Tensor, Tensor]:
    def values(part: Ends, axes: tuple[int, ...]) -> Ends:
        found = part._replace(terms=None).map(lambda end: end.sort(dim, largest).values)
        return first(found.unknown_at(part.lo.isnan().any(dim, keepdim=True)))

    def indices(part: Ends, axes: tuple[int, ...]) -> Ends:
        lo, hi, _ = _upright(part, largest).map(lambda end: end.movedim(dim, -1))
        lo, order = lo.sort(-1, True)
        # Whether each element is surely above all that follow it.
        clear = lo[..., :-1] > hi.gather(-1, order).flip(-1).cummax(-1).values.flip(-1)[..., 1:]
        edge = torch.ones_like(lo[..., :1], dtype=torch.bool)
        settled = torch.cat([edge, clear], -1) & torch.cat([clear, edge], -1) & ~lo.isnan().any(-1, keepdim=True)
        found = Ends(order.where(settled, 0), order.where(settled, lo.shape[-1] - 1))
        return first(found.map(lambda end: end.movedim(-1, dim)))

    def first(found: Ends) -> Ends:
        return found if k is None else found.map(lambda end: end.narrow(dim, 0, k))

    return along(x, dim, True, x.dtype, values), along(x, dim, True, torch.int64, indices)


@rule("sort")
def _sort(step: Step, x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> tuple[Tensor, Tensor]:
    return _ranked(x, None, dim, descending)


@rule("topk")
def _topk(step: Step, x: Tensor, k: int, dim: int = -1, largest: bool = True, in_order: bool = True) -> Any:
    return _ranked(x, k, dim, largest)


@rule("max_pool2d_with_indices", "max_pool3d_with_indices")
def _max_pool(
    step: Step, x: Tensor, size: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), ceil: bool = False
) -> tuple[Tensor, Tensor]:
    rank = 2 if "2d" in step.name else 3
    sides = x.shape[-rank:]
    pooled = step.op(torch.zeros(1, *sides, device=x.device), size, stride, padding, dilation, ceil)[0].shape[1:]
    figures = (list(given) * (rank // len(given)) for given in (size, stride or size, padding, dilation))
    places = torch.zeros(1, 1, dtype=torch.int64, device=x.device)  # of each window's elements; negative in the padding
    for side, count, width, hop, margin, gap in zip(sides, pooled, *figures, strict=True):
        line = torch.arange(count, device=x.device)[:, None] * hop - margin + torch.arange(width, device=x.device) * gap
        line = line.where((line >= 0) & (line < side), -math.prod(sides))
        places = (places[:, None, :, None] * side + line[:, None]).flatten(2).flatten(0, 1).clamp(min=-1)

    def windows(part: Ends) -> Ends:
        return part._replace(terms=None).map(lambda end: end[..., places].masked_fill(places < 0, -math.inf))

    def values(part: Ends) -> Ends:
        return windows(part).map(lambda end: end.amax(-1))

    def indices(part: Ends) -> Ends:
        part = windows(part)
        candidates = _candidates(part, (-1,), True) & (places >= 0)
        return _places(candidates, places.double(), -1).map(lambda end: end.squeeze(-1))

    flat = ends(x).map(lambda part: part.flatten(-rank))
    found = [
        sliced(work, flat, whole=[flat.lo.ndim - 1]).map(lambda end: end.unflatten(-1, pooled))
        for work in (values, indices)
    ]
    return interval(found[0], x.dtype), interval(found[1], torch.int64)


@composite("max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward")
def _max_pool_backward(step: Step, gradient: Tensor, x: Tensor, *args: Any) -> Tensor:
    first = -2 if "2d" in step.name else -3
    flat = x.new_zeros(x.shape).flatten(first)
    return flat.scatter_add(-1, args[-1].flatten(first), gradient.flatten(first)).view(x.shape)
