"""Change a case's sizes, whatever its grouping, and keep the rest of it as it was."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from random import Random

from ..case import Case
from ..limits import MAX_ELEMENTS, MAX_GROUPS, too_large


def resized(case: Case, sizes: Mapping[str, int], group_multiple: int = 1) -> Case:
    """With some sizes set. Groups keep their proportions and fill what they cut; problems all take a size."""
    for dim, size in sizes.items():
        if size > (MAX_GROUPS if dim == "g" else 2**32 if case.sampled else MAX_ELEMENTS):
            raise too_large(f"{dim}={size}")
    return case.changed(**case.spec.grouping.resized(case, sizes, group_multiple))


def mapped(case: Case, dim: str, change: Callable[[int], int]) -> Case:
    """With a size changed wherever it occurs: in each problem, or in each group's rows."""
    return case.spec.grouping.mapped(case, dim, change) or resized(case, {dim: change(case.extents(dim)[0])})


def regroupings(case: Case, random: Random) -> Iterator[Callable[[Case], Case]]:
    """Changes that give this case other groups, and the same sizes. Each ignores the case that it is given."""
    return (partial(_in_its_place, other) for other in case.spec.grouping.regrouped(case, random))


def _in_its_place(other: Case, case: Case) -> Case:
    return other
