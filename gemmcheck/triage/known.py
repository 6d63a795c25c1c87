"""The faults that a row has found: which later failures are theirs, and how to search around them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..outcome import Kind, Outcome
from ..plan.avoiding import Avoidance
from ..properties.case import Case
from ..properties.relatives import alone
from ..properties.sizing import plainest
from ..properties.space import Space
from ..properties.values.families import SIMPLE
from .condition import HISTORY, INTERMITTENT, VALUES, Condition
from .explain.explainer import class_of
from .finding import Finding

# A fault with so many further conditions has no tidy one, and shrinking more of its cases would tell nothing.
_DIFFUSE = 2
# A wrong address shows as any of these, by where it happens to land.
_ADDRESSING = (Kind.WRONG_VALUE, Kind.STRAY_WRITE, Kind.STRAY_READ, Kind.CHANGED_INPUT)
# These are the host code's doing, and show wherever it makes a difference.
_ONE_CAUSE = (Kind.CHANGED_VIEW, Kind.OVERWRITTEN)


@dataclass
class Known:
    finding: Finding
    place: int = 0  # of its first failure, in the plan
    akin: list[Finding] = field(default_factory=list)

    def claims(self, case: Case, *causes: tuple[Kind, str]) -> bool:
        """With one of the causes, if any is given. A crash or a hang in an earlier call is one of the case."""
        return any(
            finding.condition and (not causes or finding.causes & {*causes}) and finding.condition.holds(call)
            for finding in (self.finding, *self.akin)
            for call in (case, *(case.before if finding.outcome.is_fatal else ()))
        )


class Register:
    def __init__(self, space: Space, recorded: Sequence[str] = ()) -> None:
        """`recorded` holds the conditions of the faults that were known before the run."""
        self._space = space
        self.recorded = Avoidance(space, recorded)
        self.faults: list[Known] = []

    def has(self, cause: tuple[Kind, str]) -> bool:
        return any(cause in known.finding.causes for known in self.faults)

    def claims(self, case: Case, *causes: tuple[Kind, str]) -> bool:
        return self.recorded.covers(case) or any(known.claims(case, *causes) for known in self.faults)

    def conditions(self, *, fatal_only: bool = False) -> tuple[str, ...]:
        """As formulas, for a process that makes cases of its own."""
        findings = (x for known in self.faults for x in (known.finding, *known.akin))
        return tuple(x.formula for x in findings if x.formula and (x.outcome.is_fatal or not fatal_only))

    def is_fatal(self, case: Case) -> bool:
        return any(known.finding.outcome.is_fatal and known.claims(case) for known in self.faults)

    def kin_of(self, finding: Finding) -> Known | None:
        for known in self.faults:
            ours, theirs = known.finding, finding
            if {*ours.outcome.accepted_by} & {*theirs.outcome.accepted_by}:
                return known
            if ours.causes & theirs.causes and ours.outcome.kind in _ONE_CAUSE:
                return known
            if ours.condition and theirs.condition and ours.condition.is_akin_to(theirs.condition):
                telling = ours.condition.needs or (
                    ours.condition.bounds and ours.condition.bounds == theirs.condition.bounds
                )
                astray = telling and _is_addressing(ours) and _is_addressing(theirs)
                if ours.causes & theirs.causes or astray:
                    return known
        return None

    def explains(self, case: Case, outcome: Outcome, fails: Callable[[Case, bool], bool]) -> bool:
        """Whether a failure belongs to a known fault whose condition is untidy. `fails(case, fresh)` tries a case.

        It does if it goes away with what that fault needs; or, if that needs nothing, stays when all is plain.
        """
        if self.claims(case, outcome.cause):
            return True
        for known in self.faults:
            if case.values not in SIMPLE and {*known.finding.outcome.accepted_by} & {*outcome.accepted_by}:
                return True
            wild = known.finding.outcome.kind is Kind.STRAY_WRITE or known.finding.is_bad_address
            if wild and outcome.kind is Kind.WRONG_VALUE and known.claims(case):
                return True
            if all(outcome.cause not in finding.causes for finding in (known.finding, *known.akin)):
                continue
            if (condition := known.finding.condition) is None:  # it could not be made to fail again
                if not fails(case, True):
                    return True
                continue
            unsteady = condition.needs & {HISTORY, INTERMITTENT}
            if not (unsteady or len(known.akin) >= _DIFFUSE or _same_precision(condition, case)):
                continue
            if not condition.needs:
                plain = replace(plainest(alone(case), self._space), values="signs", aliased=False)
                if plain in self._space and fails(plain, False):
                    return True
                continue
            without = case
            for clause in (clause for clause in condition.clauses if clause.need):
                without = next(clause.ways_out(without), without)
            if (unsteady or without != case) and without in self._space and not fails(without, HISTORY in unsteady):
                return True
        return False

    def steer(self, case: Case) -> Case:
        """A case like this one that no known fault claims, if there is one: a fault must not hide the next."""
        if not any(known.claims(case) for known in self.faults):
            return case
        case = replace(case, before=tuple(call for call in case.before if not self.is_fatal(call)))
        return next(self._escapes(case, case, 4), case)

    def _escapes(self, case: Case, origin: Case, depth: int) -> Iterator[Case]:
        findings = (finding for known in self.faults for finding in (known.finding, *known.akin))
        met = next((x.condition for x in findings if x.condition and x.condition.holds(case)), None)
        if met is None:
            yield case
        elif depth:
            for clause in sorted(met.clauses, key=lambda clause: (not clause.need, clause.trivial)):
                for other in clause.ways_out(case):
                    usable = other.empty <= origin.empty and other.work <= 4 * origin.work + 8
                    if usable and not met.holds(other) and other in self._space and other.fits:
                        yield from self._escapes(other, origin, depth - 1)


def _is_addressing(finding: Finding) -> bool:
    return finding.outcome.kind in _ADDRESSING or finding.is_bad_address


def _same_precision(condition: Condition, case: Case) -> bool:
    """Real values show every loss of precision, and real values' faults may show in any family."""
    own = {need.removeprefix(f"{VALUES}: ") for need in condition.needs if need.startswith(VALUES)}
    if not own or case.values in SIMPLE:
        return False
    found = class_of(case.values)
    return found in own or ("real" in {found, *own} and not {found, *own} & {"non-finite", "subnormals"})
