"""Tell when a clause is a coincidence.

A few cases inside a true condition may pass for a reason that no clause can say. Some clause or other always leaves
them out, along with many failures. But where a clause is the reason, such a case fails once it is changed to meet it.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, count

from ...properties.case import Case
from ..condition import Clause, Condition
from .candidates import Candidates
from .fitting import Candidate, Chosen, bits_to_name, cases_inside, fit, fit_what_is_needed
from .table import Table
from .tried import Tried
from .variations import Variations

_MOST_SIDES, _MOST_OWN_CLAUSES = 3, 2  # of an "or"


class Coincidence:
    def __init__(self, tried: Tried, vary: Variations) -> None:
        self._tried, self._vary = tried, vary
        # By a clause's formula, and the pass that was changed to meet it.
        self._moved: dict[tuple[str, Case], Case] = {}
        self.was_seen = False

    def trials(self, fitted: Condition) -> Iterator[Case]:
        """For each clause, the smallest pass that it alone leaves out and that has not yet been moved inside it."""
        for clause in fitted.clauses:
            passes = (x for x in self._beyond(clause, fitted, failed=False) if (clause.formula, x) not in self._moved)
            for passed in sorted(passes, key=lambda x: x.elements)[:1]:
                self._moved[clause.formula, passed] = moved = self._inside(passed, clause, fitted)
                yield from [moved] * fitted.holds(moved)

    def look_for(self, fitted: Condition) -> None:
        """A clause that leaves out more failures than passes, and has not made one of those passes fail."""
        for clause in fitted.clauses * (not self.was_seen):
            moved = (x for (formula, _), x in self._moved.items() if formula == clause.formula)
            if any(self._tried.fails.get(x) is False and fitted.holds(x) for x in moved):
                failures, passes = (len(self._beyond(clause, fitted, failed=side)) for side in (True, False))
                self.was_seen |= failures > passes

    def fit(
        self,
        table: Table,
        candidates: Sequence[Candidate],
        anchor: int,
        failed: int,
        passed: int,
        former: Sequence[str],
    ) -> Chosen:
        """Once one has been seen, a clause goes if most of what it leaves out fails, unless it is part of an "or"."""
        chosen = kept = fit(table, candidates, anchor, failed, passed, former)
        if not self.was_seen:
            return chosen

        def failing_share(fewer: Chosen) -> float:
            more = cases_inside(table, fewer) & ~cases_inside(table, kept)
            return (more & failed).bit_count() / max((more & (failed | passed)).bit_count(), 1)

        while kept and failing_share(fewer := max(combinations(kept, len(kept) - 1), key=failing_share)) > 0.5:
            kept = fewer
        inside = cases_inside(table, kept)
        if kept != chosen and self._has_other_sides(chosen, kept, failed & inside, passed):
            return chosen
        return fit_what_is_needed(table, candidates, anchor, failed & inside, passed, former)

    def _has_other_sides(self, side: Chosen, shared: Chosen, failed: int, passed: int) -> bool:
        """Whether a few short conditions cover the failures in fewer bits than naming the passes among them."""
        table, left, formulas = self._tried.table, failed, {x.formula for x in shared}
        spare = bits_to_name(cases_inside(table, shared) & passed, among=failed)
        for sides in count(1):
            own, inside = [x for x in side if x.formula not in formulas], cases_inside(table, side)
            spare -= sum(x.cost for x in own) + bits_to_name(inside & passed, among=failed)
            left &= ~inside
            covers = spare > bits_to_name(left, among=failed)
            if covers or spare <= 0 or sides == _MOST_SIDES or len(own) > _MOST_OWN_CLAUSES:
                break
            cases = [x for x in table.rows_of if table.bits_of([x]) & left]
            first, rows = min(cases, key=lambda x: x.elements), sum(map(table.rows_of.__getitem__, cases))
            candidates = [*Candidates(table, first, self._tried.space, rows)]
            side = fit(table, candidates, table.rows_of[first], left, passed, ())
        return covers and len(own) <= _MOST_OWN_CLAUSES

    def _beyond(self, clause: Clause, fitted: Condition, *, failed: bool) -> list[Case]:
        rest = Condition(tuple(x for x in fitted.clauses if x != clause))
        return [x for x, own in self._tried.fails.items() if own is failed and not fitted.holds(x) and rest.holds(x)]

    def _inside(self, case: Case, clause: Clause, fitted: Condition) -> Case:
        """With as few parts of the shrunk case as that takes."""
        for part in self._vary.parts_in(clause.formula):
            case = case if fitted.holds(case) else self._vary.from_another(case, part, self._tried.case)
        return self._tried.as_a_trial(case)
