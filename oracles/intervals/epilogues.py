"""Follow each product through its epilogue, for the declarations that let a kernel round to 16 bits within that."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from ..precision import Liberties
from .arithmetic import inverse
from .ends import Ends, sliced
from .parts import Parts, added, or_in_parts, scaled
from .products import NAMES, SIXTEEN_BITS, matrices, product
from .rounding import form_of, stored
from .tensor import Interval, Step, ends, interval, leaves, mapped, operands, rule

# By the op's name: the parts of its result, or None. Each takes the `Step`, the result, and the op's own arguments.
_FOLLOWERS: dict[str, Callable[..., Any]] = {}
_follows = partial(rule, table=_FOLLOWERS)
_CASTS = "_to_copy", "convert_element_type"
_SUMS = "add", "sub", "rsub"
_LOSSY = {"mul", "div", *_SUMS, "_scaled_mm", *_CASTS}  # the bound of any other product has its parts
_WIDE_MASK = -1e9  # an addend that is out of fp16's range, but above this, may yet be scaled down


def parts_of(x: Any) -> Parts | None:
    return Parts(*map(x.within, x.store.parts)) if isinstance(x, Interval) and x.store.parts else None


def keep(x: Interval, parts: Parts | None) -> None:
    """For a tensor that has just been made, or written to. With None, its elements are of no product."""
    store = x.store
    if parts is None and store.parts is None:
        return
    if store.parts is None:
        store.parts = tuple(torch.empty_like(store.whole.lo, dtype=torch.float64) for _ in Parts._fields)
        if x.numel() != store.whole.lo.numel():
            for own, part in zip(store.parts, Parts.of_whole(store.whole), strict=True):
                own.copy_(part)
    for own, part in zip(store.parts, parts or Parts.of_whole(ends(x)), strict=True):
        x.within(own).copy_(part)


def trace(step: Step, given: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    """Note the products on which a step's results depend."""
    sources = frozenset([object()] if step.name in NAMES else ()).union(*map(_sources, given))
    for x in results:
        if isinstance(x, Interval):
            x.store.sources |= sources


def _sources(x: Any) -> frozenset[object]:
    return x.store.sources if isinstance(x, Interval) else frozenset()


def follow(step: Step, result: Tensor, args: Any, kwargs: Any) -> Parts | None:
    if step.name not in _FOLLOWERS or (step.op.namespace != "aten" and step.name not in _CASTS):
        return None
    parts: Parts | None = _FOLLOWERS[step.name](step, result, *args, **kwargs)
    return parts


def cast_early(step: Step, args: Any) -> Any:
    """A step's arguments, as `bias_after_cast` lets a kernel round them, if it does. One number is an `alpha`."""
    if "bias_after_cast" not in step.precision or step.result not in SIXTEEN_BITS or not any(map(parts_of, args)):
        return None
    if step.op.namespace != "aten" or step.op._schema.is_mutable:
        return None
    if step.name in _SUMS and (all(map(parts_of, args)) or _comes_first(*args[:2])):
        early = args[:2]
    elif step.name in ("mul", "div") and any(not isinstance(x, Tensor) or x.numel() == 1 for x in args):
        early = [x for x, other in (args, args[::-1]) if parts_of(x) and _comes_first(other, x)]
    else:
        return None

    def rounded(x: Interval) -> Tensor:
        if not x.is_floating_point() or x.itemsize <= 2 or not any(x is y for y in early):
            return x
        return interval(sliced(lambda part: stored(part, step.result), ends(x)), x.dtype)

    return mapped(Interval, rounded, args)


def widened_by(parts: Parts, step: Step, x: Tensor) -> Tensor:
    """A step's result, with room for a kernel that takes that step before it adds the parts."""
    held_in = _held_in(step, x)
    if "split_k_16bit" not in step.precision or step.name not in _LOSSY or held_in not in SIXTEEN_BITS:
        return x
    if not x.is_floating_point() or (step.name in _CASTS and x.dtype not in SIXTEEN_BITS):
        return x
    found = or_in_parts(ends(x), parts, Liberties.of(step.precision, form_of(held_in)))
    like = ends(x).lo  # a reference's views rely on its strides
    found = found.map(lambda part: torch.empty_like(like, dtype=torch.float64).copy_(part))
    return interval(found, x.dtype)


def _held_in(step: Step, x: Tensor) -> torch.dtype:
    return x.dtype if x.dtype in SIXTEEN_BITS else step.result


def _plus(step: Step, result: Tensor, x: Parts, y: Parts, *, same_parts: bool = False) -> Parts:
    lowest = torch.finfo(_held_in(step, result)).min
    return added(x, y, lowest if result.dtype in SIXTEEN_BITS else min(lowest, _WIDE_MASK), same_parts=same_parts)


def _operand(result: Tensor, x: Any) -> Ends:
    return operands(result.dtype, result, x)[1]


def _term(result: Tensor, x: Any, factor: float = 1) -> Parts:
    return _times(parts_of(x) or Parts.of_whole(_operand(result, x)), result, factor)


def _times(x: Parts, result: Tensor, number: float) -> Parts:
    return x if number == 1 else scaled(x, _operand(result, number))


@_follows("mm", "bmm", "mv", "dot", "vdot", "_int_mm")
def _product(step: Step, result: Tensor, a: Tensor, b: Tensor, out_dtype: Any = None) -> Parts | None:
    if _held_in(step, result) not in SIXTEEN_BITS or not a.shape[-1]:
        return None
    if "split_k_16bit" not in step.precision:
        return Parts.of_whole(ends(result))
    x, y = matrices(a, b)
    unsplit = product(x, y, a.dtype, torch.float32, step.precision, torch.float32)
    parts = Parts.of_product(x, y, unsplit)
    return parts.map(lambda part: part.reshape(result.shape))


@_follows("addmm", "baddbmm")
def _addmm(
    step: Step,
    result: Tensor,
    c: Tensor,
    a: Tensor,
    b: Tensor,
    out_dtype: Any = None,
    beta: float = 1,
    alpha: float = 1,
) -> Parts | None:
    parts = _product(step, result, a, b)
    parts = parts and _times(parts, result, alpha)
    return _plus(step, result, parts, _term(result, c, beta)) if parts and beta else parts


@_follows("_scaled_mm")
def _scaled_mm(
    step: Step,
    result: Tensor,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    bias: Tensor | None = None,
    scale_result: None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Parts | None:
    step = step._replace(precision=(*step.precision, "fast_fp8")) if use_fast_accum else step
    parts = _product(step, result, a, b) if result.itemsize > 1 else None
    parts = parts and reduce(scaled, (ends(a_scale), ends(b_scale)), parts)
    return _plus(step, result, parts, Parts.of_whole(ends(bias))) if parts and bias is not None else parts


def _comes_first(other: Any, x: Tensor) -> bool:
    """Whether a kernel can know it before it has added up the parts of `x`."""
    return _sources(other).isdisjoint(_sources(x))


def _is_scale(other: Any, x: Tensor) -> bool:
    """A gate is none: it comes of a product too, and has a value for each column of each row."""
    is_gate = _sources(other) and other.shape == x.shape and x.ndim and x.shape[-1] > 1
    return _comes_first(other, x) and not is_gate


@_follows("mul")
def _mul(step: Step, result: Tensor, a: Any, b: Any) -> Parts | None:
    for x, other in sorted([(a, b), (b, a)], key=lambda pair: getattr(pair[0], "shape", None) != result.shape):
        if (parts := parts_of(x)) and _is_scale(other, x):
            return scaled(parts, _operand(result, other))
    return None


@_follows("div")
def _div(step: Step, result: Tensor, x: Any, other: Any, rounding_mode: str | None = None) -> Parts | None:
    if rounding_mode is None and (parts := parts_of(x)) and _is_scale(other, x):
        return scaled(parts, sliced(inverse, _operand(result, other)))
    return None


@_follows(*_SUMS)
def _add(step: Step, result: Tensor, a: Any, b: Any, alpha: float = 1) -> Parts | None:
    a, b = (b, a) if step.name == "rsub" else (a, b)
    split = [x for x in (a, b) if parts_of(x)]
    if not split or (len(split) == 1 and not _comes_first(a, b)):
        return None
    x, y = _term(result, a), _term(result, b, alpha)
    return _plus(step, result, x, y if step.name == "add" else y.negated(), same_parts=_sources(a) == _sources(b))


@_follows("neg")
def _neg(step: Step, result: Tensor, x: Tensor) -> Parts | None:
    return (parts := parts_of(x)) and parts.negated()


@_follows("clone", *_CASTS)
def _cast(step: Step, result: Tensor, x: Tensor, *_: Any, **__: Any) -> Parts | None:
    is_linear = result.itemsize > 1 and (result.is_floating_point() or not x.is_floating_point())
    return parts_of(x) if is_linear else None


@_follows("copy")
def _copy(step: Step, result: Tensor, x: Tensor, source: Tensor, non_blocking: bool = False) -> Parts | None:
    return _cast(step, result, source)


@_follows("view", "_unsafe_view")
def _reshaped(step: Step, result: Tensor, x: Tensor, *_: Any) -> Parts | None:
    """Where the ends had to be copied."""
    return (parts := parts_of(x)) and parts.map(lambda part: part.reshape(result.shape))


@_follows("index_put", "_index_put_impl")
def _index_put(
    step: Step, result: Tensor, x: Tensor, indices: Any, source: Tensor, adds: bool = False, *_: Any
) -> Parts | None:
    return None if adds else _move(step._replace(op=torch.ops.aten.index_put), result, x, indices, source)


@_follows("masked_fill")
def _masked_fill(step: Step, result: Tensor, x: Tensor, mask: Tensor, value: Any) -> Parts | None:
    filling = value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64, device=x.device)
    return _move(step._replace(op=torch.where), result, mask, filling, x) if filling.is_floating_point() else None


@_follows("flip", "roll", "repeat", "cat", "stack", "where", "index", "index_select", "gather", "index_copy")
def _move(step: Step, result: Tensor, *args: Any, **kwargs: Any) -> Parts | None:
    given = [x for x in leaves(args) if isinstance(x, Tensor)]
    values = {id(x): x for x in given if x.is_floating_point()}
    if not any(map(parts_of, values.values())) or any(isinstance(x, Interval) and id(x) not in values for x in given):
        return None
    each = {key: parts_of(x) or Parts.of_whole(ends(x)) for key, x in values.items()}

    def field(i: int) -> Any:
        return step.op(*mapped(Tensor, lambda x: each[id(x)][i] if id(x) in each else x, args), **kwargs)

    return Parts(*map(field, range(len(Parts._fields))))
