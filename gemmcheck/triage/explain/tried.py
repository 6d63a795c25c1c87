"""The trials of one fault: which are worth making, and what has come of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple, Protocol

from ...outcome import Kind
from ...properties.case import Case
from ...properties.moves.relatives import alone, followed
from ...properties.space import Space
from .luck import with_other_values
from .table import Table

_USUAL_ELEMENTS, _LARGE_ONE_IN = 2**18, 5


class Prober(Protocol):
    def may_try(self, case: Case) -> bool: ...

    def is_anothers(self, case: Case) -> bool:
        """Whether another fault is known to make it fail."""

    def fails(self, groups: Sequence[Sequence[Case]]) -> list[bool | None]:
        """For each group: whether any of it fails as the shrunk case does, or all of it passes; None if neither."""

    @property
    def has_time(self) -> bool: ...


class Thrift(NamedTuple):
    """How much a trial costs decides how many are made."""

    width: int  # of a round
    clean_rounds: int  # that a condition must pass
    rounds: int  # at the most
    one_by_one: int  # changes to each part alone, at first
    work: int  # of a case, in products of 64×64×64

    def at_once(self) -> "Thrift":
        """With its clean rounds as one, where each lasts as long as its slowest compilation."""
        times = self.clean_rounds
        return self._replace(width=times * self.width, clean_rounds=1, rounds=self.rounds // times + 1)


CHEAP, COMPILED = Thrift(96, 2, 12, 24, 1000), Thrift(32, 2, 8, 6, 1000)
JUDGED_SLOWLY = Thrift(32, 2, 8, 12, 200)  # against a reference
RECOMPILED = Thrift(16, 2, 8, 4, 1000)  # for each value of a size
SLOW, COSTLY = Thrift(20, 1, 8, 5, 16), Thrift(10, 1, 4, 0, 140)


class Tried:
    """`case` is the shrunk one. `fails` says of each trial whether it failed as that does; None if that is unknown."""

    def __init__(self, case: Case, kind: Kind, space: Space, prober: Prober, thrift: Thrift) -> None:
        self.case, self.space, self.prober, self.thrift = case, space, prober, thrift
        self.by_luck = kind is Kind.WRONG_VALUE  # whether it shows depends on the values
        self.families = [case.values]  # that have shown it
        self.table = Table(space.op)
        self.fails: dict[Case, bool | None] = {}
        self.failed_repeating: set[str] = set()  # the arguments that were broadcast in a failure
        self.note({case: True})

    def note(self, results: Mapping[Case, bool | None]) -> None:
        for case, failed in results.items():
            if failed is not None and self.fails.get(case) is None:
                self.table.add(case)
            self.fails[case] = self.fails.get(case) or failed
            self.failed_repeating |= {x.argument for x in case.operands if failed and case.layout(x.name).broadcast}

    def as_a_trial(self, case: Case, *, keep_values: bool = False) -> Case:
        """With the values and the uses of the shrunk case."""
        own = self.case
        kept = {
            name: getattr(own, name)
            for name in ("calls", "repeats", "before", "fence", "aliased", "precision", "frozen")
        }
        kept |= {} if keep_values else {"values": own.values, "seed": own.seed, "positive_poison": own.positive_poison}
        with suppress(ValueError):  # as with aliased operands of two dtypes
            return followed(own, alone(case).changed(**kept))
        return own

    def fresh(self, cases: Iterable[Case]) -> Iterator[Case]:
        """Of the large ones, only a few."""
        seen, large, usual = set(), count(), max(_USUAL_ELEMENTS, 3 * self.case.elements // 2)
        for case in map(self.as_a_trial, cases):
            if case not in self.fails and case not in seen and self.is_telling(case):
                seen.add(case)
                yield from [case] * (case.elements <= usual or next(large) % _LARGE_ONE_IN == 0)

    def is_affordable(self, case: Case, times: int = 1) -> bool:
        own = self.case
        most_work, most_elements = max(4 * own.work, times * self.thrift.work), max(4 * own.elements, times << 21)
        return case.work <= most_work and case.elements <= most_elements and self.prober.may_try(case)

    def is_telling(self, case: Case) -> bool:
        """And affordable."""
        own = self.case
        has_a_product = case.empty <= own.empty and not (self.by_luck and own.alpha and not case.alpha)
        return has_a_product and self.is_affordable(case) and not self.prober.is_anothers(case)

    def verdicts(self, cases: Iterable[Case]) -> dict[Case, bool | None]:
        fresh = [case for case in dict.fromkeys(cases) if case not in self.fails]
        groups = [with_other_values(x, self.families, self.space) if self.by_luck else [x] for x in fresh]
        return dict(zip(fresh, self.prober.fails(groups), strict=True))
