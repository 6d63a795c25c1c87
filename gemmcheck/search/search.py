"""Search one target in one dtype for faults."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial

from ..faults.casefile import Entry
from ..faults.finding import Finding
from ..faults.report import report, try_script
from ..process.handle import open_process
from ..process.outcome import HarnessError, Kind, Loaded, Outcome
from ..properties.case import Case
from ..reports.results import Job, Replayed, Saved, Status
from . import tally
from .comparing import Comparer
from .course import Course
from .investigate import Investigation
from .known import Known, Register
from .replaying import record_of, replay_known, why_not
from .shapes import cases_of_shape
from .task import Task

_PUBLISH_INTERVAL = 1.0
# Each of these costs a new process, and a hang its timeout too.
_MOST = {Kind.HANG: 8, Kind.CRASH: 24}
_MOST_FAULTS = 8
_MOST_FINDINGS = 20  # those that turn out to be sides of one fault included
_ORDINARY_WORK = 10_000  # a case of more says nothing of how long the others take


class _Stop(BaseException):
    """Ends a search early, from however deep in a wait. Its text says why."""


class Search:
    """`publish` is given the job as it stands, now and then, and at the end however that comes.

    No new case starts after `share` seconds, and all work stops at `deadline`, a time since the epoch.
    """

    def __init__(
        self,
        task: Task,
        publish: Callable[[Job], None] = lambda job: None,
        *,
        share: float = math.inf,
        deadline: float = math.inf,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        self._task, self._target, self._settings = task, task.target, task.settings
        self._publish, self._cancelled = publish, cancelled
        self._started = self._published = time.time()
        self._share_ends, self._deadline = self._started + share, deadline
        self._space = self._accepted = task.target.space
        settings = task.settings
        self._process = open_process(task.target, settings.device, settings.in_process, self._tick, settings.sanitize)
        self._register = Register(self._space, task.known)
        self._fatal = dict.fromkeys(_MOST, 0)
        self._slowest = 0.0
        self._doubt = ""
        self.job = task.job()
        self._comparer = None
        if task.target.against and self.job.comparison:
            other = open_process(task.target.other, settings.device, settings.in_process, self._tick, settings.sanitize)
            run = partial(self._rerun, fresh=False, brief=False)
            self._comparer = Comparer(self.job.comparison, run, other, settings.timeout)

    def run(self) -> Job:
        """Raises ValueError if the target cannot be loaded."""
        job, cut_short = self.job, ""
        job.status = Status.RUNNING
        try:
            with closing(self._process), closing(self._comparer.process) if self._comparer else nullcontext():
                try:
                    self._tick()
                    loaded = self._process.start()
                    job.machine = loaded.machine
                    if loaded.unavailable:
                        job.status, job.reason = Status.SKIPPED, loaded.unavailable
                        return job
                    if self._comparer:
                        self._comparer.process.start()
                    self._search(loaded)
                except _Stop as stop:
                    cut_short = str(stop)
                except HarnessError as error:
                    self._doubt = cut_short = str(error)
            job.status, job.reason = tally.conclude(job, self._target, self._settings.device, cut_short)
            if self._doubt and job.status not in (Status.FAULT, Status.REFUSED):
                job.status, job.reason = Status.UNVERIFIED, self._doubt
            return job
        except BaseException as error:
            job.status = Status.FAULT if job.faults else Status.UNVERIFIED
            job.reason = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error)
            raise
        finally:
            self._update()

    def _search(self, loaded: Loaded) -> None:
        for entry in self._task.saved:
            self.job.saved.append(self._replay(entry))
        for case in self._task.cases:
            if self._register.recorded.covers(case):
                self.job.planned -= 1
                self._left_out(tally.AVOIDED)
            elif (outcome := self._try(case)).kind is Kind.REFUSAL and self._task.must_accept:
                self._doubt = f"the kernel refused a recorded call: {outcome.where}"
        if self._task.searches:
            self._follow(loaded)
        if self._comparer:
            self._comparer.shrink(self._space, self._settings.effort.explaining)

    def _replay(self, entry: Entry) -> Saved:
        if reason := why_not(entry, self._space, self._settings):
            return record_of(entry, Replayed.SKIPPED, reason)
        case = replace(entry.case, precision=self._target.precision)
        if entry.known:
            record = replay_known(entry, case, lambda case: self._rerun(case, fresh=True, brief=False))
            self._process.stop()
            return record
        if self._register.recorded.covers(case):
            return record_of(entry, Replayed.SKIPPED, "it lies inside a known fault")
        self.job.planned += 1
        outcome = self._try(case)
        if outcome.kind is Kind.SKIP:
            return record_of(entry, Replayed.SKIPPED, outcome.where)
        state = Replayed.FAILS if outcome.is_fault else Replayed.PASSES
        return record_of(entry, state, "" if outcome.is_pass else outcome.kind)

    def _follow(self, loaded: Loaded) -> None:
        job, settings, register = self.job, self._settings, self._register
        # Each row gets other cases, but a kernel that is renamed or moved keeps its own.
        seed = f"{settings.seed} {job.op} {job.path} {job.mode} {job.dtype}"
        hints = self._process.hints() if settings.effort.specials.count else []
        course = Course(self._space, job.dtype, settings, seed, loaded, hints)
        try:
            for sizes in settings.shapes:
                self._try_shape(sizes, cases_of_shape(sizes, self._space, course.drawn))
            for drawn, extra in course:
                if not extra and job.cases + sum(job.skips.values()) >= job.planned:
                    return
                case = drawn if course.probing else register.recorded.steer(register.steer(drawn))
                if not case or register.recorded.covers(case):
                    outcome = self._left_out(tally.AVOIDED)
                elif extra and register.is_fatal(case):  # it would use up the row's crashes
                    outcome = self._left_out("probes that a known fault would stop")
                else:
                    outcome = self._try(case)
                    job.planned += extra and outcome.kind is not Kind.REFUSAL
                course.learn(outcome)
                job.probing_refusals += course.probing and outcome.kind is Kind.REFUSAL
                if course.learned and not job.learned:
                    job.learned, job.probing_refusals = course.learned, job.refused
                    self._accepted = course.space
                if tally.refuses_too_much(job) or tally.avoids_too_much(job):
                    return
                if time.time() > self._share_ends and tally.may_stop(job):
                    raise _Stop("its share of the budget ran out")
        finally:
            job.untried |= course.untried()

    def _left_out(self, reason: str) -> Outcome:
        self.job.untried[reason] = self.job.untried.get(reason, 0) + 1
        self._tick()
        return Outcome(Kind.SKIP)

    def _try_shape(self, sizes: object, cases: Iterator[Case]) -> None:
        before = self.job.cases
        avoided = False
        for case in cases:
            if self._register.recorded.covers(case):
                avoided = bool(self._left_out(tally.AVOIDED))
            else:
                self._try(case)
        self.job.planned += self.job.cases - before
        if self.job.cases == before and not avoided:
            self._doubt = f"the kernel ran no case of the shape {sizes}"

    def _try(self, case: Case) -> Outcome:
        job, precision = self.job, self._target.precision
        case = replace(case, precision=precision)
        known_to_hang = any(known.finding.outcome.kind is Kind.HANG for known in self._register.faults)
        outcome = self._call(case, self._brief_timeout() if known_to_hang else self._settings.timeout)
        tally.record(job, case, outcome)
        if self._comparer:
            self._comparer.add(case, outcome)
        if outcome.is_fault:
            history = list(self._process.history)

            def fails(other: Case, fresh: bool) -> bool:
                return self._rerun(other, fresh, known_to_hang).cause == outcome.cause

            if not self._register.explains(case, outcome, fails):
                self._investigate(self._finding(case, outcome), history)
        if outcome.is_fatal:
            self._fatal[outcome.kind] += 1
            if self._fatal[outcome.kind] >= _MOST[outcome.kind]:
                raise _Stop(f"{_MOST[outcome.kind]} cases ended in a {outcome.kind}")
        return outcome

    def _finding(self, case: Case, outcome: Outcome) -> Finding:
        settings = self._settings
        return Finding(self._target, case, outcome, case, self.job.machine, settings.timeout, settings.sanitize)

    def _call(self, case: Case, timeout: float) -> Outcome:
        outcome = self._process.run(case, timeout)
        self.job.compilations += outcome.compilations
        self._slowest = max(self._slowest, 0 if case.work > _ORDINARY_WORK else outcome.seconds / case.count)
        if outcome.kind is Kind.CRASH and self._settings.in_process:
            tally.record(self.job, case, outcome)
            self.job.faults.append(report(self._finding(case, outcome)))
            raise _Stop("the crash has killed this process's CUDA context")
        return outcome

    def _rerun(self, case: Case, fresh: bool, brief: bool) -> Outcome:
        """Run a case that is no part of the search."""
        if fresh:
            self._process.stop()
        try:
            return self._call(case, self._brief_timeout() if brief else self._settings.timeout)
        except HarnessError as error:  # a faulty kernel may have damaged its process; the next is fresh
            return Outcome(Kind.SKIP, str(error))

    def _brief_timeout(self) -> float:
        """Enough to tell a hang that is already known. What gets reported has hung at full length."""
        return min(self._settings.timeout, max(1.5, 4 * self._slowest))

    def _investigate(self, first: Finding, history: list[Case]) -> None:
        """Shrink a fault, explain it and run its reproducer. The job holds the best report so far throughout."""
        faults, register = self.job.faults, self._register
        index = len(faults)

        def changed() -> None:
            faults[index:] = [report(work.finding)]

        space = self._accepted if first.case in self._accepted else self._space
        work = Investigation(first, space, self._rerun, register, self._settings.effort, changed)
        if first.outcome.kind is Kind.HANG:
            # A slow moment is no fault: a hang is not reported until it has happened again, at the full timeout.
            doubt, self._doubt = self._doubt, f"a call with {first.case.describe_sizes()} timed out once"
            if not work.settle(history):
                self._doubt += ", but not when tried again"
                return
            self._doubt = doubt
        changed()
        self._update()
        stop = None
        try:
            if first.outcome.kind is Kind.HANG or work.settle(history):
                if register.claims(work.finding.case, first.outcome.cause):  # as with a config that won by chance
                    del faults[index:]
                    return
                work.shrink()
                self._update()
                work.explain()
        except _Stop as error:
            if self._cancelled():
                raise
            stop = error
        self._process.stop()  # so that what the search does next has a short history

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
            faults[index] = try_script(faults[index], work.finding, self._keep_alive)
        if stop:
            raise stop
        if self._settings.stop_at_fault:
            raise _Stop("asked to stop at the first fault")
        if len(faults) >= _MOST_FAULTS or sum(1 + len(known.akin) for known in register.faults) >= _MOST_FINDINGS:
            raise _Stop("there is enough to go on with")

    def _tick(self) -> None:
        self._keep_alive()
        if time.time() > self._deadline:
            raise _Stop("the budget ran out")

    def _keep_alive(self) -> None:
        if self._cancelled():
            self._doubt = "stopped before it had finished"
            raise _Stop(self._doubt)
        if time.time() - self._published > _PUBLISH_INTERVAL:
            self._update()

    def _update(self) -> None:
        self._published = time.time()
        self.job.seconds = round(self._published - self._started, 2)
        self._publish(self.job)
