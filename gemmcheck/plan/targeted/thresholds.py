"""Combine the thresholds in a kernel's source across dimensions. Nested conditions may lie in different functions."""

from collections.abc import Collection, Sequence
from itertools import combinations, product
from random import Random

from ...targets.tables import Hint

SHAPE_LISTS = 4  # a kernel's hints have so many lists of shapes, and then one of thresholds
_MOST_OF_A_SIZE = 8


def combined(hints: Sequence[Sequence[Hint]], dims: Collection[str], random: Random) -> list[Hint]:
    """At, just below and just above each. Pairs and triples of dimensions take turns, in any order within each."""
    sides: dict[str, list[int]] = {}
    for dim in dims:
        own = [hint[dim] for each in hints[SHAPE_LISTS:] for hint in each if dim in hint][:_MOST_OF_A_SIZE]
        sides |= {dim: sorted({size + step for size in own for step in (-1, 0, 1)} - {0})} if own else {}
    places: list[tuple[int, Hint]] = []
    for chosen in (*combinations(sides, 2), *combinations(sides, 3)):
        shapes = [dict(zip(chosen, sizes, strict=True)) for sizes in product(*map(sides.__getitem__, chosen))]
        places += enumerate(random.sample(shapes, len(shapes)))
    return [shape for _, shape in sorted(places, key=lambda pair: pair[0])]
