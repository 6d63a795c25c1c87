"""Hold the conditions of a row's faults against every case that it has seen."""

from collections.abc import Sequence
from dataclasses import replace

from ..outcome import Kind, Outcome
from ..properties.case import Case
from .condition import Condition, Counts, shared_clauses
from .evidence import Evidence, is_silent
from .explain.needs import naming_the_tensor
from .finding import Finding
from .investigate import Investigation
from .known import Known, Register


class Reviewer:
    def __init__(self, register: Register, evidence: Evidence) -> None:
        self._register, self._evidence = register, evidence
        self._works: dict[Case, Investigation] = {}  # by their shrunk cases

    def add(self, work: Investigation) -> None:
        self._works[work.finding.case] = work

    def review(self) -> None:
        """A condition is reviewed again if a trial made for a later one has passed inside it.

        A side that others cover is set aside: each would else be fitted to what the others leave. One that has been
        widened to another fault's failures is covered only with that fault's help.
        """
        faults = self._register.faults
        needless = self._needless([known.sides for known in faults])
        for known in faults:
            own = frozenset(side.case for side in known.sides)
            known.set_aside = self._needless([known.sides]) if own <= needless else own & needless
        places = [(x, at) for x in faults for at, side in enumerate(x.sides) if side.case not in x.set_aside]
        try:
            seen = [self._review(*place) for place in places]
            for (known, at), passed in zip(places, seen, strict=True):
                condition, new = known.sides[at].condition, (x for x in self._evidence.passed if x not in passed)
                if condition and any(map(condition.holds, new)):
                    self._review(known, at)
        finally:
            for known in faults:
                known.set_aside = frozenset()

    def _review(self, known: Known, at: int) -> set[Case]:
        """Returns the cases that have passed so far."""
        (work := self._works[known.sides[at].case]).review(self._evidence)
        known.sides[at] = work.finding
        return set(self._evidence.passed)

    def widen_to(self, case: Case, outcome: Outcome) -> Known | None:
        """The fault whose condition was only too narrow for this failure, if there is one.

        Otherwise a second condition would be fitted to what the first leaves over, and neither would be the true one.
        """
        for known in self._register.faults if outcome.kind is Kind.WRONG_VALUE else ():
            for at, side in enumerate(known.sides):
                if outcome.cause in side.causes:
                    covers = (work := self._works[side.case]).widen_to(case)
                    known.sides[at] = work.finding
                    if covers:
                        return known
        return None

    def uncovered(self) -> dict[Case, Outcome]:
        """Failures that a known fault could cause, but which none accounts for."""
        register = self._register
        failures = self._evidence.failures({cause for known in register.faults for cause in known.may_show_as})
        taken = {case for known in register.faults for case in (*known.taken, *(side.case for side in known.sides))}
        return {case: x for case, x in failures.items() if case not in taken and not register.covers(case, x)}

    def _needless(self, faults: Sequence[Sequence[Finding]]) -> frozenset[Case]:
        """The shrunk cases of the sides whose failures all lie inside the conditions of others.

        Of two that cover each other's, the one with fewer passes inside it stays, or else the first.
        """

        def passes_inside(side: Finding) -> int:
            return sum(map(side.condition.holds, self._evidence.free_of(side.causes))) if side.condition else 0

        needless: set[Case] = set()
        sides = [(fault, side) for fault in faults for side in fault]
        for fault, side in sorted(sides, key=lambda pair: passes_inside(pair[1]))[::-1] if sides[1:] else ():
            alike = (x for known, x in sides if known is fault or x.causes & side.causes)
            others = [x.condition for x in alike if x is not side and x.case not in needless]
            if self._is_covered(side, others):
                needless.add(side.case)
        return frozenset(needless)

    def _is_covered(self, side: Finding, others: Sequence[Condition | None]) -> bool:
        """Whether every failure inside its condition lies inside one of those."""
        own = filter(side.condition.holds, self._evidence.failures(side.causes)) if side.condition else ()
        return bool(side.condition) and all(any(x and x.holds(case) for x in others) for case in (side.case, *own))

    def concluded(self) -> dict[Known, Finding]:
        """Each fault with its counts. One that has only needless sides is left out."""
        left, found, needless = self.uncovered(), {}, self._needless([x.sides for x in self._register.faults])
        for known in (x for x in self._register.faults if any(side.case not in needless for side in x.sides)):
            elsewhere = known.taken | {case for case in left if left[case].cause in known.causes}
            left = {case: outcome for case, outcome in left.items() if case not in elsewhere}
            finding = self._narrowed(replace(known.finding, needless=needless, has_crashed=self._has_crashed(known)))
            finding = self._with_what_is_shared(finding)
            found[known] = self._counted(finding, elsewhere) if finding.either else finding
        return found

    def covered(self) -> list[Known]:
        """For a row that ends before its review: the faults whose failures all lie inside others' conditions."""
        needless = self._needless([known.sides for known in self._register.faults])
        return [known for known in self._register.faults if all(side.case in needless for side in known.sides)]

    def _has_crashed(self, known: Known) -> bool:
        """In a case that no other fault could account for."""
        return any(self._register.astray_in(case) == [known] for case in known.strayed)

    def unrefuted(self, finding: Finding) -> Finding:
        """For a row that ends before its review: with counts, if any case has passed inside its condition."""
        if finding.counts or not finding.either or any(x.case not in self._works for x in (finding, *finding.akin)):
            return finding
        others = [x.sides for x in self._register.faults if x.sides[0].case != finding.case]
        own = (x for x in self._register.faults if x.sides[0].case == finding.case)
        finding = replace(finding, has_crashed=any(map(self._has_crashed, own)))
        if (
            finding.akin
            and (fewer := replace(finding, needless=self._needless([(finding, *finding.akin), *others]))).either
        ):
            finding = fewer
        elsewhere = {case for case, outcome in self.uncovered().items() if outcome.cause in finding.causes}
        counted = self._counted(finding := self._narrowed(finding), elsewhere)
        return counted if counted.counts and (counted.counts.passed or counted.counts.undecided) else finding

    def _narrowed(self, finding: Finding) -> Finding:
        """Only for the report: until then, a fault claims every case with a huge tensor, since each may crash."""
        if condition := finding.condition:
            failed = [finding.case, *self._evidence.failures()]
            condition = naming_the_tensor(condition, failed, self._evidence.free_of(finding.causes))
        return replace(finding, condition=condition, akin=tuple(map(self._narrowed, finding.akin)))

    def _with_what_is_shared(self, finding: Finding) -> Finding:
        """Alone, if every case meets what one side or another adds to it, as with "padded, or not padded"."""
        either = finding.either
        if not (either[1:] and (shared := shared_clauses(either)) and (passed := self._evidence.passed)):
            return finding
        added = [Condition(tuple(x for x in each.clauses if x not in shared)) for each in either]
        if not all(any(x.holds(case) for x in added) for case in (*passed, *self._evidence.failures())):
            return finding

        def cut(side: Finding) -> Finding:
            if not side.condition or side.case in finding.needless:
                return side
            return replace(side, condition=replace(side.condition, clauses=shared))

        return replace(cut(finding), akin=tuple(map(cut, finding.akin)))

    def _counted(self, finding: Finding, elsewhere: set[Case]) -> Finding:
        def holds(case: Case) -> bool:
            return any(condition.holds(case) for condition in either)

        def is_inside(passed: Case) -> bool:
            """Fewer calls than a fault that comes and goes needs may well pass."""
            return passed.count >= finding.case.count and holds(passed)

        if finding.case.dtype != self._evidence.dtype:  # an earlier call's, of which the row has seen no others
            return finding
        either, sides = [condition.in_any_one_call for condition in finding.either], (finding, *finding.akin)
        works, causes = [self._works[x.case] for x in sides], {cause for x in sides for cause in x.causes}
        passed = self._evidence.free_of(causes)
        inside = [*filter(is_inside, passed)]
        in_doubt = sum(all(work.is_in_doubt(case) for work in works) for case in inside)
        hidden = sum(any(work.hid_it(case) for work in works) for case in inside)
        undecided = in_doubt + is_silent(causes) * sum(map(is_inside, self._evidence.undecided))
        outside = sum(not holds(case) and not self._register.claims(case, *finding.causes) for case in elsewhere)
        failed = {case: x for case, x in self._evidence.failures().items() if holds(case)}
        # A call that went on to show another fault has not crashed or hung.
        returned = (case for case, x in failed.items() if not x.is_fatal and self._register.claims(case, x.cause))
        survived = len([*returned]) if all(x.outcome.is_fatal for x in sides) else 0
        free = len(inside) - hidden - in_doubt + survived
        anothers = sum(not holds(case) for case in self._evidence.failures(causes)) - outside
        counts = Counts(
            len(failed) - survived, free, hidden, sum(not holds(x) for x in passed), outside, undecided, anothers
        )
        if counts.is_exact and not holds(finding.first_case):  # shrinking has led from another fault to this one
            finding = replace(finding, first_case=finding.case, map=None)
        return replace(finding, counts=counts)
