"""The condition under which a fault shows: what to say of it, which cases meet it, and how a case can avoid it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from ..properties.case import Case
from ..properties.declaring import Claims

VALUES, LAYOUT, HISTORY, INTERMITTENT, PAST_INT32 = "values", "layout", "earlier calls", "repeats", "offsets past 2³¹"


# Whether a case fails as the shrunk one does; None if it cannot be tried.
Probe = Callable[[Case], bool | None]


@dataclass(frozen=True)
class Clause:
    subject: str  # what it is about, for telling faults apart; empty if that says nothing of the cause
    text: str
    formula: str  # the same, as a known fault's condition
    holds: Callable[[Case], bool]
    escapes: Callable[[Case], Iterable[Case]] = lambda case: ()  # cases like this one of which it does not hold
    need: bool = False  # of something that a plain case does not have; otherwise it is a bound, as on a size
    trivial: bool = False  # it asks only for more than one row, say, which any need of a stride implies
    claims: Claims = field(default_factory=dict, hash=False)  # that would leave it outside the domain

    def ways_out(self, case: Case) -> Iterator[Case]:
        with suppress(ValueError):  # the op has no such size
            yield from self.escapes(case)


def need(text: str, formula: str, holds: Callable[[Case], bool], *without: Callable[[Case], Case]) -> Clause:
    return Clause(text, text, formula, holds, lambda case: (change(case) for change in without), need=True)


@dataclass(frozen=True)
class Condition:
    clauses: tuple[Clause, ...] = ()
    free: tuple[str, ...] = ()  # what was varied and made no difference
    complete: bool = True  # or else time ran out before all had been varied

    def holds(self, case: Case) -> bool:
        return all(clause.holds(case) for clause in self.clauses)

    def __str__(self) -> str:
        text = " and ".join(clause.text for clause in self.clauses if clause.text) or "always, in all that was tried"
        text += f"; any {listed(self.free, 'and')}" if self.free else ""
        return text if self.complete else f"{text} (there was no time to vary everything)"

    @property
    def formula(self) -> str:
        """Without the sizes that are a matter of luck."""
        lucky = any(need.startswith(VALUES) for need in self.needs)
        kept = (x for x in self.clauses if x.need or not lucky or x.formula.startswith("dtype"))
        return " and ".join(clause.formula for clause in kept if clause.formula) or "always"

    @property
    def claims(self) -> Claims:
        """The declaration that avoids it and gives up least, if there is one that a kernel's author might mean."""
        needs = [clause.claims for clause in self.clauses if clause.need]
        options = needs or [clause.claims for clause in self.clauses if not clause.trivial]
        ranked = sorted(filter(None, options), key=_limits_a_size)
        return ranked[0] if ranked and self.complete and all(needs) else {}

    @property
    def needs(self) -> frozenset[str]:
        return frozenset(clause.subject for clause in self.clauses if clause.need)

    @property
    def bounds(self) -> frozenset[str]:
        """Where a fault lies in the values, the sizes that show it are a matter of luck."""
        if any(need.startswith(VALUES) for need in self.needs):
            return frozenset()
        telling = (x for x in self.clauses if not x.need and not (x.trivial and self.needs))
        return frozenset(clause.subject for clause in telling if clause.subject)

    def is_akin_to(self, other: "Condition") -> bool:
        """Whether two conditions are more likely to be sides of one fault than two faults."""
        if self.needs != other.needs:
            return self._reads_as(other) or other._reads_as(self)
        ours, theirs = self.bounds, other.bounds
        slight = {clause.subject for clause in (*self.clauses, *other.clauses) if clause.trivial}
        return ours == theirs or bool(ours & theirs - slight) or bool(self.needs and not (ours and theirs))

    def _reads_as(self, other: "Condition") -> bool:
        """A stray read meets NaN among the values as it does in the gaps of a layout, and at the same sizes."""
        ours, theirs = (
            {x.text for x in each.clauses if x.subject and not (x.need or x.trivial)} for each in (self, other)
        )
        in_gaps = bool(other.needs) and all(need.startswith(LAYOUT) for need in other.needs)
        return self.needs == {f"{VALUES}: non-finite"} and in_gaps and bool(ours & theirs)


def _limits_a_size(claims: Claims) -> bool:
    """That is the last resort, unless it only rules out 0."""
    return any(ends != (1, None) for ends in claims.get("ranges", {}).values())


def listed(words: Iterable[object], last: str = "or") -> str:
    *others, final = map(str, words)
    return f"{', '.join(others)} {last} {final}" if others else final
