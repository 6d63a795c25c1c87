"""The condition under which a fault shows: what to say of it, and which cases meet it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ..properties.case import Case
from ..properties.declaring import Claims
from ..properties.domain import LAYOUTS
from ..properties.formula import formula_of

VALUES, LAYOUT, HISTORY, INTERMITTENT = "values", "layout", "earlier calls", "repeats"
_USUALLY, _NEARLY_ALWAYS = 0.75, 0.95  # of the cases that meet a condition or have failed


@dataclass(frozen=True)
class Clause:
    subject: str  # what it is about, for telling faults apart; empty if that says nothing of the cause
    text: str
    formula: str
    need: bool = False  # of something that a plain case does not have; otherwise it is a bound, as on a size
    trivial: bool = False  # it asks only for more than one row, say, which any need of a stride implies
    of_one: str = ""  # "group" or "problem", if a case has several of which it may hold
    claims: Claims = field(default_factory=dict, compare=False)  # that would leave it outside the domain
    without: Callable[[Case], Case] = field(default=lambda case: case, compare=False)  # takes a need away


@dataclass(frozen=True)
class Condition:
    """All of its clauses hold. Those that speak of a group or a problem hold of the same one."""

    clauses: tuple[Clause, ...] = ()
    free: tuple[str, ...] = ()  # what was varied and made no difference
    complete: bool = True  # or else time ran out before it had been tested
    is_rough: bool = False  # it comes of few trials, since each was dangerous

    def holds(self, case: Case) -> bool:
        return formula_of(self.formula, case.spec).holds(case)

    @cached_property
    def formula(self) -> str:
        own = [clause.formula for clause in self.clauses if clause.of_one]
        bound = len(own) > 1 or any("not " in formula for formula in own)
        parts = [clause.formula for clause in self.clauses if not (bound and clause.of_one)]
        return " and ".join([*[f"any({' and '.join(own)})"] * bound, *parts]) or "always"

    @property
    def claims(self) -> Claims:
        """The declaration that avoids it and gives up least, if there is one that a kernel's author might mean."""
        needs = [clause.claims for clause in self.clauses if clause.need]
        options = needs or [clause.claims for clause in self.clauses if not clause.trivial]
        ranked = sorted(filter(None, options), key=lambda claims: ("without" not in claims, _limits_a_size(claims)))
        return ranked[0] if ranked and self.complete and (all(needs) or "without" in ranked[0]) else {}

    @property
    def needs(self) -> frozenset[str]:
        return frozenset(clause.subject for clause in self.clauses if clause.need)

    @property
    def is_by_luck(self) -> bool:
        """Where a fault lies in the values, which sizes show it may be chance."""
        return any(need.startswith(VALUES) for need in self.needs)

    @property
    def bounds(self) -> frozenset[str]:
        telling = (x for x in self.clauses if not x.need and not (x.trivial and self.needs))
        return frozenset(clause.subject for clause in telling if clause.subject and not self.is_by_luck)

    @property
    def in_any_one_call(self) -> "Condition":
        """Where a fault that comes and goes may show, though it takes repeats to be sure of it."""
        return Condition(tuple(clause for clause in self.clauses if clause.subject != INTERMITTENT))

    def is_akin_to(self, other: "Condition") -> bool:
        """Whether two conditions are more likely to be sides of one fault than two faults."""
        if self.needs ^ other.needs == {HISTORY, INTERMITTENT}:  # repeats are earlier calls too
            return self.bounds == other.bounds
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


_GUESS = " (this condition is a guess: it was not tested in full)"


class Counts(NamedTuple):
    """How the cases of a row stand to a fault's condition. Those that passed with nothing to multiply are left out."""

    failed: int  # inside it
    passed: int
    hidden: int  # passed inside it, but failed when tried with other values
    passed_outside: int
    failed_outside: int  # that were taken for this fault all the same
    undecided: int = 0  # passed inside it, on values that may have hidden the fault
    anothers: int = 0  # failed outside it in the same way, and were put down to another fault

    @property
    def is_exact(self) -> bool:
        return not (self.passed or self.failed_outside)

    def __str__(self) -> str:
        inside = f"{self.failed:,} failed" + f", {self.passed:,} passed" * bool(self.passed)
        inside += f", {self.hidden:,} passed until given new values" * bool(self.hidden)
        inside += f", {self.undecided:,} passed but could have hidden it" * bool(self.undecided)
        outside = f"{self.passed_outside:,} passed" + f", {self.failed_outside:,} failed" * bool(self.failed_outside)
        return f"of the inputs tried that meet this, {inside}; of the rest, {outside}"


def shared_clauses(either: Sequence[Condition]) -> tuple[Clause, ...]:
    return tuple(clause for clause in either[0].clauses if all(clause in other.clauses for other in either))


def in_words(either: Sequence[Condition], counts: Counts | None) -> str:
    """Any one of the conditions holds. `counts` is None if they have not been held against the whole run."""
    shared = shared_clauses(either)
    own = [_all_of([clause for clause in each.clauses if clause not in shared]) for each in either]
    text = _all_of(shared)
    if all(own):
        sides = _layouts_joined(own)
        options = " or ".join(f"({x})" if " and " in x else x for x in sides)
        text = f"{f'({options})' if sides[1:] else sides[0]} and {text}" if text else options
    if counts and (not counts.is_exact or counts.undecided or (counts.hidden and not text)):
        return _with_its_share(text, counts) + _GUESS * bool(text and not all(each.complete for each in either))
    free = [name for name in either[0].free if all(name in other.free for other in either)]
    text = (text or "always") + (f"; any {listed(free, 'and')}" if free else "")
    if any(each.is_rough for each in either):
        return f"{text} (from few trials, so it may be too wide)"
    tested = counts and all(each.complete for each in either)
    return text if tested else text + _GUESS


def _layouts_joined(sides: Sequence[str]) -> list[str]:
    """Sides that each only name layouts of one operand become one, as in "b is transposed or stepped"."""
    kinds: dict[str, list[str]] = {}
    for side in sides:
        subject, _, rest = side.partition(" is ")
        words = re.split(", | or ", rest)
        if {*words} <= {*LAYOUTS}:
            kinds.setdefault(subject, []).extend(words)
        else:
            kinds[side] = []
    return [f"{x} is {listed(sorted({*own}, key=LAYOUTS.index))}" if own else x for x, own in kinds.items()]


def _with_its_share(text: str, counts: Counts) -> str:
    """The condition comes first if it is nearly right."""
    inside = counts.failed + counts.passed + counts.hidden + counts.undecided
    share, others = (
        f"{counts.failed:,} of {inside:,}",
        f", and so did {counts.failed_outside:,} that do not meet it" * bool(counts.failed_outside),
    )
    part = counts.failed / max(inside + counts.failed_outside, 1)
    if part >= _USUALLY or counts.is_exact:
        often = "nearly always" if part >= _NEARLY_ALWAYS else "usually" if part >= _USUALLY else "on some values"
        return f"{often} when {text}: {share} such cases failed{others}" if text else f"{often}: {share} cases failed"
    if text and counts.passed_outside and not counts.failed_outside:
        return f"sometimes when {text}: {share} such cases failed" + ", and no other did so" * (not counts.anothers)
    return f"no precise condition was found: {share} cases failed{f' where {text}' * bool(text)}{others}"


def _all_of(clauses: Sequence[Clause]) -> str:
    own = [clause for clause in clauses if clause.of_one]
    texts = [clause.text for clause in clauses if not (len(own) > 1 and clause.of_one)]
    together = [f"{' and '.join(x.text for x in own)} in the same {own[0].of_one}"] if len(own) > 1 else []
    return " and ".join([*together, *texts])


def _limits_a_size(claims: Claims) -> bool:
    """That is the last resort, unless it only rules out 0."""
    return any(ends != (1, None) for ends in claims.get("ranges", {}).values())


def listed(words: Iterable[object], last: str = "or") -> str:
    *others, final = map(str, words)
    return f"{', '.join(others)} {last} {final}" if others else final
