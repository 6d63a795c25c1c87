"""The names that a condition may use, and what each is in a case."""

import math
import operator
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import Any

from .case import Case
from .domain import LAYOUTS, USES
from .layout import Placement
from .ops import OPS, Op, Operand
from .space import uses

# Each value that a name has in a case: a size has one for each problem or group, and an operand for each problem.
Reader = Callable[[Case], list[Any]]

_VECTOR = 16  # bytes
_OF_A_CASE: dict[str, Callable[[Case], Any]] = {
    "always": lambda case: True,
    "dtype": lambda case: case.dtype,
    "b_dtype": lambda case: case.b_dtype or case.dtype,
    "out_dtype": lambda case: case.out_format.name,
    "values": lambda case: case.values,
    "config": lambda case: -1 if case.config is None else case.config,
    "autotunes": lambda case: case.config is None,
    "unused": lambda case: case.unused,
    "later_group": lambda case: any(case.spec.grouping.extents(case, "group")[1:]),
    "fenced": lambda case: bool(case.fence),
    "frozen": lambda case: bool(case.frozen),
    "positive_poison": lambda case: case.positive_poison,
    "earlier_calls": lambda case: bool(case.before),
    "repeated": lambda case: case.count > 1 and not case.way.on_gpu,
    **{name: fact.holds for op in OPS.values() for name, fact in op.grouping.facts.items()},  # false of other ops
}


def _is_dense(place: Placement) -> bool:
    """As torch's `is_contiguous`."""
    expected = 1
    for size, stride in zip(place.shape[::-1], place.stride[::-1], strict=True):
        if size > 1 and stride != expected:
            return 0 in place.shape
        expected *= size
    return True


def _is_aligned(place: Placement) -> bool:
    """As TMA needs it: one of the last two strides is 1, and the address and all others are whole vectors."""
    strides = list(place.stride)
    if 1 not in strides[-2:]:
        return False
    strides.pop(-1 if strides[-1] == 1 else -2)
    return all(n * place.itemsize % _VECTOR == 0 for n in (place.offset, *strides))


def _has_gaps(place: Placement) -> bool:
    """Between its rows, columns or matrices, as where a leading dimension is more than the size."""
    steps = sorted((stride, size) for stride, size in zip(place.stride, place.shape, strict=True) if stride)
    return any(outer > stride * size for (stride, size), (outer, _) in pairwise(steps))


_OF_A_PLACE: dict[str, Callable[[Placement], Any]] = {
    "dense": _is_dense,
    "aligned": _is_aligned,
    "gaps": _has_gaps,
    "column_major": lambda place: 0 < place.stride[-2:][0] < place.stride[-1],
    "matrices": lambda place: math.prod(place.shape[:-2]),
    "rows": lambda place: place.shape[-2:][0],
    "columns": lambda place: place.shape[-1],
    "matrix_stride": lambda place: place.stride[-3] if place.stride[2:] else None,
    "row_stride": lambda place: place.stride[-2:][0],
    "column_stride": lambda place: place.stride[-1],
    "past_int32": lambda place: place.span > 2**31,
}
OF_AN_OPERAND = (*LAYOUTS, *_OF_A_PLACE)


@cache
def readers(op: Op) -> dict[str, Reader]:
    def reader(fact: Callable[..., Any], *more: Any) -> Reader:
        return lambda case: [fact(case, *more)]

    found: dict[str, Reader] = {dim: operator.methodcaller("extents", dim) for dim in op.extents}
    numbers = ("alpha", "beta", "block_size", "group_size", "scaling", *op.grouping.options)
    found |= {name: reader(getattr, name) for name in numbers if name in op.fields}
    if "block_size" in op.fields:
        found |= {name: reader(lambda x, at: x.block_size[at], at) for at, name in enumerate(("block_n", "block_k"))}
    found |= {name: reader(fact) for name, fact in _OF_A_CASE.items()}
    found |= {name: reader(fact.holds) for name, fact in op.grouping.facts.items()}
    if op.grouping.group_dim:
        found |= {"group_start": op.grouping.group_starts, "after_empty": _after_empty}
    found |= {name: reader(lambda case, use: use in uses(case), name) for name in USES}
    found |= {f"{x}.frozen": reader(lambda case, x: x in case.frozen, x) for x in op.arguments if op.backward}
    found["out.past_int32"] = reader(lambda case: any(math.prod(x) > 2**31 for x in _in_use(case).out_shapes))
    return found | {f"{x.argument}.{name}": partial(_of_each, x, name) for x in op.operands for name in OF_AN_OPERAND}


def _after_empty(case: Case) -> list[bool]:
    """For each group, whether it is the first to have any size after an empty one."""
    return [bool(size and not before) for before, size in pairwise([1, *case.extents("group")])]


def _in_use(case: Case) -> Case:
    """Without what no group covers, if that may be all that lies past 2³¹ elements."""
    return case.with_unused(0) if case.reach > 2**31 and case.unused else case


def _of_each(like: Operand, name: str, case: Case) -> list[Any]:
    case = _in_use(case) if name == "past_int32" else case
    own = ((x, place) for x, place in zip(case.operands, case.placements, strict=True) if x.argument == like.argument)
    if name in _OF_A_PLACE:
        return [value for _, place in own if (value := _OF_A_PLACE[name](place)) is not None]
    return [name in (case.layout_kinds(x) or ("contiguous",)) for x, _ in own]


def each_of(case: Case, names: list[str]) -> list[dict[str, Any]]:
    """What the names are for each group or problem. A name that it has none of is missing."""
    columns = {name: values for name in names if (values := readers(case.spec)[name](case))}
    count = max(map(len, columns.values()), default=1)
    return [{name: values[at % len(values)] for name, values in columns.items()} for at in range(count)]
