"""Search one target in one dtype for faults."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial

from ..host.seats import take_seat
from ..outcome import HarnessError, Kind, Loaded, Outcome
from ..plan.campaign import Step
from ..plan.course import Course
from ..plan.shapes import cases_of_shape
from ..properties.case import Case
from ..properties.declaring import written
from ..reports.results import Job, Status
from . import tally
from .replaying import Replayer
from .scouts import Scouts, likeness
from .task import Task
from .trials import OUT_OF_BUDGET, Enough, Stop, Trials

# Of its share of the budget, a row may wait so much more for its scouts.
_GRACE = 0.1
_OUT_OF_SHARE = "its share of the budget ran out"
_MARGIN = 1.5  # on the budget that a run is told it needs: what is left holds the slowest cases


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
        self._task, self._space, self._settings = task, task.target.space, task.settings
        self._started, self._share, self._deadline = time.time(), share, deadline
        self._course: Course | None = None
        self.job = task.job()
        seat, self._seated = take_seat(task.settings.device)
        self._trials = Trials(task, self.job, seat.place, publish, deadline, cancelled)
        self._recorded = self._trials.register.recorded

    def run(self) -> Job:
        """Raises ValueError if the target cannot be loaded."""
        job, trials, cut_short = self.job, self._trials, ""
        job.status = Status.RUNNING
        try:
            with self._seated, closing(trials):
                try:
                    loaded = trials.start()
                    if loaded.unavailable:
                        job.status, job.reason = Status.SKIPPED, loaded.unavailable
                        return job
                    try:
                        cut_short = self._search(loaded)
                    except Enough as enough:
                        cut_short = str(enough)
                    trials.finish()
                except Stop as stop:
                    cut_short = str(stop)
                except HarnessError as error:
                    trials.doubt = cut_short = str(error)
                with suppress(Stop):
                    trials.try_scripts()
            owed = self._owed() if cut_short else ""
            job.status, job.reason = tally.conclude(job, self._task.target, self._settings.device, cut_short, owed)
            if job.status is Status.UNVERIFIED and cut_short in (OUT_OF_BUDGET, _OUT_OF_SHARE):
                job.budget_needed = self._budget_needed()
            if trials.doubt and job.status not in (Status.FAULT, Status.REFUSED):
                job.status, job.reason = Status.UNVERIFIED, trials.doubt
            return job
        except BaseException as error:
            job.status = Status.FAULT if job.faults else Status.UNVERIFIED
            job.reason = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error)
            raise
        finally:
            trials.update()

    def _search(self, loaded: Loaded) -> str:
        """Returns why it ended early, if it did."""
        task, trials = self._task, self._trials
        Replayer(task, self.job, trials).run()
        avoided = []
        for done, case in enumerate(task.cases):
            if task.must_accept:
                trials.doubt = f"it stopped after {done} of the {len(task.cases)} cases of the recorded calls"
            if self._recorded.covers(case):
                self.job.planned -= 1
                self._left_out(tally.AVOIDED)
                avoided.append(f"one with {case.describe_sizes()} lies inside a known fault")
            else:
                trials.judge(case)
        if task.must_accept:
            missed = [*avoided, *self.job.refusals, *self.job.skips]
            trials.doubt = f"a recorded call was not judged: {missed[0]}" if missed else ""
        return self._follow(loaded) if task.searches else ""

    def _follow(self, loaded: Loaded) -> str:
        job, settings, trials, register = self.job, self._settings, self._trials, self._trials.register
        # Each row gets other cases, but a kernel that is renamed or moved keeps its own.
        seed = f"{settings.seed} {job.op} {job.path} {job.mode} {job.dtype}"
        hints = trials.process.hints() if settings.effort.specials.count else []
        course = self._course = Course(self._space, job.dtype, settings, seed, loaded, hints)
        raised, configs, steps, cut_short = 0, 0, self._steps(course), ""
        scouts = Scouts(self._task, lambda case: not (self._recorded.covers(case) or register.is_fatal(case)))
        try:
            for sizes in settings.shapes:
                self._try_shape(sizes, course)
            for drawn, extra in steps:
                case = drawn if course.probing else self._recorded.steer(register.steer(drawn))
                if not case or self._recorded.covers(case):
                    outcome = self._left_out(tally.AVOIDED)
                elif extra and (register.is_fatal(case) or trials.postponed.would_crash(case)):
                    outcome = self._left_out("probes that a known fault would stop")  # they use up the row's crashes
                else:
                    outcome = trials.judge(case, learning=course.probing and not course.learned)
                    # A case that raises has tested no more than one that is refused, so another takes its place.
                    raised += outcome.kind is Kind.EXCEPTION
                    again = outcome.kind is Kind.EXCEPTION and raised <= 4 * settings.effort.cases
                    job.planned += again or (extra and outcome.kind is not Kind.REFUSAL)
                course.learn(outcome)
                configs = max(configs, outcome.configs)
                if not loaded.mps:  # where each would make a faulty kernel's illegal access again
                    scouts.follow(drawn, outcome, partial(self._ahead, course, steps, configs))
                job.probing_refusals += course.probing and outcome.kind is Kind.REFUSAL
                if course.learned and not job.learned:
                    job.learned = written(course.learned, self._task.target.medium)
                    job.probing_refusals, trials.accepted = job.refused, course.space
                if tally.refuses_too_much(job):
                    break
                share = self._share * (1 - trials.postponed.share)
                if time.time() > self._started + share and tally.may_stop(job) and not self._may_overrun(course):
                    cut_short = _OUT_OF_SHARE
                    break
            if not (job.faults or trials.postponed):
                until = max(self._started + self._share, time.time() + _GRACE * self._share)
                for _ in range(scouts.finish(trials.tick, until)):
                    self._left_out("cases that a scout had not finished in the row's share of the budget")
            return cut_short
        finally:
            job.untried |= course.untried()
            job.planned += sum(course.owed().values()) if job.cases else 0
            scouts.close()
            trials.doubt = trials.doubt or scouts.doubt
            for seen in scouts.suspects:
                trials.suspect(*seen)
            if scouts.sighting and not job.faults and not trials.postponed:
                trials.adopt(*scouts.sighting)

    def _steps(self, course: Course) -> Iterator[Step]:
        for case, extra in course:
            if not extra and (self.job.done >= self.job.planned or tally.avoids_too_much(self.job)):
                break
            yield case, extra
        yield from course.closing()

    def _owed(self) -> str:
        """What a pass needs and the row has not tried, in words."""
        if self._course is None:
            return "its search" if self._task.searches else "all its cases" * (self.job.done < self.job.planned)
        return ", ".join(f"every {what}" for what in self._course.owed())

    def _seconds_in_all(self) -> float:
        """That the row would take, at its pace so far."""
        return (time.time() - self._started) * self.job.planned / max(self.job.done, 1)

    def _may_overrun(self, course: Course) -> bool:
        """A row that cannot pass yet goes on past its share, if half of the time that is left will do for it."""
        now = time.time()
        in_time = self._started + self._seconds_in_all() < (now + self._deadline) / 2 < math.inf
        return in_time and not self.job.faults and bool(course.owed())

    def _budget_needed(self) -> float:
        """For the whole run, if the rows to come are like this one. 0 if too little ran to tell."""
        if not self.job.done or not self._settings.budget or not self._started < self._deadline < math.inf:
            return 0
        left = self._deadline - self._started
        needed = self._settings.budget - left + _MARGIN * self._seconds_in_all() * left / min(self._share, left)
        return float(f"{max(needed, _MARGIN * self._settings.budget):.2g}")

    def _ahead(self, course: Course, steps: Iterator[Step], configs: int) -> Iterator[Case]:
        """The rest of the course, if each case passes, and compiles unless it is like the last. This uses it up."""
        left, last = self.job.planned - self.job.done, None
        for case, extra in steps:
            if (left := left - (not extra)) < 0:
                return
            yield case
            kind = Kind.REFUSAL if course.probing else Kind.PASS
            course.learn(Outcome(kind, compilations=last != (last := likeness(case)), configs=configs))

    def _left_out(self, reason: str) -> Outcome:
        self.job.untried[reason] = self.job.untried.get(reason, 0) + 1
        self._trials.tick()
        return Outcome(Kind.SKIP)

    def _try_shape(self, sizes: Mapping[str, int], course: Course) -> None:
        before, avoided = self.job.cases, False
        for case in cases_of_shape(sizes, self._space, course.drawn):
            if self._recorded.covers(case):
                avoided = bool(self._left_out("cases of a requested shape, inside a known fault"))
            else:
                self._trials.judge(case)
        self.job.planned += self.job.cases - before
        if self.job.cases == before and not avoided:
            self._trials.doubt = f"the kernel ran no case of the shape {sizes}"
