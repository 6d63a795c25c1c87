"""The order of cases: drawn by Hypothesis, steered to edges not yet reached, and batched to share compilations."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from random import Random

import hypothesis
from hypothesis import strategies as st

from ..outcome import Kind, Outcome
from ..properties.case import Case, too_large
from ..properties.edges import edges
from ..properties.sizing import in_the_image_of
from ..properties.space import Space
from ..properties.strategies import cases_in
from ..settings import Effort
from .fast_paths import Tidy

_DRAWN_AT_ONCE = 20
_POOL = 80
# Kernels that make sizes constexpr compile for each value. These are held still in turn when that is seen.
_PINNED_IN_TURN = ((), ("n", "k"), ("n", "k", "g", "batch"), ("n", "k", "g", "batch", "m"))


class _Drawn(BaseException):
    """Leaves a Hypothesis test without its being taken for a failure."""


def draw(strategy: st.SearchStrategy[Case], seed: str, inside: Space | None = None) -> Iterator[Case]:
    """Independent draws, without end.

    Left to itself Hypothesis makes half of its examples by mutating the others, and a rare edge may never
    come. So each run of it supplies one long example.
    """
    drawn: list[Case] = []

    @hypothesis.settings(
        database=None,
        deadline=None,
        derandomize=False,
        max_examples=5,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(st.data())
    def one_example(data: st.DataObject) -> None:
        if data.draw(st.integers(0, 2**30)):  # the first example is always the simplest
            drawn.extend(data.draw(strategy) for _ in range(_DRAWN_AT_ONCE))
            raise _Drawn

    barren = 0
    for turn in count():
        with suppress(_Drawn):
            hypothesis.seed(f"{seed} {turn}")(one_example)()
        fitting = [case for case in drawn if case.fits and (not inside or case in inside)]
        barren = 0 if fitting else barren + 1
        if barren > 5:
            if drawn and all(case.fits for case in drawn):
                raise ValueError("no case has all that this domain asks for; see that its ranges and layouts agree")
            raise too_large("every case in this domain")
        yield from fitting
        drawn.clear()


class _Pool:
    """Drawn cases, taken in order or for the edge that has been reached least."""

    def __init__(self, drawn: Iterator[Case], steers_by: Callable[[str], bool]) -> None:
        self._drawn, self._steers_by = drawn, steers_by
        self._cases: dict[Case, frozenset[str]] = {}
        self._tries: dict[str, float] = {}
        self.tried: set[str] = set()

    def take(self, steer: bool) -> Case:
        pool, by = self._cases, self._steers_by
        while len(pool) < _POOL:
            case = next(self._drawn)
            pool[case] = edges(case)
        chosen = next(iter(pool))
        if steer:
            offered = sorted(filter(by, frozenset().union(*pool.values())))
            rarest = min(offered, key=lambda edge: self._tries.get(edge, 0), default="")
            chosen = max(
                (case for case, found in pool.items() if rarest in found),
                key=lambda case: sum(self._tries.get(edge, 0) < 1 for edge in pool[case] if by(edge)),
                default=chosen,
            )
        del pool[chosen]
        return chosen

    def untried(self) -> set[str]:
        """The edges of its cases that no case has been run for."""
        return {edge for found in self._cases.values() for edge in found if edge not in self.tried}

    def take_untried(self) -> Case:
        """The case with most such edges. No other takes its place, so that they come to an end."""
        chosen = max(self._cases, key=lambda case: len(self._cases[case] - self.tried))
        self.tried |= self._cases.pop(chosen)
        return chosen

    def count(self, reached: frozenset[str], outcome: Outcome) -> None:
        """A refused case counts for little: the edge may yet be accepted in other company."""
        for edge in reached:
            self._tries[edge] = self._tries.get(edge, 0) + (0.25 if outcome.kind is Kind.REFUSAL else 1)


class Schedule:
    """Iterate over it without end, and `learn` from each case before taking the next."""

    def __init__(self, space: Space, dtype: str, effort: Effort, seed: str) -> None:
        self._space, self._effort = space, effort
        strategy, inside = cases_in(space, dtype, effort.extent), space if space.limited else None
        self.drawn = draw(strategy, seed, inside)
        # Apart, so that the leads to come do not depend on how long each batch turns out, and can be compiled ahead.
        self._leads = _Pool(self.drawn, lambda edge: True)
        self._donors = _Pool(draw(strategy, f"{seed} donors", inside), lambda x: x.startswith(("values", "groups")))
        self._kinds: Counter[Kind] = Counter()
        self._last = Outcome(Kind.PASS)
        self._pinned = 0
        self._tidy = Tidy(space, Random(seed))

    def learn(self, outcome: Outcome) -> None:
        self._last = outcome
        self._kinds[outcome.kind] += 1

    def untried(self) -> set[str]:
        return self._leads.untried()

    def ran(self, case: Case) -> None:
        """Note the edges of a case as it was run, whoever chose it. They do not steer the draws."""
        self._leads.tried |= edges(case)

    def rest(self) -> Iterator[Case]:
        """Cases for the edges that are untried."""
        while self.untried():
            yield self._leads.take_untried()

    def __iter__(self) -> Iterator[Case]:
        # Steering alone would crowd out ordinary cases, and few draws have all that a fast path needs. They take turns.
        for turn in count():
            lead = self._leads.take(steer=turn % 2 == 1)
            if turn % 2 == 0 and turn % 10 and not lead.empty:
                lead = self._tidy.dense(lead) if turn % 4 == 2 else self._tidy.nearly(lead)
            yield lead
            for pool in (self._leads, self._donors):
                pool.count(edges(lead), self._last)
            if self._last.kind is Kind.PASS and not lead.empty:
                yield from self._siblings(lead)

    def _siblings(self, lead: Case) -> Iterator[Case]:
        # Where most cases are refused, those near an accepted one are the best bet.
        choosy = self._kinds[Kind.REFUSAL] > self._kinds[Kind.PASS]
        # Where a new layout costs no compilation, more of them can be had.
        batch = self._effort.batch if self._last.compilations else self._effort.batch // 4
        wanted = max(batch, 4 if choosy else 1) - 1
        seen, recompiled = {lead}, 0
        for turn in range(2 * wanted):
            donor = self._donors.take(steer=turn % 2 == 1)
            sibling = in_the_image_of(lead, donor, self._space, _PINNED_IN_TURN[self._pinned])
            if sibling in seen or sibling.empty or sibling not in self._space or not sibling.fits:
                continue
            seen.add(sibling)
            yield sibling
            self._donors.count(edges(sibling) - edges(lead), self._last)
            recompiled += self._last.compilations > 0
            if recompiled >= 5 and recompiled >= 0.8 * (len(seen) - 1):
                self._pinned, recompiled = min(self._pinned + 1, len(_PINNED_IN_TURN) - 1), 0
            if len(seen) > wanted:
                return
