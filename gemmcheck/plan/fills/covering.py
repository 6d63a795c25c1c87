"""Choose the cases of fills, so that together they cover the triples of levels.

Each case is built one factor at a time, and takes the level that completes the most triples which none has had.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache, partial
from itertools import product
from random import Random
from typing import Any, NamedTuple

from ...properties.case import Case
from ...properties.layout import Layout, round_up
from ...properties.ops import Operand, Role
from ...properties.space import Space
from ...properties.values.families import EXACT, NON_FINITE
from ...settings import Large
from .factors import (
    GROUP_EDGES,
    LARGEST_DIVISOR,
    LAYOUTS,
    Level,
    compiled_levels,
    divisor_of,
    kind_of_values,
    levels,
    range_ends,
    range_of,
    scalar_level,
    size_class,
)
from .picks import Elements, Pick, picked_dims

_LANE = 16  # bits for each level
_IDLE_CASES = 12  # that add no triple, before all are covered again with other sizes
_EQUAL_EVERY = 5, 3  # cases, and large ones, two sizes are equal
_NEARLY = 0.4  # of those, the second is a little less
_ORDINARY, _LARGEST_ORDINARY = 0.6, 320  # this share of cases has no longer size, since those cost more
_FAR = 2**16 + 1, 2**16 + 512
_LONG, _LONGEST_RANGES = 0.7, 3  # in a large case, this share of sizes is from so many ranges
_AT_AN_END = 0.25  # of sizes are the first or the last of their range and remainder

# The sizes of one dimension, in order: by range, and then by divisor.
Sizes = dict[int, dict[int, list[int]]]
Band = tuple[int, int]  # its first size and its last


class Like(NamedTuple):
    """So many picks that share a lead's compilation. The process that runs them chooses them, so no core waits."""

    picks: int
    elements: int  # about the most in one
    large: Large = Large()  # on top of those
    bands: tuple[tuple[str, tuple[Band, ...]], ...] = ()  # for each size that keeps to some


def band_of(size: int) -> Band:
    """The sizes for which a heuristic is likely to choose the same tiles."""
    last = next((x for x in (16, 32) if size <= x), round_up(size, 64))
    return last - min(max(last // 2, 16), 64) + 1, last


class _Triples:
    """For two levels, an integer has a lane for each third, with 1 once they have met. A sum counts all at once."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._shifts: dict[Level, int] = {}
        self._met: defaultdict[int, defaultdict[int, int]] = defaultdict(partial(defaultdict, int))
        self._chosen: list[int] = []
        self._counts = self._idle = 0

    def take(self, level: Level) -> None:
        """For the case in hand."""
        shift = self._shifts.setdefault(level, _LANE * len(self._shifts))
        met = self._met[shift]
        self._counts += sum([met[other] for other in self._chosen])
        self._chosen.append(shift)

    def choose(self, what: str, of: str, values: Sequence[Any]) -> Any:
        """Take the best level of a factor, and return its value."""
        best, fewest, shifts, counts, luck = values[0], 2.0**_LANE, self._shifts, self._counts, self._random.random
        for value in values:
            shift = shifts.get((what, of, value))
            if (met := luck() + (0 if shift is None else counts >> shift & 0xFFFF)) < fewest:
                best, fewest = value, met
        self.take((what, of, best))
        return best

    def finish(self) -> None:
        chosen, self._chosen, self._counts = self._chosen, [], 0
        own, is_new = sum([1 << shift for shift in chosen]), False
        for at, one in enumerate(chosen):
            met = self._met[one]
            for other in chosen[:at]:
                if (now := met[other] | own) != met[other]:
                    met[other] = self._met[other][one] = now
                    is_new = True
        self._idle = 0 if is_new else self._idle + 1
        if self._idle >= _IDLE_CASES:
            self._met.clear()


class Covering:
    """Its picks have up to about `most_elements` each. If they are `large`, most come near that, some by a far size."""

    def __init__(self, space: Space, random: Random, most_elements: int, *, large: bool = False) -> None:
        self._space, self._random, self._most, self._large = space, random, most_elements, large
        self._triples, self._elements = _Triples(random), Elements(space.op)
        self._families: dict[str, list[str]] = {}
        for name in (x for x in space.families if x in EXACT or x in NON_FINITE or space.op.inputs):
            weight = 4 if name in ("signs", "integers", "nan", "wide_range", "tiny") else 1
            self._families.setdefault(kind_of_values(name), []).extend([name] * weight)

    def like(
        self, lead: Case, held: Collection[str], count: int, bands: Iterable[tuple[str, tuple[Band, ...]]] = ()
    ) -> tuple[Pick, ...]:
        """Picks that share the lead's compilation; or, with several bands, one for each."""
        banded = dict(bands)
        dims = [x for x in picked_dims(self._space.op) if x not in held and (max(lead.extents(x)) > 1 or x in banded)]
        sizes = {dim: own for dim in dims if (own := self._sizes_like(lead, dim, banded.get(dim)))}
        fixed = [x for x in levels(lead) if x[0] in ("range", "divisor") and x[1] not in sizes]
        fixed += compiled_levels(lead)
        return tuple(self._pick(lead, fixed, sizes, []) for _ in range(count))

    def of_any_kind(self, lead: Case, count: int) -> tuple[Pick, ...]:
        """With layouts and scalars of their own too."""
        space = self._space
        every = {dim: _sizes(dim, space.multiple(dim), space.limits(dim), self._large) for dim in picked_dims(space.op)}
        sizes = {dim: own for dim, own in every.items() if own}
        steps = [partial(self._layout, operand, lead.itemsize(operand)) for operand in space.op.operands]
        steps += [partial(self._scalar, name, space.choices(name, lead.dtype)) for name in space.op.scalars]
        return tuple(self._pick(lead, [], sizes, steps) for _ in range(count))

    def _sizes_like(self, lead: Case, dim: str, bands: tuple[Band, ...] | None) -> Sizes:
        space, size = self._space, max(lead.extents(dim))
        step = space.step(dim, lead, {x.argument: lead.layout(x.name) for x in lead.operands})
        if bands:
            return _sizes(dim, step, space.limits(dim), False, bands=bands)
        aligned = 16 // lead.itemsize(lead.operands[0]) if dim in space.op.sides else 16
        return _sizes(dim, step, space.limits(dim), self._large, (size_class(size), aligned, size % aligned == 0))

    def _pick(
        self, lead: Case, fixed: list[Level], choices: dict[str, Sizes], more: Sequence[Callable[[], Any]]
    ) -> Pick:
        random, triples, op = self._random, self._triples, self._space.op
        for level in fixed:
            triples.take(level)
        # Until a size is chosen, it counts as its least.
        sizes = {dim: _least(choices[dim]) if dim in choices else max(lead.extents(dim)) for dim in op.dims}
        most = max(self._most, 2 * self._elements(sizes))
        longest = _LARGEST_ORDINARY if random.random() < _ORDINARY and not self._large else most
        equal: list[int] | None = None if random.randrange(_EQUAL_EVERY[self._large]) else []
        longest = longest if equal is None else min(longest, math.isqrt(most))  # so that a second has room
        steps = [*more, self._values, *[self._groups] * ("groups" in op.fields)]
        steps += [partial(self._size, dim, own, sizes, most, longest, equal) for dim, own in choices.items()]
        made: dict[str, list[Any]] = {"sizes": [], "layouts": [], "scalars": []}
        random.shuffle(steps)
        for field, value in [step() for step in steps]:
            made.setdefault(field, []).append(value)
        triples.finish()
        several = {field: tuple(made.pop(field)) for field in ("sizes", "layouts", "scalars")}
        return Pick(**several, **{field: value for field, (value,) in made.items()})  # type: ignore[arg-type]

    def _size(
        self, dim: str, choices: Sizes, sizes: dict[str, int], elements: int, longest: int, equal: list[int] | None
    ) -> tuple[str, Any]:
        """`equal`, if sizes are to be so, gets each one that is chosen."""
        random, triples = self._random, self._triples
        most = max(min(self._elements.most(dim, sizes, elements), longest), sizes[dim])
        is_side = dim in self._space.op.sides
        size = random.choice(equal) if equal and is_side else 0
        size -= random.randint(0, size // 4) if size and random.random() < _NEARLY else 0
        if 0 < size <= most and size in choices.get(range_of(dim, size), {}).get(divisor_of(size), ()):
            triples.take(("range", dim, range_of(dim, size)))
            triples.take(("divisor", dim, divisor_of(size)))
            equal[:] = equal if random.random() < 0.3 else []  # type: ignore[index,assignment]
        else:
            ranges = [at for at, own in choices.items() if next(iter(own.values()))[0] <= most]
            ranges = ranges[-_LONGEST_RANGES:] if self._large and random.random() < _LONG else ranges
            by_divisor = choices[triples.choose("range", dim, ranges)]
            divisors = [divisor for divisor, own in by_divisor.items() if own[0] <= most]
            own = by_divisor[triples.choose("divisor", dim, divisors) if is_side else random.choice(divisors)]
            size = one_of(own[: bisect_right(own, most)], random)
            if equal is not None and is_side:
                equal.append(size)
        sizes[dim] = size
        return "sizes", (dim, size)

    def _values(self) -> tuple[str, Any]:
        return "values", self._random.choice(self._families[self._triples.choose("values", "", [*self._families])])

    def _groups(self) -> tuple[str, Any]:
        return "edge", self._triples.choose("groups", "", ("plain", *GROUP_EDGES))

    def _scalar(self, name: str, choices: Sequence[Any]) -> tuple[str, Any]:
        if name == "block_size":
            for at, dim in enumerate("nk"):
                side = self._triples.choose("scalar", f"block of {dim}", sorted({x[at] for x in choices}))
                choices = [x for x in choices if x[at] == side]
        else:
            kinds = [scalar_level(name, x)[2] for x in choices]
            kind = self._triples.choose("scalar", name, [*dict.fromkeys(kinds)])
            choices = [x for x, own in zip(choices, kinds, strict=True) if own == kind]
        return "scalars", (name, self._random.choice(choices))

    def _layout(self, operand: Operand, itemsize: int) -> tuple[str, Any]:
        choose, name, random = self._triples.choose, operand.argument, self._random
        allowed, align = self._space.layouts(operand), self._space.align if operand.role is Role.FACTOR else 0
        orders = [turned for turned, kind in ((False, "contiguous"), (True, "transposed")) if kind in allowed]
        fields: dict[str, Any] = {"transposed": choose("order", name, orders), "align": align * ("padded" in allowed)}
        match choose("layout", name, ["dense", *(kind for kind in LAYOUTS if kind in allowed)]):
            case "padded":
                fields["pad"], fields["align"] = random.choice((1, 2, 3, 8, 16, 64)), align or random.choice((0, 16))
                fields["gap"] = random.choice((0, 0, 1, 8)) if len(operand.dims) > 2 else 0
            case "stepped":
                fields["step"], fields["pad"] = random.choice((2, 2, 3)), random.randrange(min(len(operand.dims), 2))
            case "broadcast":
                dims = range(len(operand.dims) - 2 * bool(align))
                fields["broadcast"] = random.choice([*((dim,) for dim in dims), tuple(dims)])
            case "interleaved":
                fields["interleaved"] = True
        unit = max(align // itemsize, 1)
        match choose("alignment", name, ["aligned", *(kind for kind in ("offset", "misaligned") if kind in allowed)]):
            case "misaligned":
                fields["offset"] = unit * random.randrange(1, max(16 // itemsize // unit, 2))
            case "offset":
                fields["offset"] = max(align, 16) // itemsize * random.randint(1, 3)
        return "layouts", (name, _layout_of(**fields))


_layout_of = lru_cache(maxsize=4096)(Layout)


def one_of(sizes: Sequence[int], random: Random) -> int:
    """Often at an end, where tiles and thresholds lie. Otherwise smaller ones are likelier."""
    if random.random() < _AT_AN_END:
        return sizes[-random.randrange(2)]
    size = sizes[0] * ((sizes[-1] + 1) / sizes[0]) ** random.random() if len(sizes) > 8 else random.choice(sizes)
    return sizes[bisect_right(sizes, size) - 1]


def _least(sizes: Sizes) -> int:
    return next(iter(next(iter(sizes.values())).values()))[0]


@lru_cache(maxsize=64)
def _sizes(
    dim: str,
    step: int,
    limits: Band,
    far: bool,
    like: tuple[int, int, bool] | None = None,
    bands: tuple[Band, ...] = (),
) -> Sizes:
    """`like` gives their class, a number, and whether that divides them."""
    ends = range_ends(dim)
    spans = [*zip((1, *(end + 1 for end in ends)), ends, strict=False), *[_FAR] * (far and dim != "g")]
    found: Sizes = {}
    for (at, span), band in product(enumerate(spans), sorted({*bands}) or [limits]):
        first, last = max(span[0], band[0], limits[0]), min(span[1], band[1], limits[1])
        period = math.lcm(step, 2 * LARGEST_DIVISOR)  # after which remainders come again
        for start in range(round_up(first, step), min(first + period, last + 1), step):
            if not like or (size_class(start), like[1], start % like[1] == 0) == like:
                found.setdefault(at, {}).setdefault(divisor_of(start), []).extend(range(start, last + 1, period))
    return {at: {divisor: sorted(sizes) for divisor, sizes in own.items()} for at, own in found.items()}
