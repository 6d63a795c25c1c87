"""A case as factors, each at one level. A search covers the pairs and triples of levels, and counts them."""

from bisect import bisect_left
from functools import cache
from typing import Any

from ...properties.case import Case
from ...properties.groupings.base import COUNTS
from ...properties.layout import Layout
from ...properties.values.families import BOUNDED, NON_FINITE, SIMPLE

# What is measured, of what, and its value: ("range", "k", 3), ("layout", "a", "padded").
Level = tuple[str, str, Any]

# The last size of each range. One more range holds the far sizes.
_SIZES = (1, 8, 16, 32, 64, 128, 256, 1024, 4096, 16384)
_COUNTS = (1, 2, 4, 8, 32, 80)
LARGEST_DIVISOR = 128
_MOST_OF_TWO_SIZES = 2**20  # their product, for two ranges to count as a pair
LAYOUTS = ("broadcast", "stepped", "interleaved", "padded")  # one with several of these counts as the first
GROUP_EDGES = ("first empty", "last empty", "middle empty", "unused rows", "one row", "dominant")


def range_ends(dim: str) -> tuple[int, ...]:
    return _COUNTS if dim in COUNTS else _SIZES


def range_of(dim: str, size: int) -> int:
    return bisect_left(range_ends(dim), size)


def divisor_of(size: int) -> int:
    """Its class of remainder: the largest power of two that divides it."""
    return min(size & -size, LARGEST_DIVISOR)


def kind_of_values(family: str) -> str:
    if family in NON_FINITE or family in BOUNDED:
        return "real" if family in BOUNDED else "not finite"
    return "signs" if family in SIMPLE else "integers" if family.endswith("integers") else "extremes"


def scalar_level(name: str, value: Any) -> Level:
    return "scalar", name, "other" if name in ("alpha", "beta", "scaling") and value not in (0, 1) else value


def layout_levels(argument: str, layout: Layout, itemsize: int) -> list[Level]:
    kinds = layout.kinds(itemsize)
    return [
        ("order", argument, layout.transposed),
        ("layout", argument, next((kind for kind in LAYOUTS if kind in kinds), "dense")),
        ("alignment", argument, kinds[-1] if layout.offset else "aligned"),
    ]


def compiled_levels(case: Case) -> list[Level]:
    """Those that the cases of a group share: its layouts, scalars and config."""
    found: list[Level] = [] if case.config is None else [("config", "", case.config)]
    for operand in (x for x in case.operands if not x.problem):
        found += layout_levels(operand.argument, case.layout(operand.name), case.itemsize(operand))
    for name in case.spec.scalars:
        if name == "block_size":
            found += [("scalar", f"block of {dim}", side) for dim, side in zip("nk", case.block_size, strict=True)]
        else:
            found.append(scalar_level(name, getattr(case, name)))
    return found


def levels(case: Case) -> tuple[Level, ...]:
    """One for each factor. A case with nothing to multiply tests none."""
    if case.empty:
        return ()
    found = [*compiled_levels(case), ("values", "", kind_of_values(case.values))]
    for dim in case.spec.dims:
        size = max(case.extents(dim))
        found.append(("range", dim, range_of(dim, size)))
        found += [("divisor", dim, divisor_of(size))] if dim in case.spec.sides else []
    if case.spec.has_groups:
        holds = case.spec.grouping.edges(case)
        found.append(("groups", "", next((x for x in GROUP_EDGES if holds.get(f"groups: {x}")), "plain")))
    return tuple(found)


@cache
def go_together(one: Level, other: Level) -> bool:
    """Whether a case of ordinary size can have both."""
    one, other = (one, other) if one[0] <= other[0] else (other, one)
    if one[:2] == other[:2]:
        return False
    if other[0] != "range":
        return True
    least = _least(other)
    if one[0] == "range":
        return least * _least(one) <= _MOST_OF_TWO_SIZES
    if one[:2] == ("divisor", other[1]):
        sizes = range(least, least + 2 * LARGEST_DIVISOR)
        return any(divisor_of(size) == one[2] for size in sizes if range_of(one[1], size) == other[2])
    return not (one[0] == "groups" and other[1] == "g" and least < _FEWEST_GROUPS.get(one[2], 1))


_FEWEST_GROUPS = {"first empty": 2, "last empty": 2, "middle empty": 3, "dominant": 3}


def _least(level: Level) -> int:
    _, dim, place = level
    return range_ends(dim)[place - 1] + 1 if place else 1


def specialisation(case: Case, *, in_bytes: bool = True) -> tuple[object, ...]:
    """Two cases that agree in this, and in their config, are likely to share a compilation.

    Triton compiles anew when an integer becomes 1, or starts or stops being a multiple of 16. Addresses count too.
    Some wrappers also ask whether strides are multiples of 16 bytes, which `in_bytes` allows for.
    """
    sizes = [frozenset(map(size_class, case.extents(dim))) for dim in case.spec.dims]
    places = set()
    for operand, at in zip(case.operands, case.placements, strict=True):
        aligned = [n * at.itemsize % 16 == 0 for n in (at.offset, *at.stride * in_bytes)]
        places.add((operand.argument, *map(size_class, at.stride), *aligned))
    return *sizes, frozenset(places), *(getattr(case, name) for name in case.spec.scalars)


def size_class(size: int) -> int:
    """As Triton sees it: 1, 16 for its multiples, or else 0."""
    return 1 if size == 1 else 16 * (size % 16 == 0)
