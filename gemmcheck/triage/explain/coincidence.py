"""Tell when a clause is a coincidence.

A few cases inside a true condition may pass for a reason that no clause can say. Some clause or other always leaves them
out, along with many failures. But where a clause is the reason, such a case fails once it is changed to meet it.
"""

from collections.abc import Iterator

from ...properties.case import Case
from ..condition import Clause, Condition
from .tried import Tried
from .variations import Variations


class Coincidence:
    def __init__(self, tried: Tried, vary: Variations) -> None:
        self._tried, self._vary = tried, vary
        self._moved: dict[tuple[str, Case], Case] = {}  # by a clause's formula, and the pass that was changed to meet it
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

    def _beyond(self, clause: Clause, fitted: Condition, *, failed: bool) -> list[Case]:
        rest = Condition(tuple(x for x in fitted.clauses if x != clause))
        return [x for x, own in self._tried.fails.items() if own is failed and not fitted.holds(x) and rest.holds(x)]

    def _inside(self, case: Case, clause: Clause, fitted: Condition) -> Case:
        """With as few parts of the shrunk case as that takes."""
        for part in self._vary.parts_in(clause.formula):
            case = case if fitted.holds(case) else self._vary.from_another(case, part, self._tried.case)
        return self._tried.as_a_trial(case)
