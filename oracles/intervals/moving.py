"""Steps that move elements, or add them at indices. What an unsettled index may reach is unknown."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..precision import EXACT_SUM
from .arithmetic import times
from .ends import Ends, either
from .errors import UndecidedError
from .rounding import ULP, form_of, grain, stored
from .sums import accumulated
from .tensor import Interval, Step, composite, ends, interval, operands, promoted, rule


def _moved(move: Callable[..., Tensor], *sources: Ends) -> Ends:
    if all(x.lo is x.hi and x.terms is None and x.lo.dtype == sources[0].lo.dtype for x in sources):
        if sources[0].lo.itemsize > 1:
            return Ends.point(move(*(x.lo for x in sources)))
        # Few ops take FP8.
        return Ends.point(move(*(x.lo.half() for x in sources)).to(sources[0].lo.dtype))
    wide = [x.wide() for x in sources]
    terms = None
    if any(x.terms is not None for x in wide):
        terms = move(*(torch.zeros_like(x.lo) if x.terms is None else x.terms for x in wide))
    return Ends(move(*(x.lo for x in wide)), move(*(x.hi for x in wide)), terms)


@rule("clone", "flip", "roll", "repeat", "triu", "tril", "diag_embed", "slice_backward", "select_backward")
@rule("diagonal_backward", *(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)))
def _move(step: Step, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return interval(_moved(lambda part: step.op(part, *args, **kwargs), ends(x)), x.dtype)


@rule("slice_scatter", "select_scatter", "diagonal_scatter")
def _insert(step: Step, x: Tensor, source: Tensor, *args: Any) -> Tensor:
    return interval(_moved(lambda a, b: step.op(a, b, *args), *operands(x.dtype, x, source)), x.dtype)


@rule("cat", "stack")
def _cat(step: Step, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    dtype = promoted(*tensors)
    return interval(_moved(lambda *parts: step.op(parts, dim), *operands(dtype, *tensors)), dtype)


@rule("constant_pad_nd")
def _pad(step: Step, x: Tensor, widths: Sequence[int], value: float = 0) -> Tensor:
    inner, outer = operands(x.dtype, x, value)
    found = _moved(lambda part: step.op(part, widths), inner)
    if value != 0:
        inside = step.op(torch.ones(x.shape, dtype=torch.bool, device=x.device), widths)
        found = either(inside, inside, found.wide(), outer)
    return interval(found, x.dtype)


def _span(index: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """The first and the last place that each index may name."""
    if index.dtype == torch.bool:
        raise UndecidedError("rounding may change a mask that the reference indexes by")
    lo, hi, _ = ends(index).wide()
    anywhere = lo.isnan() | ((lo < 0) & (hi >= 0))
    lo, hi = (end.where(end >= 0, end + n).clamp(0, n - 1) for end in (lo, hi))
    return lo.masked_fill(anywhere, 0).long(), hi.masked_fill(anywhere, n - 1).long()


def _reading(x: Ends, axis: int, index: Tensor) -> tuple[Ends, Tensor]:
    """Unsettled indices are sent to a slice of unknowns."""
    if not isinstance(index, Interval):
        return x, index
    n = x.lo.shape[axis]
    first, last = _span(index, n)
    padded = x.wide().map(lambda part: torch.cat([part, torch.full_like(part.narrow(axis, 0, 1), math.nan)], axis))
    return padded, first.where(first == last, n)


def _axes(indices: Sequence[Tensor | None]) -> list[int]:
    """The axis at which each index starts."""
    widths = [index.ndim if index is not None and index.dtype == torch.bool else 1 for index in indices]
    return [sum(widths[:i]) for i in range(len(widths))]


@rule("gather", "index_select")
def _gather(step: Step, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    source, index = _reading(ends(x), dim, index)
    return interval(_moved(lambda part: step.op(part, dim, index), source), x.dtype)


@rule("index", "_unsafe_index")
def _index(step: Step, x: Tensor, indices: Sequence[Any]) -> Tensor:
    source, plain = ends(x), list(indices)
    for i, axis in enumerate(_axes(indices)):
        source, plain[i] = _reading(source, axis, indices[i])
    return interval(_moved(lambda part: step.op(part, plain), source), x.dtype)


@composite("masked_select")
def _masked_select(step: Step, x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x[mask]


@rule("masked_scatter")
def _masked_scatter(step: Step, x: Tensor, mask: Tensor, source: Tensor) -> Any:
    if isinstance(mask, Interval):
        return NotImplemented
    return interval(_moved(lambda a, b: step.op(a, mask, b), ends(x), ends(source)), x.dtype)


def _reach(first: Tensor, last: Tensor, shape: Sequence[int], axis: int) -> Tensor:
    """The places along an axis that unsettled indices may name, which are laid out as for `scatter`."""
    longer, unsettled = list(shape), (first != last).long()
    longer[axis] += 1
    edges = first.new_zeros(longer).scatter_add_(axis, first, unsettled).scatter_add_(axis, last + 1, -unsettled)
    return edges.cumsum(axis).narrow(axis, 0, shape[axis]) > 0


def _writing(x: Tensor, axis: int, index: Tensor) -> tuple[Tensor, Tensor | None]:
    """A plain index, and the slices that become unknown."""
    if not isinstance(index, Interval):
        return index, None
    first, last = _span(index, x.shape[axis])
    reach = _reach(first.flatten(), last.flatten(), [x.shape[axis]], 0)
    return first, reach.view(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _added(put: Callable[[Tensor, Tensor], Tensor], x: Ends, source: Ends, dtype: torch.dtype) -> Ends:
    """Atomic additions round to the tensor's own dtype each time."""
    x, source = x.wide(), source.wide()
    if not x.lo.numel() or not source.lo.numel():
        return x
    n, shapes = x.lo.numel(), (x.lo.shape, source.lo.shape)
    both = _moved(lambda a, b: torch.cat([a.flatten(), b.flatten()]), x, source)

    def add(flat: Tensor) -> Tensor:
        return put(flat[:n].view(shapes[0]), flat[n:].view(shapes[1]))

    grains, bits = grain(both), form_of(dtype).bits if dtype.is_floating_point else 24
    finest = grains.where(grains > 0, math.inf).amin() * (2**bits / EXACT_SUM)
    additions = (add((both.magnitude() != 0).double()) - 1).clamp(min=0)
    found = accumulated(both, add, finest.where(additions > 0, math.inf), (additions * max(2.0**-bits, ULP)).expm1())
    if dtype == torch.float16:
        lost = additions * form_of(dtype).smallest_subnormal * (found.lo != found.hi)
        found = Ends(found.lo - lost, found.hi + lost, found.terms)
    touched = put(torch.zeros_like(x.lo), torch.ones_like(source.lo)) > 0
    return either(touched, touched, stored(found, dtype), x)


def _put(put: Callable[..., Tensor], x: Tensor, source: Ends, adds: bool, reach: Sequence[Tensor | None]) -> Tensor:
    found = _added(put, ends(x), source, x.dtype) if adds else _moved(put, ends(x), source)
    for mask in reach:
        found = found if mask is None else found.wide().unknown_at(mask)
    return interval(found, x.dtype)


@rule("index_add", "index_copy")
def _index_add(step: Step, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    index, reach = _writing(x, dim, index)
    value, factor = operands(x.dtype, source, alpha)
    value = value if alpha == 1 else stored(times(value.wide(), factor), x.dtype)
    return _put(lambda a, b: step.op(a, dim, index, b), x, value, step.name == "index_add", [reach])


@rule("index_put", "_index_put_impl", "_unsafe_index_put")
def _index_put(step: Step, x: Tensor, indices: Sequence[Any], source: Tensor, adds: bool = False, *_: Any) -> Tensor:
    plain, reach = zip(*(_writing(x, *pair) for pair in zip(_axes(indices), indices, strict=True)), strict=True)
    value = operands(x.dtype, x, source)[1]
    return _put(lambda a, b: torch.ops.aten.index_put(a, list(plain), b, adds), x, value, adds, reach)


@rule("scatter", "scatter_add", "scatter_reduce")
def _scatter(
    step: Step, x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None, include_self: bool = True
) -> Any:
    if reduce not in (None, "add", "sum") or not include_self:
        return NotImplemented
    adds, reach = reduce is not None or step.name == "scatter_add", None
    target, value = operands(x.dtype, x, source)
    value = value if value.lo.ndim else value.map(lambda part: part.expand(index.shape))
    if isinstance(index, Interval):
        index, last = _span(index, x.shape[dim])
        reach = _reach(index, last, x.shape, dim)
        one_each = [1 if axis == dim % x.ndim else n for axis, n in enumerate(x.shape)]
        if not adds and list(index.shape) == list(value.lo.shape) == one_each:
            # The gradient of a maximum: each place that may be named holds the value, or what it held.
            named = torch.zeros_like(reach).scatter_(dim, index, True)
            return interval(either(named & ~reach, named | reach, value.wide(), target.wide()), x.dtype)
    put = Tensor.scatter_add if adds else Tensor.scatter
    return _put(lambda a, b: put(a, dim, index, b), x, value, adds, [reach])
