"""The moves that simplify a case. Each leads strictly downhill, so shrinking ends."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

from .case import Case
from .confining import confined
from .families import families_of
from .layout import PLAIN, Layout
from .ops import BLOCK_ROWS, Role
from .relatives import followed
from .resizing import mapped, resized, with_groups, with_problems
from .space import Space

# A move offers simpler cases, the boldest first.
Move = Callable[[Case], Iterator[Case]]


# A case of no more work than this is cheap to run and judge whole.
_LITTLE_WORK = 64


def moves(space: Space) -> list[Move]:
    """Every move for the op, those that gain most first. Some of what they offer lies outside the space."""
    own = _moves_of_one_call(space)
    last = [partial(_in_the_last_call, move=move) for move in own]
    return [_fewer_calls, *last, *(partial(_in_an_earlier_call, move=move) for move in own)]


def _fewer_calls(case: Case) -> Iterator[Case]:
    yield from [replace(case, before=())] if case.before else []
    # One of the earlier calls may be what fails.
    yield from (replace(earlier, precision=case.precision) for earlier in case.before[:-9:-1])
    yield from (replace(case, before=tuple(case.before[i] for i in kept)) for kept in _subsets(len(case.before)))


def _in_the_last_call(case: Case, move: Move) -> Iterator[Case]:
    """What the calls have in common is often what matters, so first the earlier ones follow the change."""
    for simpler in move(case):
        if case.before:
            yield followed(case, simpler)
        yield simpler


def _in_an_earlier_call(case: Case, move: Move) -> Iterator[Case]:
    for i, earlier in enumerate(case.before):
        yield from (replace(case, before=_with_item(case.before, i, simpler)) for simpler in move(earlier))


def _moves_of_one_call(space: Space) -> list[Move]:
    op = space.op
    # Values come first as well as last: in an output of few elements, whether a family shows a fault is luck.
    found: list[Move] = [_nearer, _less_work, partial(_all_plain, align=space.align)]
    found += [_fewer_problems] if op.listed else []  # each has layouts of its own
    found += [_plainer_call, partial(_plain_layouts, align=space.align), _plainer_values]
    found += [partial(_all_least, space=space)]
    dims = list(op.dims)
    if op.listed:
        found += [partial(_smaller_problems, dim=dim, multiple=space.multiple(dim)) for dim in "mnk"]
        dims = []
    elif op.ragged:
        found += [_fewer_groups, partial(_smaller_groups, multiple=space.multiple("group"), held=space.limited)]
        dims = [dim for dim in "mnk" if dim != op.cut or op.masked]
    elif op.indexed:
        found += [_fewer_blocks, _plainer_blocks]
        dims.remove("m")
    found += [partial(_smaller, dim=dim, multiple=space.multiple(dim)) for dim in dims]
    found += [partial(_smaller_together, space=space), partial(_smaller_shape, space=space)]
    return [*found, partial(_plainer_layouts, align=space.align), _plainer_values]


def lesser(size: int, multiple: int = 1) -> list[int]:
    """Sizes to try in place of one, ascending. One is simpler than zero, which is a special case.

    Faults are not monotonic in a size, so besides bisection these hold the tile edges, and sizes with the
    same tail.
    """
    units = size // multiple
    if units == 0:
        return [multiple]
    powers = [2**i for i in range(units.bit_length())]
    tried = {3, *powers, *(power + 1 for power in powers), *(units - power for power in powers)}
    tried |= {units % power for power in powers[3:]} | {power + units % power for power in powers[3:]}
    return [multiple * n for n in sorted(tried) if 0 < n < units]


def _subsets(count: int) -> Iterator[Sequence[int]]:
    """Which of so many parts to keep: one, a half, the first so many, or all but one."""
    if count > 1:
        yield from ([i] for i in range(min(count, 16)))
        yield from (range(count // 2), range(count // 2, count))
        yield from (range(kept) for kept in lesser(count) if count > 16)
        yield from ([i for i in range(count) if i != dropped] for dropped in range(min(count, 32)))


def _with_item(items: tuple[Any, ...], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])


def _nearer(case: Case) -> Iterator[Case]:
    """Every far stride made near at once. While there is one, each trial that fails costs a process."""
    for pad in (0, 16) if any(layout.far for _, layout in case.layouts) else ():
        near = ((name, replace(x, far=0, pad=x.pad or pad) if x.far else x) for name, x in case.layouts)
        yield replace(case, layouts=tuple(near))


def _less_work(case: Case) -> Iterator[Case]:
    """Every long size cut at once, with its tail kept. All later trials then cost little."""
    for most in (64, 128, 256, 1024):
        cut = case
        for dim in "mnk":
            cut = mapped(cut, dim, partial(_at_most, most=max(most, BLOCK_ROWS * (dim == "m" and case.spec.indexed))))
        if 2 * cut.work <= case.work > _LITTLE_WORK // 4:
            yield cut


def _all_plain(case: Case, align: int) -> Iterator[Case]:
    """What mostly makes no difference, dropped at once: a trial may cost a compilation, or a process."""
    call = replace(case, calls="once", aliased=False, fence="", config=case.config and 0)
    bare = call if align else replace(call, layouts=())
    ones = replace(bare, values="ones", seed=0)
    yield from (x for x in (replace(ones, **_plain_scalars(case)), ones, bare, call) if x != case)


def _plain_scalars(case: Case) -> dict[str, Any]:
    plain: dict[str, Any] = {"alpha": 1.0, "b_dtype": None, "out_dtype": "bf16", "block_size": (128, 128)}
    # With beta = 0, c holds NaN. A kernel that reads it would show that fault in place of the one being shrunk.
    return plain | ({"beta": 1.0} if "beta" in case.spec.fields else {})


def _all_least(case: Case, space: Space) -> Iterator[Case]:
    """Many a fault shows at any size. What is cut into groups or blocks is left to their own moves."""
    least = {dim: space.multiple(dim) for dim in "mnk" if dim != ("m" if case.spec.indexed else case.spec.cut)}
    if all(min(case.extents(dim), default=0) >= size for dim, size in least.items()):
        yield resized(case, least)


def _at_most(size: int, most: int) -> int:
    return min(size, most + size % 64)


def _plainer_call(case: Case) -> Iterator[Case]:
    """How often a call is made is not varied here: one trial cannot tell whether a rare fault needs its repeats."""
    plain: dict[str, Any] = {"calls": "once", "aliased": False, "fence": ""} | _plain_scalars(case)
    plain |= {"rank": 2} if case.batch == 1 else {}
    plain |= {"config": 0} if case.config else {}
    plain |= {"sampled": False} if case.work <= _LITTLE_WORK else {}
    yield from (replace(case, **{name: value}) for name, value in plain.items() if getattr(case, name) != value)
    for index, side in enumerate(case.block_size):
        if side != 128:
            yield replace(case, block_size=_with_item(case.block_size, index, 128))


def _smaller(case: Case, dim: str, multiple: int) -> Iterator[Case]:
    for size in lesser(case.sizes()[dim], multiple):
        yield resized(case, {dim: size})


def _smaller_together(case: Case, space: Space) -> Iterator[Case]:
    """Sizes that are equal may have to be."""
    sizes = {dim: set(case.extents(dim)) for dim in "mnk"}
    for dims in ("mnk", *combinations("mnk", 2)):
        if len(shared := set().union(*(sizes[dim] for dim in dims))) == 1:
            for size in lesser(max(shared), math.lcm(*map(space.multiple, dims))):
                yield resized(case, dict.fromkeys(dims, size))


def _smaller_shape(case: Case, space: Space) -> Iterator[Case]:
    others = (confined(case, space, shape) for shape in space.shapes)
    yield from sorted((other for other in others if other.elements < case.elements), key=lambda other: other.elements)


def _fewer_problems(case: Case) -> Iterator[Case]:
    yield from (with_problems(case, kept) for kept in _subsets(len(case.problems)))


def _smaller_problems(case: Case, dim: str, multiple: int) -> Iterator[Case]:
    axis = "mnk".index(dim)
    if len(case.problems) > 2 and max(case.extents(dim)) > multiple:
        yield resized(case, {dim: multiple})
    for i, problem in enumerate(case.problems):
        for size in lesser(problem[axis], multiple):
            yield replace(case, problems=_with_item(case.problems, i, _with_item(problem, axis, size)))


def _fewer_groups(case: Case) -> Iterator[Case]:
    groups = case.groups
    yield from (with_groups(case, tuple(groups[i] for i in kept)) for kept in _subsets(len(groups)))
    for i in range(0 if case.spec.masked else min(len(groups) - 1, 32)):
        yield with_groups(case, (*groups[:i], groups[i] + groups[i + 1], *groups[i + 2 :]))


def _smaller_groups(case: Case, multiple: int, held: bool) -> Iterator[Case]:
    """`held` says that the domain may hold the whole size still."""
    for unused in (0, *lesser(case.unused, multiple)) if case.unused else ():
        size: dict[str, Any] = {case.spec.cut: case.used + unused}
        yield replace(case, **size)
    if len(case.groups) > 2 and set(case.groups) != {multiple}:
        yield with_groups(case, (multiple,) * len(case.groups))
        yield with_groups(case, tuple(min(rows, multiple) for rows in case.groups))
    for i, rows in enumerate(case.groups):
        for groups in (_with_item(case.groups, i, fewer) for fewer in lesser(rows, multiple)):
            yield with_groups(case, groups)
            yield from [replace(case, groups=groups)] if held and sum(groups) <= case.used + case.unused else []


def _fewer_blocks(case: Case) -> Iterator[Case]:
    yield from (replace(case, blocks=tuple(case.blocks[i] for i in kept)) for kept in _subsets(len(case.blocks)))


def _plainer_blocks(case: Case) -> Iterator[Case]:
    for i, (group, live) in enumerate(case.blocks):
        simpler = [(lower, live) for lower in range(min(group, 4))]
        simpler += [(group, rows) for rows in lesser(live) if group < case.g]
        yield from (replace(case, blocks=_with_item(case.blocks, i, block)) for block in simpler)


def _plain_layouts(case: Case, align: int) -> Iterator[Case]:
    """An alignment that the domain asks for stays: without it, no smaller size would lie inside."""
    if len(case.layouts) > 4:
        yield replace(case, layouts=())
    for operand in case.operands:
        layout = case.layout(operand.name)
        plain = Layout(align=min(align, layout.align)) if operand.role is Role.FACTOR else PLAIN
        if layout != plain:
            yield case.with_layout(operand.name, plain)


def _plainer_layouts(case: Case, align: int) -> Iterator[Case]:
    for operand in case.operands:
        layout = case.layout(operand.name)
        kept = {"align"} if align and operand.role is Role.FACTOR else set()
        changes = [(field, getattr(PLAIN, field)) for field in layout.departures() if field not in kept]
        changes += [("far", far) for far in range(31, layout.far)]
        # A fault that needs any padding at all should not be put down to this much.
        for less in (replace(layout, far=0), layout if kept else replace(layout, align=0)):
            for pad, gap in ((1, 0), (16, 0), (0, 1)) if less != layout else ():
                yield case.with_layout(operand.name, replace(less, pad=less.pad or pad, gap=less.gap or gap))
        for field in ("pad", "gap", "skip", "offset", "step"):
            if (now := getattr(layout, field)) > getattr(PLAIN, field):
                changes += [(field, value) for value in lesser(now)]
        yield from (case.with_layout(operand.name, replace(layout, **{field: value})) for field, value in changes)


def _plainer_values(case: Case) -> Iterator[Case]:
    names = families_of(case.spec)
    for family in names[: min(names.index(case.values), names.index("normal") + 1)]:
        for seed in dict.fromkeys((0, case.seed) if family != "ones" else (0,)):
            yield replace(case, values=family, seed=seed)
    yield from (replace(case, seed=seed) for seed in range(min(case.seed, 4)))
