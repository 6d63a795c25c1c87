"""Find the simplest clauses that together hold of the failing cases, and of no passing one."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from heapq import nsmallest
from itertools import combinations
from operator import and_
from typing import NamedTuple

from ..condition import Clause
from .table import Table

# Beside the cost of a clause, which is about the bits that it takes to name.
_PASSING_INSIDE, _FAILING_OUTSIDE = 40.0, 5.0
# A search that minds passing cases less at first keeps more of the failing ones. Each way finds what the others miss.
_AT_FIRST = (0.5, 3.0, _PASSING_INSIDE)
# Another condition could cover any number of failures. But one that is left with few is a leftover of the shrunk case.
_ANOTHER_CONDITION, _FOR_EACH_HALVING = 14, 10
_FOR_A_CHANGE = 1.5  # since that has to be tested anew
_MOST_CLAUSES, _FIRST_CLAUSES, _PAIRED, _IMPROVED = 7, 4, 48, 2


class Candidate(NamedTuple):
    formula: str
    rows: int
    cost: float
    clause: Callable[[], Clause]


Chosen = tuple[Candidate, ...]


def fit(
    table: Table, candidates: Sequence[Candidate], anchor: int, failed: int, passed: int, former: Sequence[str]
) -> Chosen:
    """The best choice that takes no remainder of something that has failed with only one value."""
    while True:
        chosen = Fitting(table, candidates, anchor, failed, passed).best(former)
        inside = reduce(and_, (x.rows for x in chosen), table.all_rows)
        lone = {
            of
            for of in filter(None, map(_dividend, chosen))
            if sum(bool(table.cases_with(rows & inside) & failed) for rows in table.column(of).values()) < 2
        }
        if not lone:
            return chosen
        candidates = [x for x in candidates if _dividend(x) not in lone]


def fit_what_is_needed(
    table: Table, candidates: Sequence[Candidate], anchor: int, failed: int, passed: int, former: Sequence[str]
) -> Chosen:
    """For a fault that cases inside its condition may well miss. No failure is given up to leave out a pass.

    A clause must then say more of which cases pass than it costs to name.
    """

    def bits(clauses: Chosen) -> float:
        """That it takes to say which of the cases inside have passed."""
        return bits_to_name(cases_inside(table, clauses) & passed, among=failed) + sum(x.cost for x in clauses)

    covering = [x for x in candidates if not failed & ~table.cases_with(x.rows)]
    chosen = fit(table, covering, anchor, failed, passed, former)
    while chosen and bits(fewer := min(combinations(chosen, len(chosen) - 1), key=bits)) < bits(chosen):
        chosen = fewer
    return chosen


def cases_inside(table: Table, clauses: Chosen) -> int:
    return table.cases_with(reduce(and_, (x.rows for x in clauses), table.all_rows))


def bits_to_name(cases: int, *, among: int) -> float:
    return math.log2(math.comb((cases | among).bit_count(), cases.bit_count()))


def _dividend(candidate: Candidate) -> str:
    before, sign, _ = candidate.formula.partition(" % ")
    return before if sign else ""


class Fitting:
    """The shrunk case has the rows `anchor`, and stays inside. A failure that is left outside may be another fault."""

    def __init__(self, table: Table, candidates: Sequence[Candidate], anchor: int, failed: int, passed: int) -> None:
        cheapest = {x.rows: x for x in sorted(candidates, key=lambda x: -x.cost) if x.rows & anchor}
        self._candidates = [x for x in cheapest.values() if x.rows != table.all_rows]
        self._by_formula = {x.formula: x for x in candidates}
        self._table, self._anchor, self._failed, self._passed = table, anchor, failed, passed
        self._worth: dict[int, list[Candidate]] = {}

    def best(self, former: Sequence[str] = ()) -> Chosen:
        """`former` has the formulas of an earlier choice."""
        kept = tuple(self._by_formula[x] for x in former if x in self._by_formula)
        starts = [kept] + [self._grown((), weight) for weight in _AT_FIRST]
        alone = sorted(self._candidates, key=lambda x: x.cost + self._loss(x.rows, _PASSING_INSIDE))
        starts += [self._grown((x,)) for x in alone[:_FIRST_CLAUSES]]
        # Another fault's failures can lead each step away from a plain pair, such as a tail after the first tile.
        plainest = sorted(self._candidates, key=lambda x: x.cost)[:_PAIRED]
        pairs = (x for x in combinations(plainest, 2) if self._rows(x) & self._anchor)
        starts += nsmallest(1, pairs, key=self._score)
        starts = sorted(dict.fromkeys(starts), key=self._score)[:_IMPROVED]
        best = min(map(self._improved, starts), key=self._score)
        return best if self._score(best) + _FOR_A_CHANGE < self._score(kept) else kept

    def _rows(self, chosen: Chosen) -> int:
        return reduce(and_, (x.rows for x in chosen), self._table.all_rows)

    def _loss(self, rows: int, weight: float) -> float:
        cases = self._table.cases_with(rows)
        return weight * (cases & self._passed).bit_count() - _FAILING_OUTSIDE * (cases & self._failed).bit_count()

    def _score(self, chosen: Chosen) -> float:
        cases = self._table.cases_with(self._rows(chosen))
        inside, outside = (cases & self._passed).bit_count(), (~cases & self._failed).bit_count()
        halvings = math.log2(self._failed.bit_count() / (self._failed.bit_count() - outside))
        left = min(_FAILING_OUTSIDE * outside, _ANOTHER_CONDITION + _FOR_EACH_HALVING * halvings)
        return sum(x.cost for x in chosen) + _PASSING_INSIDE * inside + left

    def _worth_adding(self, rows: int) -> list[Candidate]:
        """However much the passing cases are minded: for each number of them that is left, the best clause."""
        if rows not in self._worth:
            cases_with, failed, passed, anchor = self._table.cases_with, self._failed, self._passed, rows & self._anchor
            best: dict[int, tuple[float, int]] = {}
            before = cases_with(rows) & passed
            for at, (_, own, cost, _) in enumerate(self._candidates):
                if (left := (cases := cases_with(own & rows)) & passed) != before and own & anchor:
                    rest, count = (cost - _FAILING_OUTSIDE * (cases & failed).bit_count(), at), left.bit_count()
                    best[count] = min(best.get(count, rest), rest)
            self._worth[rows] = [self._candidates[at] for at in sorted(at for _, at in best.values())]
        return self._worth[rows]

    def _grown(self, chosen: Chosen, weight: float = _PASSING_INSIDE) -> Chosen:
        """By the best clause each time, and minding the passing cases ever more, until none is left inside."""
        while len(chosen) < _MOST_CLAUSES and self._table.cases_with(rows := self._rows(chosen)) & self._passed:
            best = min(self._worth_adding(rows), key=lambda x: x.cost + self._loss(x.rows & rows, weight), default=None)
            if best and best.cost + self._loss(best.rows & rows, weight) < self._loss(rows, weight):
                chosen += (best,)
            elif weight >= _PASSING_INSIDE:
                break
            else:
                weight = min(2 * weight, _PASSING_INSIDE)
        return chosen

    def _improved(self, chosen: Chosen) -> Chosen:
        """Put others in the place of one clause or two, while that helps."""
        chosen = self._grown(chosen)
        while True:
            dropped = (gone for count in (1, 2) for gone in combinations(chosen, count))
            others = (self._grown(tuple(x for x in chosen if x not in gone), _AT_FIRST[1]) for gone in dropped)
            if (better := next((x for x in others if self._score(x) < self._score(chosen) - 1e-6), None)) is None:
                return chosen
            chosen = better
