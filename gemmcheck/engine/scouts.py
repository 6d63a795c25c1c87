"""Scouts: on seats that no row has, they run the cases that a row is about to, and so compile for it in parallel."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from typing import IO, NamedTuple

from ..host.seats import Seat, seats_within
from ..outcome import HarnessError, Kind, Outcome
from ..properties.case import Case
from .blame import Blame
from .forecast import Forecast
from .process import KernelProcess
from .task import Task

_CASES_FOR_EACH = 48  # of the forecast
_SURVEY_INTERVAL, _FORECAST_INTERVAL, _IDLE_SECONDS = 0.25, 1.0, 10.0
# A row has all that it needs once so many cases have found their kernels on disk.
_WARM_AFTER = 150
# The row is left so many cases to compile itself. If a scout had the very next, the row would only wait for it.
_HEAD_START = 6
# A case is taken to share its compilation with a like one among so many before it.
_RECENT = 4


class Sighting(NamedTuple):
    case: Case
    outcome: Outcome
    history: list[Case]


class _Recalled(BaseException):
    pass


class Scouts:
    """They judge what they run, since a tuner that keeps its choice on disk will not tune again for the row itself.

    `may_run` has the last word on each case.
    """

    def __init__(self, task: Task, may_run: Callable[[Case], bool]) -> None:
        self._target, self._settings, self._may_run = task.target, task.settings, may_run
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._over, self._recalled = threading.Event(), threading.Event()  # no more cases; not even the present one
        self._started: set[threading.Thread] = set()  # those whose process has loaded the kernel
        self._forecast: Forecast | None = None
        self._row_is_at = self._scouts_are_at = 0  # in the forecast
        self._astray = False
        self._scouted: set[int] = set()
        self._free: list[Seat] = []
        self._warm_cases = _WARM_AFTER
        self._surveyed = self._foreseen = -math.inf
        self.sighting: Sighting | None = None  # the first fault
        self.doubt = ""  # of a crash that a scout was called back from
        self.suspects: list[tuple[Case, Outcome, Sequence[Case], str]] = []  # each with why it is no fault

    def follow(self, case: Case, outcome: Outcome, ahead: Callable[[], Iterable[Case]]) -> None:
        """Call it after each case of the row. `ahead` gives those to come, and is called only in a fork."""
        self._warm_cases = 0 if outcome.cold else self._warm_cases + 1
        unwanted = self._settings.in_process or self._settings.sanitize or self._over.is_set()
        if unwanted or self._warm_cases >= _WARM_AFTER:
            return
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if time.monotonic() > self._surveyed + _SURVEY_INTERVAL:
            self._recruit()
        with self._lock:
            expected = self._forecast.cases[self._row_is_at :][:1] if self._forecast else []
            self._astray |= expected not in ([], [case])
            self._row_is_at += 1
            length = _CASES_FOR_EACH * len(self._threads)
            stale = not self._forecast or self._astray or self._row_is_at > length // 2
            if length and stale and time.monotonic() > self._foreseen + _FORECAST_INTERVAL:
                self._drop_forecast()
                with suppress(OSError):  # the machine has no process to spare
                    self._forecast = Forecast(lambda: islice(ahead(), length))
                self._row_is_at = self._scouts_are_at = 0
                self._astray, self._foreseen = False, time.monotonic()

    def finish(self, tick: Callable[[], None], until: float) -> int:
        """Wait for the verdicts that are still out: the row may have used what a scout had just tuned.

        Returns how many had not come by `until`, a time since the epoch.
        """
        self._over.set()
        for thread in self._threads:
            while thread.is_alive() and time.time() < until:
                tick()
                thread.join(_SURVEY_INTERVAL)
        return sum(thread.is_alive() for thread in self._threads)

    def close(self) -> None:
        self._over.set()
        self._recalled.set()
        for thread in self._threads:
            thread.join()
        self._drop_forecast()

    def _drop_forecast(self) -> None:
        if self._forecast:
            self._forecast.close()
        self._forecast = None

    def _recruit(self) -> None:
        """A share of the seats that were free the last time too: a worker leaves its own between two rows."""
        seats, before = seats_within(self._settings.device, self._settings.processes), self._free
        self._free, self._surveyed = [seat for seat in seats if seat.is_free], time.monotonic()
        share = -(-len(self._free) // max(len(seats) - len(self._free), 1))
        for seat in reversed(self._free):
            if len(self._threads) < share and seat in before and (held := seat.borrow()):
                self._threads.append(thread := threading.Thread(target=self._scout, args=(seat, held), daemon=True))
                thread.start()

    def _scout(self, seat: Seat, held: IO[bytes]) -> None:
        settings = self._settings
        try:
            with held, closing(KernelProcess(self._target, settings.device, self._tick, place=seat.place)) as process:
                blame = Blame(process, settings.timeout, lambda *seen: self.suspects.append(seen))
                process.start()
                self._started.add(threading.current_thread())
                while seat.is_free and (case := self._wait_for_work()):
                    outcome = process.run(case, settings.timeout)
                    history = list(process.history)
                    try:
                        self._note(Sighting(case, blame.fair(case, outcome, history), history))
                    finally:
                        self.doubt = self.doubt or blame.unsettled
        except _Recalled:
            pass
        except (HarnessError, ValueError, OSError):  # the row does without, and meets the same if it matters
            self._over.set()

    def _note(self, seen: Sighting) -> None:
        outcome = seen.outcome
        if outcome.cold:
            self._warm_cases = 0
        if outcome.kind is Kind.HANG:  # it may only have waited for a build of the row's, which runs the case too
            self.suspects.append((*seen, "it was a scout that met it"))
        elif outcome.is_fault:
            self.sighting = self.sighting or seen
        if outcome.is_fatal or outcome.spoils:
            self._over.set()

    def _wait_for_work(self) -> Case | None:
        deadline = time.monotonic() + _IDLE_SECONDS
        while not self._over.is_set() and time.monotonic() < deadline:
            if case := self._next():
                return case
            time.sleep(0.02)
        return None

    def _next(self) -> Case | None:
        with self._lock:
            cases = self._forecast.cases if self._forecast else []
            for at in range(max(self._scouts_are_at, self._row_is_at + _HEAD_START), len(cases)):
                self._scouts_are_at = at + 1
                if cases[at].vast or likeness(cases[at]) in map(likeness, cases[max(at - _RECENT, 0) : at]):
                    continue
                case = replace(cases[at], calls="once", repeats=1, fence="").declaring(self._target.precision)
                if hash(case) not in self._scouted and self._may_run(case):
                    self._scouted.add(hash(case))
                    return case
        return None

    def _tick(self) -> None:
        if (self._recalled if threading.current_thread() in self._started else self._over).is_set():
            raise _Recalled


def likeness(case: Case) -> tuple[object, ...]:
    """What Triton, or a kernel's choice of tile, most often compiles anew for."""
    sizes = [{(size == 1, size % 16 == 0) for size in case.extents(dim)} for dim in "mnk"]
    formats = case.dtype, case.b_dtype, case.out_dtype, case.block_size
    return sizes, formats, {layout for _, layout in case.layouts}, case.config, case.empty
