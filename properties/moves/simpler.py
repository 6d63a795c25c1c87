"""The moves that simplify a case. Each leads strictly downhill, so shrinking ends."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations
from typing import Any

from ..case import Case
from ..layout import PLAIN, Layout
from ..ops import Role
from ..space import Space
from ..values.families import families_of
from .confining import confined
from .relatives import followed
from .resizing import mapped, resized
from .sequences import lesser, subsets, with_item
from .sizing import plainest, sized

# A move offers simpler cases, the boldest first.
Move = Callable[[Case], Iterator[Case]]

# A case of no more work than this is cheap to run and judge whole.
_LITTLE_WORK = 64
_FEW = 8


def moves(space: Space) -> list[Move]:
    """Every move for the op, those that gain most first. Some of what they offer lies outside the space."""
    own = _moves_of_one_call(space)
    last = [partial(_in_the_last_call, move=move) for move in own]
    return [_fewer_calls, *last, *(partial(_in_an_earlier_call, move=move) for move in own)]


def _fewer_calls(case: Case) -> Iterator[Case]:
    yield from [case.changed(before=())] if case.before else []
    # One of the earlier calls may be what fails.
    yield from (earlier.changed(precision=case.precision) for earlier in case.before[:-9:-1])
    yield from (case.changed(before=kept) for kept in subsets(case.before))


def _in_the_last_call(case: Case, move: Move) -> Iterator[Case]:
    """What the calls have in common is often what matters, so first the earlier ones follow the change."""
    for simpler in move(case):
        if case.before:
            yield followed(case, simpler)
        yield simpler


def _in_an_earlier_call(case: Case, move: Move) -> Iterator[Case]:
    for i, earlier in enumerate(case.before):
        yield from (case.changed(before=with_item(case.before, i, simpler)) for simpler in move(earlier))


def _moves_of_one_call(space: Space) -> list[Move]:
    grouping = space.op.grouping
    own, dims = grouping.moves(space)
    # Values come first as well as last: in an output of few elements, whether a family shows a fault is luck.
    found: list[Move] = [_nearer, partial(_only_far, space=space), partial(_one_cause, space=space)]
    found += [_less_work, partial(_all_plain, align=space.align), *grouping.first_moves()]
    found += [_plainer_call, partial(_plain_layouts, align=space.align), _plainer_values]
    found += [partial(_all_least, space=space), *own]
    found += [partial(_smaller, dim=dim, multiple=space.multiple(dim)) for dim in dims]
    found += [partial(_smaller_together, space=space), partial(_smaller_shape, space=space)]
    found += [partial(_plainer_layouts, align=space.align), _plainer_values]
    return [*found, partial(_least_with_other_luck, space=space, dims=dims)]


def _nearer(case: Case) -> Iterator[Case]:
    """Every far stride made near at once. While there is one, each trial that fails costs a process."""
    for pad in (0, 16) if any(layout.far for _, layout in case.layouts) else ():
        near = ((name, x.changed(far=0, pad=x.pad or pad) if x.far else x) for name, x in case.layouts)
        yield case.changed(layouts=tuple(near))


def _only_far(case: Case, space: Space) -> Iterator[Case]:
    """With one far stride, a few steps of it, and all else as plain as can be."""
    for operand in (x for x in case.operands if case.layout(x.name).far):
        own = case.layout(operand.name)
        layout = Layout(far=31, transposed=own.transposed, align=min(space.align, own.align))
        bare = next(_all_plain(case, space.align), case).with_layout(operand.name, layout)
        dim = operand.dims[layout.order(len(operand.dims))[0]]
        for least in (x for x in _all_least(bare, space) if dim in case.spec.grouping.free_dims):
            for size in (steps * space.multiple(dim) for steps in (2, 3)):
                if (simpler := resized(least, {dim: size})).elements < case.elements:
                    yield simpler


def _one_cause(case: Case, space: Space) -> Iterator[Case]:
    """Tiny and plain, but for one operand's layout. Most faults need no more, and each step may compile or crash."""
    if case.before or case.empty or case.vast:
        return
    plain = next(_all_plain(case, space.align), case)
    odd = [x.name for x in case.operands if case.layout(x.name) != space.plainest(case, x).layout(x.name)]
    for name, units in (("", 1), *((name, 2) for name in odd)):  # a stride counts from the second element
        few = {dim: min(max(case.extents(dim), default=0), units * space.multiple(dim)) for dim in space.op.dims}
        with suppress(ValueError):  # the op has no such case
            tiny = plainest(sized(plain, few, space), space)
            if _FEW * tiny.elements < case.elements and (not name or name in {x.name for x in tiny.operands}):
                tiny = tiny.with_layout(name, case.layout(name)) if name else tiny
                yield from (tiny, tiny.changed(values=space.family("signs")))


def _less_work(case: Case) -> Iterator[Case]:
    """Every long size cut at once, with its tail kept. All later trials then cost little."""
    for most in (64, 128, 256, 1024):
        cut = case
        for dim in case.spec.sides:
            least = case.spec.grouping.rows(most, blocks=1) if dim == "m" else most
            cut = mapped(cut, dim, partial(_at_most, most=max(most, least)))
        if 2 * cut.work <= case.work > _LITTLE_WORK // 4:
            yield cut


def _all_plain(case: Case, align: int) -> Iterator[Case]:
    """What mostly makes no difference, dropped at once: a trial may cost a compilation, or a process."""
    call = case.changed(calls="once", aliased=False, fence="", config=case.config and 0, positive_poison=False)
    bare = call if align else call.changed(layouts=())
    ones = bare.changed(values="ones", seed=0)
    yield from (x for x in (ones.changed(**_plain_scalars(case)), ones, bare, call) if x != case)


def _plain_scalars(case: Case) -> dict[str, Any]:
    plain: dict[str, Any] = {"alpha": 1.0, "b_dtype": None, "out_dtype": "bf16", "block_size": (128, 128)}
    plain |= {"group_size": 128, "scaling": 1.0}
    # With beta = 0, c holds NaN. A kernel that reads it would show that fault in place of the one being shrunk.
    return plain | ({"beta": 1.0} if "beta" in case.spec.fields else {})


def _all_least(case: Case, space: Space) -> Iterator[Case]:
    """Many a fault shows at any size. What is cut into groups or blocks is left to their own moves."""
    grouping = case.spec.grouping
    least = {dim: space.multiple(dim) for dim in grouping.free_dims if dim != grouping.group_dim}
    if all(min(case.extents(dim), default=0) >= size for dim, size in least.items()):
        yield resized(case, least)


def _at_most(size: int, most: int) -> int:
    return min(size, most + size % 64)


def _plainer_call(case: Case) -> Iterator[Case]:
    """How often a call is made is not varied here: one trial cannot tell whether a rare fault needs its repeats."""
    plain: dict[str, Any] = {"calls": "once", "aliased": False, "fence": "", "frozen": (), "positive_poison": False}
    plain |= _plain_scalars(case)
    plain |= {name: values[0] for name, values in case.spec.grouping.free_options(case).items()}
    plain |= {"config": 0} if case.config else {}
    plain |= {"sampled": False} if case.work <= _LITTLE_WORK else {}
    yield from (case.changed(**{name: value}) for name, value in plain.items() if getattr(case, name) != value)
    for name in case.frozen if case.frozen[1:] else ():
        yield case.changed(frozen=tuple(x for x in case.frozen if x != name))
    for index, side in enumerate(case.block_size):
        if side != 128:
            yield case.changed(block_size=with_item(case.block_size, index, 128))


def _smaller(case: Case, dim: str, multiple: int) -> Iterator[Case]:
    for size in lesser(case.sizes()[dim], multiple):
        yield resized(case, {dim: size})


def _least_with_other_luck(case: Case, space: Space, dims: Sequence[str]) -> Iterator[Case]:
    """A few signs may give the right answer by chance, and a size would then seem to matter."""
    for dim in dims if case.values == "signs" else ():
        if space.multiple(dim) < case.sizes()[dim] <= _FEW * space.multiple(dim):
            least = resized(case, {dim: space.multiple(dim)})
            yield from (least.changed(seed=seed) for seed in range(4) if least.elements < case.elements)


def _smaller_together(case: Case, space: Space) -> Iterator[Case]:
    """Sizes that are equal may have to be."""
    sizes = {dim: set(case.extents(dim)) for dim in space.op.sides}
    for dims in (space.op.sides, *combinations(space.op.sides, 2)):
        if len(shared := set().union(*(sizes[dim] for dim in dims))) == 1:
            for size in lesser(max(shared), math.lcm(*map(space.multiple, dims))):
                yield resized(case, dict.fromkeys(dims, size))


def _smaller_shape(case: Case, space: Space) -> Iterator[Case]:
    others = (confined(case, space, shape) for shape in space.shapes)
    yield from sorted((other for other in others if other.elements < case.elements), key=lambda other: other.elements)


def _plain_layouts(case: Case, align: int) -> Iterator[Case]:
    """An alignment that the domain asks for stays: without it, no smaller size would lie inside."""
    if len(case.layouts) > 4:
        yield case.changed(layouts=())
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
        for less in (layout.changed(far=0), layout if kept else layout.changed(align=0)):
            for pad, gap in ((1, 0), (16, 0), (0, 1)) if less != layout else ():
                yield case.with_layout(operand.name, less.changed(pad=less.pad or pad, gap=less.gap or gap))
        for field in ("pad", "gap", "skip", "offset", "step"):
            if (now := getattr(layout, field)) > getattr(PLAIN, field):
                changes += [(field, value) for value in lesser(now)]
        yield from (case.with_layout(operand.name, layout.changed(**{field: value})) for field, value in changes)


def _plainer_values(case: Case) -> Iterator[Case]:
    names = families_of(case.spec)
    for family in names[: min(names.index(case.values), names.index("normal") + 1)]:
        for seed in dict.fromkeys((0, case.seed) if family != "ones" else (0,)):
            yield case.changed(values=family, seed=seed)
    yield from (case.changed(seed=seed) for seed in range(min(case.seed, 4)))
