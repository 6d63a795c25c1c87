"""The faults that a row has found: which later failures are theirs, and how to search around them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ..outcome import Kind, Outcome
from ..plan.avoiding import Avoidance
from ..properties.case import Case
from ..properties.moves.relatives import alone
from ..properties.moves.sizing import plainest
from ..properties.space import Space
from ..properties.values.families import SIMPLE
from .condition import HISTORY, INTERMITTENT, VALUES, Condition
from .explain.needs import class_of
from .finding import Finding

# A fault with so many further conditions has no simple one, and shrinking more of its cases would tell nothing.
_DIFFUSE = 3
_LIKE_CASES, _KEEPS_CRASHING = 4, 2
# A wrong address shows as any of these, by where it happens to land.
_ADDRESSING = (Kind.WRONG_VALUE, Kind.STRAY_WRITE, Kind.STRAY_READ, Kind.CHANGED_INPUT)
# These are the host code's doing, and say what it did. One that says the same is the same fault, wherever it shows.
ONE_CAUSE = (Kind.CHANGED_VIEW, Kind.OVERWRITTEN, Kind.WRONG_RESULT, Kind.EXCEPTION, Kind.REFUSAL_IN_DOMAIN)


@dataclass(eq=False)
class Known:
    sides: list[Finding]  # shrunk cases that are taken for one fault, each with its condition
    place: int = 0  # of its first failure, in the plan
    taken: set[Case] = field(default_factory=set)  # for it, though no condition holds of them
    strayed: list[Case] = field(default_factory=list)  # crashes inside its condition that a silent fault accounts for
    set_aside: frozenset[Case] = (
        frozenset()
    )  # the shrunk cases of sides that claim nothing, while the rest are reviewed

    @property
    def is_fatal(self) -> bool:
        """Whether its cases are likely to cost a process."""
        return self.sides[0].outcome.is_fatal or len(self.strayed) >= _KEEPS_CRASHING

    @property
    def finding(self) -> Finding:
        return replace(self.sides[0], akin=tuple(self.sides[1:]))

    @property
    def causes(self) -> set[tuple[Kind, str]]:
        return {cause for side in self.sides for cause in side.causes}

    @property
    def may_show_as(self) -> set[tuple[Kind, str]]:
        """A wild address may land in the output too."""
        wild = self.sides[0].outcome.kind is Kind.STRAY_WRITE or self.sides[0].is_bad_address
        return self.causes | ({Outcome(Kind.WRONG_VALUE).cause} if wild else set())

    def claims(self, case: Case, *causes: tuple[Kind, str], besides: Case | None = None) -> bool:
        """With one of the causes, if any is given. A crash or a hang in an earlier call is one of the case."""
        return any(
            side.condition and (not causes or side.causes & {*causes}) and side.condition.holds(call)
            for side in self.sides
            if side.case != besides and side.case not in self.set_aside
            for call in (case, *(case.before if side.outcome.is_fatal else ()))
        )


class Register:
    def __init__(self, space: Space, recorded: Sequence[str] = ()) -> None:
        """`recorded` holds the conditions of the faults that were known before the run."""
        self._space = space
        self.recorded = Avoidance(space, recorded)
        self.faults: list[Known] = []

    @property
    def sides(self) -> list[Finding]:
        return [side for known in self.faults for side in known.sides]

    def has(self, cause: tuple[Kind, str]) -> bool:
        return any(cause in known.causes for known in self.faults)

    def claims(self, case: Case, *causes: tuple[Kind, str], besides: Case | None = None) -> bool:
        """`besides` is a shrunk case whose own condition does not count."""
        return self.recorded.covers(case) or any(known.claims(case, *causes, besides=besides) for known in self.faults)

    def covers(self, case: Case, outcome: Outcome) -> bool:
        """Whether a failure meets the condition of a fault that could make it fail so."""
        return self.recorded.covers(case) or any(outcome.cause in x.may_show_as and x.claims(case) for x in self.faults)

    def conditions(self, *, fatal_only: bool = False) -> tuple[str, ...]:
        """As formulas, for a process that makes cases of its own."""
        sides = ((known, side) for known in self.faults for side in known.sides if side.formula)
        return tuple(x.formula for known, x in sides if x.outcome.is_fatal or known.is_fatal or not fatal_only)

    def is_fatal(self, case: Case) -> bool:
        return any(known.is_fatal and known.claims(case) for known in self.faults)

    def crashes(self, case: Case) -> bool:
        return any(known.sides[0].outcome.kind is Kind.CRASH and known.claims(case) for known in self.faults)

    def kin_of(self, theirs: Finding) -> Known | None:
        for known, ours in ((each, side) for each in self.faults for side in each.sides):
            if {*ours.outcome.accepted_by} & {*theirs.outcome.accepted_by}:
                return known
            if ours.causes & theirs.causes and ours.outcome.kind in ONE_CAUSE:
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
        """Whether a failure belongs to a known fault. `fails(case, fresh)` tries a case."""
        if self.covers(case, outcome):
            return True
        known = next((x for x in self.faults if self._belongs_to(x, case, outcome, fails)), None)
        if known:
            known.taken.add(case)
        return known is not None

    def astray_in(self, case: Case) -> list[Known]:
        """The silent faults that may read or write astray in one of its calls."""
        silent = (x for x in self.faults if x.sides[0].outcome.kind in _ADDRESSING)
        return [x for x in silent if any(map(x.claims, (case, *case.before)))]

    def strayed_into(self, case: Case, space: Space, run: Callable[[list[Case]], list[Outcome]]) -> bool:
        """Whether a crash is that of a silent fault, whose wrong address has met an unmapped page for once.

        It is if the case meets that fault's condition; and of some like it that meet no fault's, one passes and none
        crashes. The others may be refused, or meet a fault that is not yet known.
        """
        silent, avoidance = self.astray_in(case), Avoidance(space, self.conditions())
        like = (x for _ in range(_LIKE_CASES * bool(silent)) if (x := avoidance.steer(case)) and x != case)
        outcomes = run([*dict.fromkeys(like)])
        if not any(x.is_pass for x in outcomes) or any(x.is_fatal for x in outcomes):
            return False
        silent[0].taken.add(case)
        for known in silent:
            known.strayed.append(case)
        return True

    def _belongs_to(self, known: Known, case: Case, outcome: Outcome, fails: Callable[[Case, bool], bool]) -> bool:
        """To a fault whose condition is not exact.

        It does if it goes away with what that fault needs; or, if that needs nothing, stays when all is plain.
        """
        first = known.sides[0]
        may_round = case.values not in SIMPLE or case.spec.by_intervals  # simple values do too, between two stages
        if may_round and {*first.outcome.accepted_by} & {*outcome.accepted_by}:
            return True
        if outcome.cause not in known.causes:
            return False
        if (condition := first.condition) is None:  # it could not be made to fail again, or only by chance
            return not fails(replace(case, repeats=1) if first.crashes_by_chance else case, True)
        unsteady, diffuse = condition.needs & {HISTORY, INTERMITTENT}, len(known.sides) > _DIFFUSE
        if diffuse and outcome.kind in ONE_CAUSE:
            return True
        if not (unsteady or diffuse or _same_precision(condition, case)):
            return False
        if not condition.needs:
            plain = replace(plainest(alone(case), self._space), values="signs", aliased=False)
            return plain in self._space and fails(plain, False)
        without = case
        for clause in condition.clauses:
            with suppress(ValueError):  # it does not go with the rest
                without = clause.without(without)
        return bool(unsteady or without != case) and without in self._space and not fails(without, HISTORY in unsteady)

    def steer(self, case: Case) -> Case:
        """A case like this one that no known fault claims, if there is one: a fault must not hide the next."""
        if not any(known.claims(case) for known in self.faults):
            return case
        case = replace(case, before=tuple(call for call in case.before if not self.is_fatal(call)))
        return Avoidance(self._space, self.conditions()).steer(case) or case


def _is_addressing(finding: Finding) -> bool:
    return finding.outcome.kind in (*_ADDRESSING, Kind.CRASH)


def _same_precision(condition: Condition, case: Case) -> bool:
    """Real values show every loss of precision, and real values' faults may show in any family."""
    own = {need.removeprefix(f"{VALUES}: ") for need in condition.needs if need.startswith(VALUES)}
    if not own or case.values in SIMPLE:
        return False
    found = class_of(case.values)
    return found in own or ("real" in {found, *own} and not {found, *own} & {"non-finite", "subnormals"})
