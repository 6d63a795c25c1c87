"""Run the cases of one row, keep its record, and follow up each failure."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from ..executor.resource_errors import OUT_OF_MEMORY
from ..host.capacity import Place
from ..host.turns import SMALL_BYTES
from ..outcome import UNDER_MPS, HarnessError, Kind, Loaded, Outcome
from ..plan.schedule import draw
from ..properties.case import Case
from ..properties.formula import Formula
from ..properties.relatives import alone
from ..properties.strategies import cases_in
from ..reports.results import Job
from ..reproducer.report import report, suspect
from ..triage.casefile import with_passed
from ..triage.finding import Finding
from ..triage.investigate import Investigation
from ..triage.known import Known, Register
from ..triage.mapping import map_of
from ..triage.passes import Passes
from ..triage.postponing import Postponed, scale_of
from ..triage.reproduce import with_history
from . import tally
from .blame import NOT_FOLLOWED_UP, Blame
from .comparing import Comparer
from .process import open_process
from .scripts import Scripts
from .task import Task

OUT_OF_BUDGET = "the budget ran out"
_PUBLISH_INTERVAL = 1.0
_BRIEF_SECONDS = 1.5  # few right calls go so long without a sign of life
# Each of these costs a new process, and a hang its timeout too.
_MOST = {Kind.HANG: 8, Kind.CRASH: 24}
_MOST_FAULTS = _MOST_SUSPECTS = 8
_MOST_FINDINGS = 20  # those that turn out to be sides of one fault included
# A kernel that compiles for each size could spend a whole budget on its first fault. Shrinking and explaining each
# get so much of what is left.
_SHARE_OF_THE_REST, _FEWEST_SECONDS = 0.12, 20
# A row that stops at a fault first tries so many cases inside its condition, from so many that are drawn.
_TRIED_INSIDE, _DRAWN_FOR_THEM = 24, 240
_ORDINARY_WORK = 10_000  # a case of more says nothing of how long the others take


class Stop(BaseException):
    """Ends a search early, from however deep in a wait. Its text says why."""


class Enough(Stop):
    """Ends the search, but leaves time to finish its reports."""


class Trials:
    def __init__(
        self,
        task: Task,
        job: Job,
        place: Place,
        publish: Callable[[Job], None],
        deadline: float,
        cancelled: Callable[[], bool],
    ) -> None:
        self._job, self._target, self._settings = job, task.target, task.settings
        self._publish, self._deadline, self._cancelled = publish, deadline, cancelled
        self._started = self._published = time.time()
        target, settings = task.target, task.settings
        where = (settings.device, settings.in_process, self.tick, settings.sanitize, place)
        self.process = open_process(target, *where)
        self._blame = Blame(self.process, settings.timeout, self.suspect)
        self._comparer = job.comparison and Comparer(
            job.comparison,
            partial(self._rerun, fresh=False, brief=False),
            open_process(target.other, *where),
            settings.timeout,
        )
        self.register = Register(target.space, [entry.known.when for entry in task.known if entry.known])
        self.accepted = target.space  # or less, once that has been learned
        self.doubt = ""  # why the row cannot be verified
        self.postponed, self._scripts = Postponed(), Scripts(job.faults, place)
        self._passes, self._unshrunk = Passes(), list[Finding]()
        self._fatal = dict.fromkeys(_MOST, 0)
        self._slowest = 0.0
        self._overdue = math.inf  # a call of the search that has taken so long may be a hang

    def start(self) -> Loaded:
        self.tick()
        loaded = self.loaded = self.process.start()
        self._job.machine = loaded.machine
        if self._comparer:
            self._comparer.process.start()
        return loaded

    def finish(self) -> None:
        while self.postponed:
            share, waiting = 0.4 / len(self.postponed), self.postponed.pop()
            if not self.register.claims(waiting.finding.case, waiting.finding.outcome.cause):
                self._investigate(waiting.finding, waiting.history, share)
        if self._comparer:
            self._comparer.shrink(self.accepted, self._settings.effort.explaining)

    def try_scripts(self) -> None:
        """Wait for the reproducers, whatever the budget says."""
        for index, finding in self._report_the_rest():
            self._scripts.start(index, finding)
        self._scripts.wait(self._keep_alive)

    def _report_the_rest(self) -> list[tuple[int, Finding]]:
        rest = [self.postponed.pop().finding for _ in range(len(self.postponed))]
        # There is no time to tell them from a known fault of the same cause and scale.
        known = {(cause, scale_of(x.finding.case)) for x in self.register.faults for cause in x.finding.causes}
        rest = [*self._unshrunk, *(x for x in rest if (x.outcome.cause, scale_of(x.case)) not in known)]
        self._unshrunk = []
        self._job.faults += map(report, rest)
        return list(enumerate(rest, len(self._job.faults) - len(rest)))

    def close(self) -> None:
        self._scripts.close()
        self._report_the_rest()
        faults = self._job.faults
        passed = self._passes.beside(fault.when for fault in faults) if faults else []
        faults[:] = [replace(fault, case_file=with_passed(fault.case_file, passed)) for fault in faults]
        self.doubt = self.doubt or self._blame.unsettled
        self.process.close()
        if self._comparer:
            self._comparer.process.close()

    def judge(self, case: Case, learning: bool = False) -> Outcome:
        """Run a case of the search, or one that serves to learn the domain."""
        case, outcome, history = self._run_fairly(case.declaring(self._target.precision))
        self._record(case, outcome, history, learning)
        return outcome

    def judge_saved(self, case: Case, news: str) -> Outcome:
        """Run a case that has passed before, as `news` says. To refuse it now is a fault."""
        case, outcome, history = self._run_fairly(case)
        if outcome.is_refusal:
            outcome = replace(outcome, kind=Kind.REFUSAL_OF_SAVED)
        self._job.planned += 1
        if outcome.kind is Kind.REFUSAL_OF_SAVED or (outcome.is_fault and self.register.recorded.covers(case)):
            self.report_as_it_is(case, outcome, news)
        else:
            self._record(case, outcome, history, learning=False)
        return outcome

    def report_as_it_is(self, case: Case, outcome: Outcome, news: str) -> None:
        """A saved case is small already, and to shrink one inside a known fault would only lead back to that."""
        tally.record(self._job, case, outcome)
        if all((x.news, x.outcome.kind) != (news, outcome.kind) for x in self._unshrunk):
            self._unshrunk.append(replace(self._finding(case, outcome), news=news))
        if self._settings.stop_at_fault:
            raise Stop("asked to stop at the first fault")

    def _run_fairly(self, case: Case) -> tuple[Case, Outcome, list[Case]]:
        """The call that the outcome is of, which may be an earlier one; and what its process ran before."""
        outcome = self._first_try(case, self._brief_timeout() if self._known_to_hang else self._settings.timeout)
        history = list(self.process.history)
        outcome = self._blame.fair(case, outcome, history)
        if outcome.cause == (Kind.SKIP, OUT_OF_MEMORY) and case.peak_bytes <= SMALL_BYTES:
            self.doubt = self.doubt or f"memory ran out in a small case, with {case.describe_sizes()}"
        return outcome.earlier or case, replace(outcome, earlier=None), history

    @property
    def _known_to_hang(self) -> bool:
        return any(known.finding.outcome.kind is Kind.HANG for known in self.register.faults)

    def _record(self, case: Case, outcome: Outcome, history: list[Case], learning: bool) -> None:
        tally.record(self._job, case, outcome)
        if self._comparer:
            self._comparer.add(case, outcome)
        if outcome.is_fault:
            self._follow_up(self._finding(case, outcome), history, self._known_to_hang, learning)
        if outcome.is_fatal:
            self._fatal[outcome.kind] += 1
            if self._fatal[outcome.kind] >= _MOST[outcome.kind]:
                raise Enough(f"{_MOST[outcome.kind]} cases ended in a {outcome.kind}")

    def adopt(self, case: Case, outcome: Outcome, history: list[Case]) -> None:
        """A failure that another process has seen, to be followed up when the row finishes."""
        case, outcome = outcome.earlier or case, replace(outcome, earlier=None)
        tally.record(self._job, case, outcome)
        self.postponed.add(self._finding(case, outcome), history, counts=False)

    def suspect(self, case: Case, outcome: Outcome, history: Sequence[Case], why_no_fault: str) -> None:
        """Keep the case of a crash or a hang that is not reported as a fault, unless its like has been."""
        kept, seen = self._job.suspects, suspect(self._finding(with_history(case, history), outcome), why_no_fault)
        if len(kept) < _MOST_SUSPECTS and not self.register.has(outcome.cause) and seen not in kept:
            kept.append(seen)

    def run_apart(self, case: Case) -> Outcome:
        """Run a case in a process of its own, and leave it out of the record."""
        outcome = self._blame.fair(case, self._rerun(case, fresh=True, brief=False), ())
        self.process.stop()
        return outcome

    def _follow_up(self, finding: Finding, history: list[Case], brief: bool, learning: bool) -> None:
        case, outcome = finding.case, finding.outcome

        def fails(other: Case, fresh: bool) -> bool:
            again = self._rerun(other, fresh, brief)
            return again.repeats(outcome) if other == case else again.cause == outcome.cause

        if self.postponed.has_smaller(finding) or self.register.explains(case, outcome, fails):
            return
        if not self._can_wait(outcome, learning):
            self._investigate(finding, history)
        elif due := self.postponed.add(finding, history, counts=not learning):
            self._investigate(due.finding, due.history)

    def _can_wait(self, outcome: Outcome, learning: bool) -> bool:
        """Exceptions are loud, and often many. Where a new process takes seconds, so does each trial that crashes."""
        costly = self.process.slow_to_start and not self._settings.stop_at_fault
        if outcome.kind is Kind.EXCEPTION:
            return costly or any(fault.kind == Kind.EXCEPTION for fault in self._job.faults)
        return costly and (outcome.kind is Kind.CRASH or (learning and self._fatal[Kind.CRASH] > 0))

    def _finding(self, case: Case, outcome: Outcome) -> Finding:
        settings = self._settings
        found = Finding(self._target, case, outcome, case, self._job.machine, settings.timeout, settings.sanitize)
        return replace(found, map=map_of(case, outcome))

    def _call(self, case: Case, timeout: float, measured: bool = False) -> Outcome:
        outcome = self.process.run(case, timeout, measured)
        self._job.compilations += outcome.compilations
        self._slowest = max(self._slowest, 0 if case.work > _ORDINARY_WORK else outcome.seconds / case.count)
        self._passes.add(case, outcome)
        if outcome.kind is Kind.CRASH and self.loaded.mps:  # where it may as well have been another's
            self.doubt = f"a crash was not tried again: {UNDER_MPS}"
            self.suspect(case, outcome, self.process.history, UNDER_MPS)
            raise Stop(self.doubt)
        if outcome.kind is Kind.CRASH and self._settings.in_process:
            tally.record(self._job, case, outcome)
            self._job.faults.append(report(self._finding(case, outcome)))
            raise Stop("the crash has killed this process's CUDA context")
        return outcome

    def _first_try(self, case: Case, timeout: float) -> Outcome:
        """The budget does not cut short a call that is overdue, or a kernel that hangs could pass."""
        if not (case.sampled and self._settings.device == "cpu"):  # which is given up, and never blamed
            self._overdue = _BRIEF_SECONDS
        try:
            return self._call(case, timeout, measured=True)
        finally:
            self._overdue = math.inf

    def _rerun(self, case: Case, fresh: bool, brief: bool) -> Outcome:
        """Run a case that is no part of the search."""
        if fresh:
            self.process.stop()
        try:
            outcome = self._call(case, self._brief_timeout() if brief else self._settings.timeout)
        except HarnessError as error:  # a faulty kernel may have damaged its process; the next is fresh
            return Outcome(Kind.SKIP, str(error))
        return Outcome(Kind.SKIP, "one of its earlier calls fails") if outcome.earlier else outcome

    def _try_inside(self, finding: Finding) -> None:
        """Some cases of its condition may pass. They are worth keeping, and no search is going to meet them."""
        if not finding.formula or finding.outcome.is_fatal or finding.outcome.spoils:
            return
        space, settings = self.accepted, self._settings
        drawn = draw(cases_in(space, self._job.dtype, settings.effort.extent), str(settings.seed), space)
        cases = (replace(alone(x), config=finding.case.config) for x in islice(drawn, _DRAWN_FOR_THEM) if not x.empty)
        deadline = time.time() + settings.effort.explaining / 8
        for case in islice(filter(Formula(finding.formula, space.op).holds, cases), _TRIED_INSIDE):
            if time.time() > deadline or self._rerun(case.declaring(self._target.precision), False, False).is_fatal:
                return

    def _brief_timeout(self) -> float:
        """Enough to tell a hang that is already known. What gets reported has hung at full length."""
        return min(self._settings.timeout, max(_BRIEF_SECONDS, 4 * self._slowest))

    def _investigate(self, first: Finding, history: list[Case], share: float = _SHARE_OF_THE_REST) -> None:
        """Shrink a fault, explain it and run its reproducer. The job holds the best report so far throughout."""
        faults, register = self._job.faults, self.register
        index = len(faults)

        def changed() -> None:
            faults[index:] = [report(work.finding)]

        space = self.accepted if first.case in self.accepted else self._target.space
        seconds = max(share * (self._deadline - time.time()), _FEWEST_SECONDS)
        work = Investigation(first, space, self._rerun, register, self._settings.effort, changed, seconds)
        if first.outcome.kind is Kind.HANG and not self._hangs_again(work, history):
            return
        changed()
        self.update()
        stop = None
        try:
            if first.outcome.kind is Kind.HANG or work.settle(history):
                if register.claims(work.finding.case, *work.finding.causes):  # as with a config that won by chance
                    del faults[index:]
                    return
                work.shrink()
                self.update()
                work.explain()
                if self._settings.stop_at_fault:
                    self._try_inside(work.finding)
        except Stop as error:
            if self._cancelled():
                raise
            stop = error
        if work.finding.outcome.kind is not Kind.EXCEPTION or not self.process.slow_to_start:
            self.process.stop()  # so that what the search does next has a short history

        if known := register.kin_of(work.finding):
            known.akin.append(work.finding)
            at = register.faults.index(known)
            merged = report(replace(known.finding, akin=tuple(known.akin)))
            faults[at] = replace(merged, reproduced=faults[at].reproduced, note=faults[at].note)
            del faults[index:]
        elif stop and index and not work.finding.condition and register.has(first.outcome.cause):
            del faults[index:]  # there was no time to tell it from the faults that are known
        else:
            register.faults.append(Known(work.finding))
            changed()
            self._scripts.start(index, work.finding)
        if stop:
            raise stop
        if self._settings.stop_at_fault:
            raise Stop("asked to stop at the first fault")
        silent = sum(fault.kind != Kind.EXCEPTION for fault in faults)
        if silent >= _MOST_FAULTS or sum(1 + len(known.akin) for known in register.faults) >= _MOST_FINDINGS:
            raise Stop("there is enough to go on with")

    def _hangs_again(self, work: Investigation, history: list[Case]) -> bool:
        """A slow moment is no fault: a hang is not reported until it has happened again, at the full timeout."""
        case, outcome = work.finding.case, work.finding.outcome
        doubt, self.doubt = self.doubt, f"a call with {case.describe_sizes()} timed out once"
        try:
            again = work.settle(history)
        except BaseException:
            self.suspect(case, outcome, history, NOT_FOLLOWED_UP)
            raise
        if again:
            self.doubt = doubt
        else:
            self.doubt += ", but not when tried again"
            self.suspect(case, outcome, history, "it did not recur")
        return again

    def tick(self) -> None:
        self._keep_alive()
        if time.time() > self._deadline and self.process.waited < self._overdue:
            raise Stop(OUT_OF_BUDGET)

    def _keep_alive(self) -> None:
        if self._cancelled():
            self.doubt = "stopped before it had finished"
            raise Stop(self.doubt)
        if time.time() - self._published > _PUBLISH_INTERVAL:
            self.update()

    def update(self) -> None:
        self._published = time.time()
        self._scripts.collect()
        self._job.seconds = round(self._published - self._started, 2)
        self._publish(self._job)
