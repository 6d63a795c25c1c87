"""Try each family of values that has shown a fault, alone, on larger cases inside its condition.

Other trials fail if any of those families does, so they cannot tell that one shows it only in a corner.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ...properties.case import Case
from ...properties.moves.relatives import followed
from ...properties.values.families import SIMPLE
from ..condition import Condition
from .luck import in_family
from .tried import Tried
from .variations import Variations

_GROWTHS = (16, 128)  # of each side, at the most


class Larger:
    def __init__(self, tried: Tried, vary: Variations) -> None:
        self._tried, self._vary = tried, vary
        self._fails: dict[Case, bool | None] = {}

    def try_each_family(self, fitted: Condition) -> None:
        tried = self._tried
        if tried.case.values in SIMPLE or tried.case.reach >= 2**31:
            return
        each = (replace(x, values=family) for x in self.grown(fitted) if x != tried.case for family in tried.families)
        fresh = [x for x in each if x not in self._fails]
        groups = [[*dict.fromkeys((x, *in_family(x, x.values)))] for x in fresh]
        self._fails |= zip(fresh, tried.prober.fails(groups), strict=True)

    def passing_families(self, fitted: Condition) -> set[str]:
        return {case.values for case, failed in self._fails.items() if failed is False and fitted.holds(case)}

    def grown(self, fitted: Condition) -> list[Case]:
        return list(dict.fromkeys(self._grown(fitted, most) for most in _GROWTHS))

    def _grown(self, fitted: Condition, most: int) -> Case:
        tried, case = self._tried, self._tried.case
        for dim in (x for x in self._vary.sizes if x in (*tried.space.op.sides, "group")):
            case = next(
                (x for x in self._with_more(case, dim, most) if fitted.holds(x) and tried.is_affordable(x)), case
            )
        return followed(tried.case, case)

    def _with_more(self, case: Case, dim: str, most: int) -> Iterator[Case]:
        own = max(case.extents(dim), default=0)
        for more in (most, most - 1, most // 2, most // 4, most // 8):
            with suppress(ValueError):  # the op has no such size
                yield self._vary.with_size(case, dim, own + more)
