"""Cases outside a learned domain: an argument check may forget something, and a kernel may have a second path."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from random import Random

from ..properties.case import Case
from ..properties.moves.relatives import alone
from ..properties.moves.resizing import resized
from ..properties.space import Space
from ..targets.tables import Hint
from .rounds import Group, Planner

_MOST_NAMED, _LONGEST_WALK = 12, 6
_ODD = {"m": 19, "n": 37, "k": 67}


class OutsideDomain:
    """`whole` is the space that was asked for, and `drawn` its cases."""

    def __init__(self, whole: Space, learned: Space, drawn: Iterator[Case], random: Random) -> None:
        self._whole, self._learned, self._drawn, self._random = whole, learned, drawn, random

    def second_paths(self, anchor: Case, named: list[Hint]) -> Iterator[Case]:
        """A path for one row, or for a size that the source names, seldom asks what the main one does of the rest."""
        anchor = replace(alone(anchor), values=self._whole.family("signs"))
        for sizes in (*({dim: 1} for dim in _ODD), *named[:_MOST_NAMED]):
            with suppress(ValueError):  # the op has no such size
                case = resized(anchor, _ODD | sizes)
                yield from [case] if self._is_outside(case) and case.work <= 64 * anchor.work else []

    def near(self, case: Case) -> Case | None:
        """With one thing from a case of the whole space."""
        donor = next(case for case in self._drawn if not case.empty)
        others = [case.with_layout(x.name, donor.layout(x.name)) for x in case.operands]
        for name in (*case.spec.scalars, *case.spec.dims):
            with suppress(ValueError):  # it does not go with the rest
                if name in case.spec.scalars:
                    others.append(replace(case, **{name: getattr(donor, name)}))
                else:
                    others.append(resized(case, {name: min(max(donor.extents(name)), 4 * max(case.extents(name)) + 3)}))
        outside = [other for other in others if other != case and self._is_outside(other)]
        return self._random.choice(outside) if outside and not case.empty else None

    def _is_outside(self, case: Case) -> bool:
        return case not in self._learned and case in self._whole and case.fits


def outside_a_learned_domain(outside: OutsideDomain, anchor: Case, named: list[Hint], inside: list[Case]) -> Planner:
    """One thing away from each of these cases. Where that is accepted, more follow from it."""
    cases = [*outside.second_paths(anchor, named), *map(outside.near, inside)]
    for _ in range(_LONGEST_WALK):
        results = yield [Group((case,), probing=True) for case in dict.fromkeys(cases) if case]
        cases = [outside.near(case) for ran in results for case, outcome in ran if outcome.is_pass]
