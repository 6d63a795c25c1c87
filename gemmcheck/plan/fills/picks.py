"""A pick: a batched case in a few numbers, cheap to plan and to send. The process that runs it makes the case."""

import math
from collections.abc import Mapping
from random import Random
from typing import Any, NamedTuple

from ...properties.case import Case
from ...properties.layout import Layout, round_up
from ...properties.moves.confining import confined
from ...properties.moves.resizing import resized
from ...properties.ops import Op
from ...properties.space import Space


class Pick(NamedTuple):
    """How a case differs from its lead."""

    sizes: tuple[tuple[str, int], ...]
    values: str
    edge: str = "plain"  # of its groups
    layouts: tuple[tuple[str, Layout], ...] = ()  # by argument
    scalars: tuple[tuple[str, Any], ...] = ()


def picked_dims(op: Op) -> list[str]:
    """The sizes that a pick can set."""
    return [dim for dim in op.dims if dim in op.grouping.free_dims or dim not in op.sides]


class Elements:
    """About how many a case of some sizes has, in its factors and its output."""

    def __init__(self, op: Op) -> None:
        shapes = op.grouping.shapes(op)
        listed = "g" in op.dims and not any("g" in dims for dims in shapes)
        self._shapes = [(*dims, *["g"] * listed) for dims in shapes]

    def __call__(self, sizes: Mapping[str, int]) -> int:
        return sum([math.prod([sizes[dim] for dim in dims]) for dims in self._shapes])

    def most(self, dim: str, sizes: Mapping[str, int], elements: int) -> int:
        """How large one size may be beside the others."""
        each = 0
        for dims in self._shapes:
            product = 1
            for other in dims:
                product *= 1 if other == dim else sizes[other]
            each, elements = (each + product, elements) if dim in dims else (each, elements - product)
        return elements // max(each, 1)


def case_of(pick: Pick, lead: Case, space: Space, random: Random) -> Case:
    """It may lie outside the space. Raises ValueError if the op has no such case."""
    case = lead.changed(**dict(pick.scalars), values=pick.values)
    if own := dict(pick.layouts):
        case = case.changed(layouts=[(x.name, own[x.argument]) for x in case.operands])
    layouts = {x.argument: case.layout(x.name) for x in case.operands} if space.align else {}
    sizes = {dim: round_up(size, space.step(dim, case, layouts)) for dim, size in pick.sizes}
    case = space.op.grouping.dealt_out(resized(case, sizes, space.multiple("group")))
    return confined(space.op.grouping.with_edge(case, pick.edge, space.multiple("group"), random), space)
