"""Cases that differ from a failing one, to test a condition with."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from ...properties.case import Case
from ...properties.layout import round_up
from ...properties.moves.confining import confined
from ...properties.moves.resizing import mapped, regroupings, resized
from ...properties.moves.sizing import as_in_a_model, plain_unit, plainest, sized, with_live_rows
from ...properties.space import Space
from .candidates import choices_of
from .sizes import FLATTENED

Change = Callable[[Case], Case]

_MOST_CONFIGS, _MOST_SHAPES = 64, 12
_ROUND = 128
_TILES = (128, 16, 64, 32, 256, 8, 4, 2)
_LAYOUTS: tuple[dict[str, Any], ...] = (
    {"transposed": True},
    {"pad": 16},
    {"step": 2},
    {"offset": 1},
    {"broadcast": (0,)},
    {"broadcast": (1,)},
    {"broadcast": (2,)},
    {"pad": 1},
    {"step": 3},
    {"step": 16},
    {"offset": 16},
    {"gap": 1},
    {"interleaved": True},
    {},
)
_DEPEND_ON_SIZES = {"dense", "aligned", "matrix_stride", "row_stride", "column_stride"}


def words_in(formula: str) -> set[str]:
    return {*re.findall(r"[a-z_]\w*", formula)}


class Variations:
    """A part of a case is a size, an operand's layout, a choice, its shape from a list, its groups, or its equal sizes.

    `donors` are drawn cases, which lend their layouts and groups.
    """

    def __init__(self, space: Space, donors: Sequence[Case], configs: int, random: Random) -> None:
        self._space, self._op, self._random = space, space.op, random
        self._donors, self._configs = donors, min(configs, _MOST_CONFIGS)
        self.sizes = [dim for dim in self._op.extents if not any(dim in shape for shape in space.shapes)]
        self.operands = [operand.argument for operand in self._op.operands]
        self.choices = [name for name in choices_of(space) if len(self.options(name, space.dtypes[0])) > 1]
        structure = ["shape"] * (len(space.shapes) > 1) + ["groups"] * self._op.has_groups
        self.parts = [
            *self.sizes,
            *self.operands,
            *self.choices,
            *structure,
            *["equal sizes"] * (len(self._op.sides) > 1),
        ]

    def options(self, field: str, dtype: str) -> list[Any]:
        if field in ("dtype", "config"):
            return list(self._space.dtypes if field == "dtype" else range(self._configs))
        return list(dict.fromkeys(self._space.choices(field, dtype)))

    def parts_in(self, formula: str) -> list[str]:
        """Those that it may depend on."""
        words = words_in(formula)
        words |= {"block_size"} if words & {"block_n", "block_k"} else set()
        words |= {"group"} if "group_start" in words else set()
        words |= {*self._op.sides} if words & _DEPEND_ON_SIZES else set()
        return [part for part in self.parts if part in words or part in ("shape", "groups", "equal sizes")]

    def each(self, case: Case, part: str, near: Sequence[int] = ()) -> Iterator[Case]:
        """With one part changed in each way that tells conditions apart, the most telling first."""
        for change in self._changes(case, part, near):
            with suppress(ValueError):  # the op has no such case
                yield change(case)

    def halfway(self, case: Case, part: str, formula: str) -> Iterator[Case]:
        """If the formula asks for any remainder of that size: the one that half of its period would not leave.

        And that with twice the batch, in case the remainder is of their product.
        """
        if part in self.sizes and (found := re.fullmatch(rf"{part} % (\d+) != 0", formula)):
            own, period = max(case.extents(part), default=0), int(found[1])
            with suppress(ValueError):  # the op has no such size
                yield (half := self.with_size(case, part, own - own % period + period // 2))
                for other in (x for pair in FLATTENED if part in pair for x in pair if x != part and x in self.sizes):
                    yield self.with_size(half, other, 2 * max(half.extents(other), default=0))

    def at_random(self, case: Case, part: str) -> Case:
        random, donor = self._random, self._random.choice(self._donors)
        with suppress(ValueError):  # the op has no such case
            if part in self.sizes:
                own = random.choice(case.extents(part) or [0])
                return self.with_size(case, part, self._any_size(case, part, own), own)
            if part in self.operands and random.random() < 0.4:
                return self.from_another(case, part, donor)
            return random.choice(list(self._changes(case, part, ())))(case)
        return case

    def everyday(self, case: Case) -> Iterator[Case]:
        """With round sizes, dense operands and plain parameters, as nearly any kernel is made for."""
        space, grouping = self._space, self._op.grouping
        sizes = {"batch": 1, "g": 2, "m": grouping.rows(_ROUND, blocks=2), "n": _ROUND, "k": _ROUND}
        for lay_out in (as_in_a_model, plainest):
            with suppress(ValueError):  # the space has no such case
                plain = sized(lay_out(plain_unit(space, case.dtype), space), sizes, space)
                yield with_live_rows(plain).changed(config=case.config)

    def with_any_sizes(self, case: Case) -> Case:
        """One step at a time does not lead far where sizes depend on each other."""
        for dim in self.sizes:
            with suppress(ValueError):  # the op has no such size
                case = self.with_size(
                    case, dim, round(2 ** self._random.uniform(0, 6 if self._is_a_count(dim) else 12))
                )
        return case

    def from_another(self, case: Case, part: str, donor: Case) -> Case:
        with suppress(ValueError):  # they do not go together
            if part in self.sizes:
                return self.with_size(case, part, max(donor.extents(part), default=0))
            if part in self.operands:
                layouts = [donor.layout(x.name) for x in donor.operands if x.argument == part]
                own = (x.name for x in case.operands if x.argument == part)
                return case.changed(layouts=(*case.layouts, *zip(own, layouts * len(case.operands), strict=False)))
            if part != "groups":
                return case.changed(**{part: getattr(donor, part)}) if part in self.choices else case
            other = case.changed(**self._op.grouping.with_sizes_of(case, donor))
            dims = self._op.dims if self._op.inputs else "mnk"
            kept = (dim for dim in dims if dim in self.sizes and (dim != "m" or self._op.grouping.group_dim))
            return resized(
                other, {x: max(case.extents(x), default=0) for x in kept if x != self._op.grouping.group_dim}
            )
        return case

    def with_size(self, case: Case, dim: str, size: int, old: int | None = None) -> Case:
        """In each group or problem that has the `old` size; or else the largest."""
        old = max(case.extents(dim), default=0) if old is None else old
        layouts = {x.argument: case.layout(x.name) for x in case.operands}
        size = round_up(size, self._space.step(dim, case, layouts) if layouts else 1)
        if dim != "group" and self._op.grouping.extent_of(dim) == "group":
            return resized(case, {dim: size}, self._space.multiple("group"))
        return mapped(case, dim, lambda own: size if own == old else own)

    def _changes(self, case: Case, part: str, near: Sequence[int]) -> Iterator[Change]:
        if part in self.sizes:
            sizes = _telling(max(case.extents(part), default=0), near, counts=self._is_a_count(part))
            yield from (partial(self.with_size, dim=part, size=size) for size in dict.fromkeys(sizes) if size > 0)
        elif part in self.operands:
            yield from (partial(self._laid_out, argument=part, fields=fields) for fields in _LAYOUTS)
        elif part == "block_size":
            for block in sorted(self.options(part, case.dtype), key=lambda block: block[0] != block[1]):
                yield from (partial(replace, block_size=block), partial(self._in_proportion, block=block))
        elif part in self.choices:
            options: list[dict[str, Any]] = [{part: option} for option in self.options(part, case.dtype)]
            yield from (partial(replace, **fields) for fields in options)
        elif part == "equal sizes":
            sizes = _telling(max(case.extents(self._op.sides[1]), default=0), (), counts=False)
            yield from (partial(self._together, size=size) for size in sizes if size > 0)
        elif part == "shape":
            yield from (partial(confined, space=self._space, shape=x) for x in self._space.shapes[:_MOST_SHAPES])
        else:
            yield from regroupings(case, self._random)
            if self._op.grouping.group_dim:
                yield lambda case: case.with_unused(0 if case.unused else 3 * self._space.multiple("group"))
                yield partial(mapped, dim="group", change=partial(max, self._space.least("group")))
            yield from (partial(self.from_another, part=part, donor=donor) for donor in self._donors[:12])

    def _in_proportion(self, case: Case, block: tuple[int, int]) -> Case:
        """With N and K as many blocks long as they were, since that may be what matters."""
        other = replace(case, block_size=block)
        for dim, old, new in zip("nk", case.block_size, block, strict=True):
            if dim in self.sizes and (size := max(case.extents(dim), default=0)) > 1:
                other = self.with_size(other, dim, -(-size * new // old))
        return other

    def _together(self, case: Case, size: int) -> Case:
        """Sizes that are equal may have to be."""
        own = {dim: max(case.extents(dim), default=0) for dim in self._op.sides if dim in self.sizes}
        for dim in (dim for dim in own if own[dim] > 1 and [*own.values()].count(own[dim]) > 1):
            case = self.with_size(case, dim, size)
        return case

    def _laid_out(self, case: Case, argument: str, fields: dict[str, Any]) -> Case:
        for operand in (x for x in case.operands if x.argument == argument):
            plain = self._space.plainest(case, operand).layout(operand.name)
            case = case.with_layout(operand.name, plain.changed(**fields))
        return case

    def _is_a_count(self, dim: str) -> bool:
        return dim not in (*self._op.sides, "group")

    def _any_size(self, case: Case, dim: str, own: int) -> int:
        random = self._random
        if self._is_a_count(dim):
            return random.choice((random.randint(1, 5), random.randint(1, 5), own + 1, random.randint(1, 2 * own + 30)))
        tiles = random.choice(_TILES) * random.randint(1, 5)
        other = max(case.extents(random.choice(self._op.sides)), default=1)
        near = own + random.choice((1, *_TILES)) * random.choice((1, 1, -1))
        sizes = [tiles, tiles, tiles + random.choice((1, -1)), other, near, near, round(2 ** random.uniform(0, 14.5))]
        sizes += (random.randint(1, most) for most in (9, 80, 330, 2 * own + 2))
        sizes += (round(own * 2 ** random.uniform(-5, 4)) for _ in range(2))
        return max(random.choice(sizes), 1)


def _telling(own: int, near: Sequence[int], *, counts: bool) -> Iterator[int]:
    for number in near:
        yield from (number, number + 1)
    if counts:
        yield from (own + 1, 1, own + 2, own - 1, 2 * own + 7, 4 * own + 33)
        return
    above = [(own // tile + 1) * tile for tile in _TILES]
    yield from (own + 1, above[0], own + 256, own - 1, above[1], 4 * own + 515, 1)
    for number in near:
        yield from (number - 1, number // 2, 2 * number, number + number // 2, 3 * number, 2 * number - 1)
        yield from (number + number // 4, number - number // 4, number + number // 8, number - number // 8)
    for tile, size in zip(_TILES, above, strict=True):
        yield from (size, size + tile, own + tile)
    yield from (own + 2, own + 6, above[0] - 1, 2 * own, 3 * own, 16 * own + 8200)
