"""Give a case other sizes, inside a space."""

import math
from collections.abc import Collection, Mapping
from functools import partial, reduce

from ..case import Case
from ..layout import round_up
from ..space import Space
from .confining import confined
from .resizing import mapped, resized

# Triton compiles anew when an integer argument becomes 1, or starts or stops being a multiple of 16.
_SPECIALISATION = 16


def sized(case: Case, sizes: Mapping[str, int], space: Space) -> Case:
    """With sizes rounded up to what the space and its layouts allow, and rows in the last group."""
    op, sizes = space.op, space.op.grouping.own_sizes(sizes)
    layouts = {operand.argument: case.layout(operand.name) for operand in case.operands}
    steps = {dim: space.step(dim, case, layouts) if layouts else 1 for dim in sizes if dim in op.dims}
    wanted = {dim: round_up(sizes[dim], steps[dim]) for dim in steps}
    if op.most_rows and "m" in wanted:
        wanted["m"] = min(wanted["m"], op.most_rows // steps["m"] * steps["m"])
    return op.grouping.sized(case, wanted, lambda x, own: confined(resized(x, own, space.multiple("group")), space))


def in_the_image_of(lead: Case, donor: Case, space: Space, held: Collection[str]) -> Case:
    """The donor's sizes and values, with all else of the lead's, and the remainders of its sizes.

    So the two share a compilation. The sizes in `held` stay the lead's altogether. The lead must not be empty.
    """
    op, grouping = space.op, space.op.grouping
    own = grouping.with_sizes_of(lead, donor)
    case = lead.changed(**own, values=donor.values, seed=donor.seed, calls=donor.calls)
    layouts = {operand.argument: lead.layout(operand.name) for operand in reversed(lead.operands)}
    for dim in op.dims:
        size = lead.extents(dim)[0]
        if dim in held or size == 1:
            case = resized(case, {dim: size}, space.multiple("group"))
        elif dim in op.sides and not (dim == "m" and op.most_rows):
            congruent = partial(_congruent, to=size, period=math.lcm(_SPECIALISATION, space.step(dim, lead, layouts)))
            if grouping.extent_of(dim) == "group" and (groups := case.extents("group")):
                (whole,) = case.extents(dim)
                groups[groups.index(max(groups))] += congruent(whole) - whole
                case = grouping.with_groups(case, groups)
            else:
                case = mapped(case, dim, congruent)
    return confined(case, space)


def _congruent(size: int, to: int, period: int) -> int:
    """The next size up with the same remainder, other than 1."""
    size += (to - size) % period
    return size + period * (size == 1)


def with_live_rows(case: Case) -> Case:
    """Where a mask or an index says which rows count, the last group or block is full."""
    return case.spec.grouping.with_live_rows(case)


def plain_unit(space: Space, dtype: str) -> Case:
    """With each size as near 1 as may be, and each parameter at its plain value."""
    scalars = {name: space.choices(name, dtype)[0] for name in space.op.scalars}
    return sized(space.smallest(dtype, **scalars), dict.fromkeys(space.op.dims, 1), space)


def with_a_product(case: Case, space: Space) -> Case:
    """With alpha = 0 the product does not count, so a case that is made for its sizes would show nothing."""
    return case if case.alpha else case.changed(alpha=next(filter(None, space.choices("alpha", case.dtype)), 0.0))


def plainest(case: Case, space: Space) -> Case:
    return reduce(space.plainest, case.operands, case)


def as_in_a_model(case: Case, space: Space) -> Case:
    """With plain operands, and weights that lie along K, as fast paths want them."""
    case = plainest(case, space)
    for operand in case.operands:
        if operand.dims[-2:] == ("k", "n") and "transposed" in space.layouts(operand):
            case = case.with_order(operand.name, transposed=True)
    return case
