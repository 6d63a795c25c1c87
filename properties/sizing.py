"""Give a case other sizes, inside a space."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from .case import Case, smallest_case
from .confining import confined
from .layout import round_up
from .resizing import resized, with_groups
from .space import Space


def sized(case: Case, sizes: Mapping[str, int], space: Space) -> Case:
    """With sizes rounded up to what the space and its layouts allow, and rows in the last group."""
    op = space.op
    layouts = {operand.argument: case.layout(operand.name) for operand in case.operands}
    steps = {dim: space.step(dim, case, layouts) if layouts else 1 for dim in op.dims}
    wanted = {dim: round_up(size, steps[dim]) for dim, size in sizes.items() if dim in steps}
    if op.most_rows and "m" in wanted:
        wanted["m"] = min(wanted["m"], op.most_rows // steps["m"] * steps["m"])
    if op.masked:
        case = replace(case, groups=(*case.groups[:-1], case.m))
    elif op.ragged:
        wanted.setdefault(op.cut, case.sizes()[op.cut])
        case = with_groups(case, (*case.groups[:-1], max(case.groups, default=0)))
    case = confined(resized(case, wanted, space.multiple("group")), space)
    if case.blocks and case.g:
        case = replace(case, blocks=(*case.blocks[:-1], (case.g - 1, max(live for _, live in case.blocks) or 1)))
    return case


def plain_unit(space: Space, dtype: str) -> Case:
    """With each size as near 1 as may be, and each parameter at its plain value."""
    scalars = {name: space.choices(name, dtype)[0] for name in space.op.scalars}
    return sized(smallest_case(space.op, dtype, **scalars), dict.fromkeys(space.op.dims, 1), space)


def with_a_product(case: Case, space: Space) -> Case:
    """With alpha = 0 the product does not count, so a case that is made for its sizes would show nothing."""
    return case if case.alpha else replace(case, alpha=next(filter(None, space.choices("alpha", case.dtype)), 0.0))


def plainest(case: Case, space: Space) -> Case:
    return reduce(space.plainest, case.operands, case)


def as_in_a_model(case: Case, space: Space) -> Case:
    """With plain operands, and weights that lie along K, as fast paths want them."""
    case = plainest(case, space)
    for operand in case.operands:
        if operand.dims[-2:] == ("k", "n") and "transposed" in space.layouts(operand):
            case = case.with_order(operand.name, transposed=True)
    return case
