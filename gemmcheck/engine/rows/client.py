"""A row's link to the scheduler: what it has asked for, and when that is to stop."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ...outcome import HarnessError, Kind, Outcome
from ...plan.configs import pinned
from ...plan.rounds import Group, Planner, Ran, Together
from ...properties.case import Case
from ...properties.limits import MANY_CALLS
from ...triage.investigate import Ask, Run
from ..scheduler import URGENT, Inline, Scheduler, Slot, Ticket
from ..workers.program import Program

T = TypeVar("T")

OUT_OF_BUDGET = "the budget ran out"
CANCELLED = "the run was cancelled"
_BRIEF_SECONDS = 1.5  # few right calls go so long without a sign of life
_ORDINARY_WORK = 10_000  # a case of more says nothing of how long the others take
_TIMES_THE_SLOWEST = 4
_LONG_LOOP = 1.0  # seconds


class Stop(BaseException):
    """Ends a search early, from however deep in a wait. Its text says why."""


class Enough(Stop):
    """Ends the search, but leaves time to finish its reports."""


class Client:
    """All work stops at `deadline`, a time since the epoch. Any thread may use it.

    The thread that made it calls `meanwhile` several times a second in a wait. `noted` is told of each trial, and may
    raise to stop.
    """

    def __init__(
        self,
        scheduler: Scheduler | Inline,
        program: Program,
        timeout: float,
        deadline: float,
        cancelled: Callable[[], bool],
    ) -> None:
        self.scheduler, self.program, self.timeout = scheduler, program, timeout
        self.deadline, self.cancelled = deadline, cancelled
        self.meanwhile: Callable[[], None] = lambda: None
        self.noted: Callable[[Case, Outcome], None] = lambda case, outcome: None
        self._futures: set[Future[Any]] = set()
        self._slowest, self._closed = 0.0, False
        self._quickest: float | None = None  # of the calls that passed, in seconds
        self.builds_slowly = False  # as nvcc and Inductor do
        self.has_tuner = False
        self.hung_alone: dict[Case, Outcome] = {}  # in a new process, so that another try would only take as long again
        self._owner, self._others_stop = threading.get_ident(), False

    def submit(
        self,
        work: Callable[[Slot], T],
        rank: tuple[int, ...] = URGENT,
        *,
        cases: Iterable[Case] = (),
        alone: bool = False,
        stops: Callable[[float], bool] = lambda waited: False,
    ) -> "Future[T]":
        """It runs `cases`. It `stops` early if that says so, given how long the present call has taken."""

        def tick(waited: float) -> None:
            self._stop_at_a_stall()
            if self._closed or self.cancelled() or stops(waited):
                raise Stop(CANCELLED)

        cases = list(cases)
        needed = max((case.peak_bytes for case in cases), default=0)
        loops = any(case.count > MANY_CALLS and case.count * (self._quickest or 0) > _LONG_LOOP for case in cases)
        future = self.scheduler.submit(Ticket(self.program, work, tick, rank, needed, alone, loops))
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        return future

    def wait(self, future: "Future[Any]", *, until: float | None = None, unless: Callable[[], object] = bool) -> None:
        """Raises Stop at the deadline, or at `until` in its place. It returns early once `unless` gives anything."""
        owns = threading.get_ident() == self._owner
        while True:
            self._stop_at_a_stall()
            if self.cancelled() or (self._others_stop and not owns):
                raise Stop(CANCELLED)
            if time.time() > (self.deadline if until is None else until):
                raise Stop(OUT_OF_BUDGET)
            done = self.scheduler.wait(future)
            if owns:
                self.meanwhile()
            if done or unless():
                return

    def _stop_at_a_stall(self) -> None:
        if stall := self.scheduler.watchdog.stall:
            raise Stop(stall)

    @contextmanager
    def stopping_other_threads(self) -> Iterator[None]:
        """Meanwhile each of their waits raises Stop."""
        self._others_stop = True
        try:
            yield
        finally:
            self._others_stop = False

    def call(self, work: Callable[[Slot], T], *, cases: Iterable[Case] = (), alone: bool = False) -> T:
        return self._each([(work, cases)], alone=alone)[0]

    def compute(self, function: Callable[[], T]) -> T:
        return self.compute_each([function])[0]

    def in_one_process(self, steps: Callable[[Run], T], cases: Iterable[Case] = (), *, alone: bool = False) -> T:
        def run(slot: Slot, case: Case, fresh: bool) -> Outcome:
            outcome = self.hung_alone.get(case) or self._trial(case, fresh, self.timeout, slot)
            self.noted(case, outcome)
            return outcome

        return self.call(lambda slot: steps(partial(run, slot)), cases=cases, alone=alone)

    @contextmanager
    def side_by_side(
        self, *, fresh: bool = False, brief: bool = False, ended: dict[Case, Outcome] | None = None
    ) -> Iterator[Ask]:
        """Cases that are likely to be wanted next run meanwhile, on half of the executors.

        `ended`, if given, gets each outcome as it comes. What is likely is then asked anew, for all the executors.
        """
        futures: dict[Case, Future[Outcome]] = {}
        wide = ended is not None

        def has_news() -> bool:
            done = (x for x, future in futures.items() if future.done() and not future.cancelled() and wide)
            news = {x: futures[x].result() for x in done if x not in (ended or ()) and not futures[x].exception()}
            if ended is not None:
                ended.update(news)
            return bool(news)

        def start(case: Case, likely: Callable[[int], Iterable[Case]]) -> None:
            for future in futures.values():
                future.cancel()
            timeout, more = self.brief_timeout if brief else self.timeout, self.scheduler.width // (2 - wide)
            for each in (case, *(likely(more) if more > 1 + wide else ())):
                if each not in futures or futures[each].cancelled():
                    futures[each] = self.submit(partial(self._trial, each, fresh, timeout), cases=[each])

        def ask(case: Case, likely: Callable[[int], Iterable[Case]]) -> Outcome:
            while case not in futures or futures[case].cancelled() or not futures[case].done():
                if wide or case not in futures or futures[case].cancelled():
                    start(case, likely)
                self.wait(futures[case], unless=has_news)
            self.noted(case, outcome := futures[case].result())
            return outcome

        try:
            yield ask
        finally:
            for future in futures.values():
                future.cancel()

    def run_groups(
        self, groups: Sequence[Sequence[Case]], *, fresh: bool = False, brief: bool = False, noted: bool = True
    ) -> list[list[Outcome]]:
        """Side by side, each up to its first case that does not pass. Only its last trial is `noted`."""

        def run(cases: Sequence[Case], slot: Slot) -> list[Outcome]:
            outcomes: list[Outcome] = []
            for case in cases:
                if not outcomes or outcomes[-1].is_pass:
                    outcomes.append(self._trial(case, fresh, self.brief_timeout if brief else self.timeout, slot))
            return outcomes

        results = self._each([(partial(run, cases), cases) for cases in groups])
        for cases, outcomes in zip(groups, results, strict=True) if noted else ():
            self.noted(cases[len(outcomes) - 1], outcomes[-1])
        return results

    def follow(self, planner: Planner, run: Callable[[list[Group]], list[list[Ran]]]) -> None:
        """Give a planner what it asks for, until it ends."""
        answer: Any = None
        with suppress(StopIteration):
            while True:
                asked = planner.send(answer)
                if isinstance(asked, Together):
                    answer = self.compute_each(asked.parts)
                else:
                    answer = self.compute(asked) if callable(asked) else run(asked)

    def compute_each(self, functions: Sequence[Callable[[], T]]) -> list[T]:
        return self._each([(partial(lambda x, slot: slot.process.compute(x), each), ()) for each in functions])

    def _each(self, works: Sequence[tuple[Callable[[Slot], T], Iterable[Case]]], *, alone: bool = False) -> list[T]:
        abandoned = False
        futures = [self.submit(work, cases=cases, alone=alone, stops=lambda waited: abandoned) for work, cases in works]
        try:
            for future in futures:
                self.wait(future)
        finally:
            abandoned = True
            for future in futures:
                future.cancel()
        return [future.result() for future in futures]

    def _trial(self, case: Case, fresh: bool, timeout: float, slot: Slot) -> Outcome:
        """Of a case that is no part of the search."""
        if fresh:
            slot.renew()
        try:
            outcome = slot.process.run(case, timeout)
        except HarnessError as error:  # a faulty kernel may have damaged its process; the next is fresh
            return Outcome(Kind.SKIP, str(error))
        self.note_traits(case, outcome)
        return (
            replace(outcome, kind=Kind.SKIP, where="an earlier call fails", earlier=None)
            if outcome.earlier
            else outcome
        )

    def untuned(self, case: Case) -> Case:
        """With a config, where a tuner would compile them all one after another."""
        return pinned(case, 0, 2) if self.has_tuner and case.config is None else case

    def note_traits(self, case: Case, outcome: Outcome) -> None:
        """Of the kernel, as soon as any case shows them."""
        self.has_tuner |= outcome.configs > 1
        self.builds_slowly |= outcome.compiled_otherwise
        self._slowest = max(self._slowest, 0 if case.work > _ORDINARY_WORK else outcome.seconds / case.count)
        if outcome.is_pass and not case.empty:
            self._quickest = min(self._quickest or math.inf, outcome.seconds / case.count)

    @property
    def brief_timeout(self) -> float:
        """Enough to tell a hang that is already known. What gets reported has hung at full length."""
        return min(self.timeout, max(_BRIEF_SECONDS, _TIMES_THE_SLOWEST * self._slowest))

    @staticmethod
    def is_overdue(waited: float) -> bool:
        """Whether a call that has taken so long may be a hang."""
        return waited >= _BRIEF_SECONDS

    def close(self) -> None:
        """End all its work."""
        self._closed, self.deadline = True, math.inf
        for future in [future for future in list(self._futures) if not future.cancel()]:
            while not self.scheduler.wait(future):
                pass
