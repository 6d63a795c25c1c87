"""From a failing case to a finding: make it fail at will, shrink it, and say why it fails."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Protocol, TypeVar

from ..outcome import Kind, Outcome
from ..plan.leads import draw
from ..properties.case import Case
from ..properties.extent import Extent
from ..properties.limits import MANY_CALLS, MAX_ELEMENTS, MAX_REPEATS
from ..properties.space import Space
from ..properties.values.families import SIMPLE
from ..settings import Effort
from .evidence import Evidence
from .explain.explainer import Explainer
from .explain.tried import CHEAP, COMPILED, COSTLY, JUDGED_SLOWLY, RECOMPILED, SLOW, Thrift
from .finding import Finding
from .known import Register
from .misalignment import least_misalignment
from .recompiling import Rations, held_sides
from .reproduce import Reproduction, reproduce
from .shrink import shrink
from .trying import Trying

T = TypeVar("T")
# Runs a case, in a fresh process if asked to.
Run = Callable[[Case, bool], Outcome]
# Gives the outcome of a case. It may call its second argument, for so many cases that are likely to be wanted next.
Ask = Callable[[Case, Callable[[int], Iterable[Case]]], Outcome]


class Runner(Protocol):
    builds_slowly: bool

    def in_one_process(self, steps: Callable[[Run], T], cases: Iterable[Case]) -> T:
        """For trials that depend on those before, and are about as large as these cases."""

    def side_by_side(self, *, fresh: bool, brief: bool) -> AbstractContextManager[Ask]:
        """For trials that do not. Each may need a fresh process, and a known hang only a brief timeout."""

    def run_groups(self, groups: Sequence[Sequence[Case]], *, fresh: bool, brief: bool) -> list[list[Outcome]]:
        """The same for groups, each up to its first case that does not pass."""

    def compute(self, function: Callable[[], T]) -> T: ...

    def untuned(self, case: Case) -> Case: ...


_SHRINKING_CALLS = 900
# Trials that may not be wanted, where each that fails costs a process. While CUDA contexts come and go, others wait.
_AHEAD_IF_FATAL = 2
# On a GPU each trial of a huge case costs seconds, and its exact sizes tell little.
_SECONDS_WHILE_HUGE = 25
# Shrinking makes a rare fault rarer, so its report asks for so many times the repeats.
_MORE_REPEATS = 4
_HEAVY = 2**20  # elements


def some_drawn(space: Space, dtype: str, extent: Extent) -> list[Case]:
    return [case for case in islice(draw(space, dtype, extent, "donors"), 20) if not case.empty]


class Investigation:
    """`finding` is the best so far, and `changed` is given it whenever it improves.

    Shrinking may take so many `seconds`, and so may explaining.
    """

    def __init__(
        self,
        first: Finding,
        space: Space,
        runner: Runner,
        register: Register,
        effort: Effort,
        changed: Callable[[Finding], None],
        seconds: float,
    ) -> None:
        self._seconds = seconds
        self.finding, self._kind = first, first.outcome.kind
        self._runner, self._register, self._effort, self._changed = runner, register, effort, changed
        self._space = space
        self._reproduction = Reproduction(first.case)
        self._outcomes: dict[Case, Outcome] = {}
        self._tried: dict[Case, bool] = {}  # in shrinking, and whether each failed
        self._leaves_off: Callable[[], bool] = bool
        self._explainer: Explainer | None = None
        self._trying: Trying | None = None

    def reproduce(self, history: Callable[[], Sequence[Case]]) -> bool:
        """Whether it can be made to fail in a fresh process."""
        reproduction = self._reproduced(history)
        if reproduction:
            self._reproduction = reproduction
            self.finding = replace(
                self.finding,
                case=reproduction.case,
                outcome=self._outcomes.get(reproduction.case, self.finding.outcome),
            )
        return reproduction is not None

    def find_misalignment(self) -> bool:
        """In place of all the other steps. Whether one layout or size makes it crash."""
        found = least_misalignment(self.finding.case, self._space, lambda x: self._outcomes_of([x]).get(x))
        if not found:
            return False
        case, outcome, condition = found
        self.finding = replace(self.finding, case=case, outcome=outcome, condition=condition)
        return True

    def shrink(self, *, unless: Callable[[], bool] = bool, may_start_over: bool = True) -> None:
        """It leaves off once `unless` holds, which may also keep it waiting."""
        self._find_what_is_held()
        start, self._leaves_off = self.finding, unless
        finished = self._shrink_from(start)
        if unless():
            return
        in_doubt = self.finding.case != start.case or self._kind is Kind.CRASH  # whose name may have changed
        if not self._reproduction.rare and in_doubt and not self._holds_up():
            # It has strayed to a case that needs its process's state; or, with a brief timeout, that is only slow.
            self.finding, finished = replace(start, crash_names=self.finding.crash_names), False
            if self._kind is not Kind.HANG:
                self._reproduction = replace(self._reproduction, fresh=True)
                finished = self._shrink_from(start)
        elif finished and may_start_over and self.finding.crash_names != start.crash_names:
            self.shrink(unless=unless, may_start_over=False)  # trials that crashed under the new name did not count
            return
        if self._reproduction.rare:
            finished = finished and self._shrink_from(self.finding)  # a trial may have missed it
            repeats = min(_MORE_REPEATS * self._reproduction.case.repeats, MAX_REPEATS)
            self.finding = replace(self.finding, case=replace(self.finding.case, repeats=repeats))
        outcome = replace(self.finding.outcome, accepted_by=self._declarations())
        self.finding = replace(self.finding, shrunk=finished, outcome=outcome)
        self._changed(self.finding)

    def _find_what_is_held(self) -> None:
        """Unless an earlier failure of the same cause has."""
        case, outcome = self.finding.case, self.finding.outcome
        if outcome.specialisations and not (outcome.is_fatal or outcome.spoils or case.vast):
            known = (x.held for x in self._register.sides if outcome.cause in x.causes and x.held)
            held = next(known, None) or held_sides(case, self._space, self._outcomes_of)
            self.finding = replace(self.finding, held=held)

    def _outcomes_of(self, cases: Sequence[Case]) -> dict[Case, Outcome]:
        usable = [case for case in cases if self._may_try(case)]
        return {case: ran[0] for case, ran in zip(usable, self._run_groups([[x] for x in usable]), strict=True)}

    def _declarations(self) -> tuple[str, ...]:
        """A wide bound may accept any fault in one case. Those are kept that accept most of its like, cut to fit."""
        case, first, names = self.finding.case, self.finding.first_case, self.finding.outcome.accepted_by
        families = dict.fromkeys(
            (case.values, first.values, *map(self.finding.target.space.family, ("signs", "integers")))
        )
        like = [replace(x, values=family) for x in (case, *[first] * (not first.vast)) for family in families]
        trials = {name: [replace(x, precision=(*x.precision, name)) for x in like] for name in names}
        with self._runner.side_by_side(fresh=False, brief=False) as ask:
            passes = {name: sum(ask(x, partial(islice, own)).is_pass for x in own) for name, own in trials.items()}
        needed = len(like) if case.values in SIMPLE else max(*passes.values(), len(families), 0)
        return tuple(name for name in names if passes[name] == needed)

    def _holds_up(self) -> bool:
        """Whether the shrunk case fails in a fresh process. A race may have become rare on the way down."""
        if reproduction := self._reproduced(list):
            self._reproduction, self.finding = reproduction, replace(self.finding, case=reproduction.case)
        return reproduction is not None

    def _reproduced(self, history: Callable[[], Sequence[Case]]) -> Reproduction | None:
        case, outcome = self.finding.case, self.finding.outcome
        return self._runner.in_one_process(
            lambda run: reproduce(case, outcome, history, partial(self._repetition, run)), [case]
        )

    def explain(self, evidence: Evidence | None = None) -> None:
        """Without `evidence`, from its own trials alone, so that the search has something to steer by."""
        finding, effort = self.finding, self._effort
        case = (
            replace(finding.case, repeats=self._reproduction.case.repeats) if self._reproduction.rare else finding.case
        )
        run = self._run_groups
        self._trying = Trying(finding.causes, run, self._may_try, self._is_anothers)
        self._trying.allow(min(effort.explaining, self._seconds))
        donors = self._runner.compute(partial(some_drawn, self._space, case.dtype, effort.extent))
        self._explainer = explainer = Explainer(
            case, finding.outcome, self._space, self._trying, donors, self._thrift()
        )
        if evidence:
            explainer.start_from(self._own_failures(evidence), evidence.free_of(finding.causes))
        explainer.learn(self._tried)
        self.finding = replace(finding, condition=explainer.condition)
        if self._kind is Kind.WRONG_VALUE and (larger := explainer.enlarged()) != case and self._may_shrink_to(larger):
            ((outcome,),) = run([[larger]])
            place = outcome.place and f"with {larger.describe_sizes()}, it is wrong at {outcome.place}"
            self.finding = replace(self.finding, place=place * (outcome.cause in finding.causes))

    def review(self, evidence: Evidence) -> None:
        """Make its condition agree with all that the row has seen."""
        if self._explainer and self._trying:
            self._trying.allow(min(self._effort.explaining, self._seconds))
            self._explainer.review(self._own_failures(evidence), evidence.free_of(self.finding.causes))
            self.finding = replace(self.finding, condition=self._explainer.condition)

    def widen_to(self, failed: Case) -> bool:
        """Whether its condition can be made to cover another failure."""
        if not (self._explainer and self._trying):
            return False
        self._trying.allow(min(self._effort.explaining, self._seconds))
        covers = self._explainer.widen_to(failed)
        self.finding = replace(self.finding, condition=self._explainer.condition)
        return covers

    def hid_it(self, passed: Case) -> bool:
        """Whether a case has failed with other values."""
        return bool(self._explainer and self._explainer.hiding.hid_it(passed))

    def is_in_doubt(self, passed: Case) -> bool:
        return bool(self._explainer and self._explainer.hiding.is_in_doubt(passed))

    def _own_failures(self, evidence: Evidence) -> list[Case]:
        return [case for case in evidence.failures(self.finding.causes) if not self._is_anothers(case)]

    def _as_run(self, case: Case) -> Case:
        """If the fault shows before any tuner has its say, a trial that gets so far need not tune."""
        return self._runner.untuned(case) if self.finding.outcome.configs < 2 and self._kind is Kind.EXCEPTION else case

    def _run_groups(self, groups: Sequence[Sequence[Case]]) -> list[list[Outcome]]:
        each = [[self._as_run(case) for case in group] for group in groups]
        return self._runner.run_groups(each, fresh=self._reproduction.fresh, brief=self._kind is Kind.HANG)

    def _thrift(self) -> Thrift:
        case, outcome, cases = self.finding.case, self.finding.outcome, self._effort.cases
        on_gpu = self.finding.machine["device"] == "cuda"
        costs_a_process = outcome.is_fatal or outcome.spoils or self._reproduction.fresh
        if self._kind is Kind.HANG or (costs_a_process and on_gpu) or case.elements > _HEAVY or case.count > MANY_CALLS:
            return COSTLY
        if self.finding.interpreted or costs_a_process or self._runner.builds_slowly:
            return SLOW
        if self.finding.held:
            return RECOMPILED.at_once() if on_gpu else RECOMPILED
        if on_gpu:
            return COMPILED.at_once()
        if case.spec.by_intervals:
            return JUDGED_SLOWLY
        return COMPILED if cases < CHEAP.width or case.elements > _HEAVY // 16 else CHEAP

    def _repetition(self, run: Run, case: Case, fresh: bool) -> Outcome | None:
        """A trial of the finding's own case. In other calls, a crash of another name may be another fault."""
        outcome, found = run(case, fresh), self.finding
        renamed = outcome.repeats(found.outcome) and outcome.cause not in found.causes
        if renamed and (case.before, case.config) == (found.case.before, found.case.config):
            self.finding = replace(found, crash_names=found.crash_names | {found.outcome.where, outcome.where})
        return self._if_alike(case, outcome)

    def _if_alike(self, case: Case, outcome: Outcome) -> Outcome | None:
        if outcome.cause not in self.finding.causes:
            return None
        self._outcomes[case] = outcome
        return outcome

    def _may_try(self, case: Case) -> bool:
        """A case that is known to crash or hang would cost a process, and tell nothing."""
        register = self._register
        if register.is_fatal(case) and not register.is_fatal(self.finding.case):
            return False
        return case in self._space and case.fits and not register.recorded.covers(case)

    def _may_shrink_to(self, case: Case) -> bool:
        """A case that another fault claims would fail for that reason, and the two would be confused."""
        return self._may_try(case) and not self._is_anothers(case)

    def _is_anothers(self, case: Case) -> bool:
        return self._register.claims(case, *self.finding.causes, besides=self.finding.case)

    def _shrink_from(self, start: Finding) -> bool:
        calls, on_gpu = 0, start.machine["device"] == "cuda"
        started, rations = time.monotonic(), Rations(start.case, self._space, start.held)

        def may_try(case: Case) -> bool:
            return rations.allow(case, self.finding.case) and self._may_shrink_to(case)

        def fails(case: Case, following: Iterator[Case]) -> bool:
            nonlocal calls, started
            asked, leaves_off = time.monotonic(), self._leaves_off()
            started += time.monotonic() - asked
            huge = on_gpu and self.finding.case.elements > MAX_ELEMENTS
            if leaves_off or time.monotonic() - started > min(_SECONDS_WHILE_HUGE if huge else math.inf, self._seconds):
                calls = _SHRINKING_CALLS
            if calls >= _SHRINKING_CALLS or not may_try(case):
                return False
            calls, compiles = calls + 1, rations.is_new(case)
            rations.spend(case)
            # Beside a quick trial, compilations that may not be wanted would only take the workers from the next.
            following = (x for x in following if compiles or not rations.is_new(x))
            likely = islice(filter(may_try, following), _AHEAD_IF_FATAL if start.outcome.is_fatal else None)
            alike = (
                self._if_alike(case, outcome := ask(self._as_run(case), partial(islice, map(self._as_run, likely))))
                is not None
            )
            self._tried |= {case: alike} if alike or outcome.is_pass else {}
            return alike

        with self._runner.side_by_side(fresh=self._reproduction.fresh, brief=self._kind is Kind.HANG) as ask:
            for case in shrink(start.case, self._space, fails):
                self.finding = replace(self.finding, case=case, outcome=self._outcomes[case])
                self._changed(self.finding)
        return calls < _SHRINKING_CALLS
