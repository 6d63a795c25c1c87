"""Bring a case's sizes inside the ranges and the listed shapes of a space."""

import math
from collections.abc import Mapping
from functools import partial

from ..case import Case
from ..layout import round_up
from ..limits import MAX_ELEMENTS
from ..space import Space
from .resizing import mapped, resized


def confined(case: Case, space: Space, shape: Mapping[str, int] | None = None) -> Case:
    """A size outside its range goes to the nearer end, and the shape is the nearest that is listed.

    A draw gives a `shape`, if only an empty one. Its sizes wrap around instead, and so stay varied.
    A few cases cannot be brought inside, as when their groups are too many for their rows.
    """
    if not space.limited:
        return case
    op, wraps = space.op, shape is not None
    if shape is None:
        shape = min(space.shapes, key=partial(_distance, case), default={})
    layouts = {operand.argument: case.layout(operand.name) for operand in case.operands}
    for dim in op.dims:
        step = space.step(dim, case, layouts) if layouts else space.multiple(dim)
        inside = partial(_inside, limits=space.limits(dim), step=step, wraps=wraps)
        if dim not in case.sizes() and dim not in shape:  # each output has its own
            case = mapped(case, dim, inside)
        elif case.extents(dim) and {size := shape.get(dim, inside(case.extents(dim)[0]))} != set(case.extents(dim)):
            case = resized(case, {dim: size}, space.multiple("group"))
    if not all(space.allows("group", size) for size in case.extents("group")):
        inside = partial(_inside, limits=space.limits("group"), step=space.multiple("group"), wraps=wraps)
        case = op.grouping.with_groups_inside(case, space, inside)
    return case.changed(sampled=True) if case.elements > MAX_ELEMENTS else case


def _distance(case: Case, shape: Mapping[str, int]) -> float:
    return sum(abs(math.log((max(case.extents(dim), default=0) + 1) / (size + 1))) for dim, size in shape.items())


def _inside(size: int, limits: tuple[int, int], step: int, wraps: bool) -> int:
    low, high = round_up(limits[0], step), limits[1] // step * step
    if limits[0] <= size <= limits[1] or low > high:
        return size
    if not wraps:
        return min(max(size, low), high)
    # Small sizes, which are drawn most, land at the low end; those just too large, at the high end.
    beyond = (max(size - step, 0) if size < low else max(size - high - step, 0)) // step * step % (high - low + step)
    return low + beyond if size < low else high - beyond
