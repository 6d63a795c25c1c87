"""Run rows side by side, on the one scheduler that a process has for each device."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from itertools import cycle, islice

from ..host.capacity import places
from ..reports import forms  # noqa: F401 (while the fork server starts, and not between the last row and the verdict)
from ..reports.results import Job, Status
from ..settings import Settings
from ..targets.target import Target
from .publishing import thinned
from .rows.client import Client, Stop
from .rows.row import Row
from .scheduler import Inline, Scheduler, Slot
from .task import Task
from .workers.program import Program
from .workers.spawner import Spawner, Surroundings

_ROWS_FOR_EACH_EXECUTOR, _FEWEST_ROWS = 2, 3  # at once: a row spends some of its time waiting for one reply
_STATES_A_SECOND = 10  # of all the rows together, news aside

_schedulers: dict[str, Scheduler] = {}
_lock = threading.Lock()


@contextmanager
def _scheduler_for(
    settings: Settings, surroundings: Surroundings, interrupted: Callable[[], bool] = bool
) -> Iterator[Scheduler | Inline]:
    """It lasts while any check uses it."""
    if settings.in_process:
        with closing(Inline()) as inline:
            yield inline
        return
    device = settings.device
    with _lock:
        if device not in _schedulers:
            Spawner.start(device, surroundings)  # which imports torch while the cards are counted
            room = places(device, interrupted)
            _schedulers[device] = Scheduler(list(islice(cycle(room), settings.processes or len(room))))
        scheduler = _schedulers[device]
        scheduler.watchdog.users.append(interrupted)
    try:
        yield scheduler
    finally:
        with _lock:
            if len(scheduler.watchdog.users) == 1:
                _schedulers.pop(device).close()
            scheduler.watchdog.users.remove(interrupted)


class Engine:
    """For one run's tasks. It stops at `deadline`, a time since the epoch, and as soon as it is `cancelled`."""

    def __init__(
        self,
        tasks: Sequence[Task],
        surroundings: Surroundings,
        deadline: float = math.inf,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        self._tasks, self._surroundings, self._deadline = tasks, surroundings, deadline
        self._stopped, self._broken_off = threading.Event(), threading.Event()
        self._interrupted = lambda: self._broken_off.is_set() or cancelled()
        self._cancelled = lambda: self._stopped.is_set() or self._interrupted()
        self._programs: dict[tuple[object, ...], Program] = {}
        self._rows_left = Counter(map(self._program, tasks))
        self.errors: list[Exception] = []  # of rows that could not start

    @contextmanager
    def started(self) -> Iterator["Engine"]:
        settings = self._tasks[0].settings
        with _scheduler_for(settings, self._surroundings, self._interrupted) as self.scheduler, self._interruptible():
            yield self

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        """After an interrupt or an error, all work stops, and no process is given long to end."""
        try:
            yield
        except BaseException:
            self._broken_off.set()
            raise

    def load(self, targets: Sequence[Target]) -> None:
        """Raises ValueError if any cannot be loaded, or the device is broken."""

        def load(slot: Slot) -> None:
            assert slot.program
            for process in (slot.process, *[slot.other] * bool(slot.program.target.against)):
                process.start()

        chosen = {self._program(x): x for x in self._tasks if any(x.target is target for target in targets)}
        clients = [self._client(task, math.inf) for task in chosen.values()]
        try:
            with self._interruptible(), suppress(Stop):  # after a stall, each row says so
                for client, future in [(client, client.submit(load)) for client in clients]:
                    client.wait(future)
                    future.result()
        finally:
            for client in clients:
                client.close()

    def run(self, publish: Callable[[Job], None]) -> list[Job]:
        """The rows that were begun. An interrupt ends them all, with what they have found, before it is passed on."""
        at_once = max(_ROWS_FOR_EACH_EXECUTOR * self.scheduler.width, _FEWEST_ROWS)
        if isinstance(self.scheduler, Inline):
            return [job for at in range(len(self._tasks)) if (job := self._run_row(at, 1, publish))]
        with ThreadPoolExecutor(at_once) as pool, self._interruptible():
            rows = [pool.submit(self._run_row, at, at_once, publish) for at in range(len(self._tasks))]
            wait(rows)
        return [job for row in rows if (job := row.result())]

    def _run_row(self, index: int, at_once: int, publish: Callable[[Job], None]) -> Job | None:
        task = self._tasks[index]
        if self._cancelled():
            return None
        share = (self._deadline - time.time()) / math.ceil((len(self._tasks) - index) / at_once)
        publish = thinned(publish, lambda: self.scheduler.waiters / _STATES_A_SECOND)
        row = Row(task, client := self._client(task, self._deadline), lambda job: publish(self._stated(job)), share)
        try:
            if row.run().faults and task.settings.stop_at_fault:
                self._stopped.set()
        except (ValueError, OSError) as error:
            self.errors.append(error)
        finally:
            self._rows_left[client.program] -= 1
            if not self._rows_left[client.program]:
                self.scheduler.end(client.program)
        return row.job

    def _stated(self, job: Job) -> Job:
        """A row that ends after a stall says so, and is no pass, whichever of its waits was cut short."""
        if job.finished and (stall := self.scheduler.watchdog.stall):
            job.status = Status.FAULT if job.faults else Status.UNVERIFIED
            job.reason = f"stopped early: {stall}" if job.faults else stall
        return job

    def _client(self, task: Task, deadline: float) -> Client:
        return Client(self.scheduler, self._program(task), task.settings.timeout, deadline, self._cancelled)

    def _program(self, task: Task) -> Program:
        """The rows of a target share their processes."""
        settings, key = task.settings, (*task.job().subject, id(task.target.kernel), task.settings.sanitize)
        if key not in self._programs:
            self._programs[key] = Program(task.target, settings.device, settings.sanitize, self._surroundings)
        self._programs[key].searched |= task.searches
        return self._programs[key]


def run_rows(
    tasks: Sequence[Task],
    surroundings: Surroundings,
    deadline: float,
    publish: Callable[[Job], None],
    cancelled: Callable[[], bool],
    ended: Callable[[], None] = lambda: None,
) -> list[Job]:
    """Raises ValueError if a target cannot be loaded, or its domain holds no case.

    Otherwise it calls `ended` after the last row, before it waits for the processes to end.
    """
    with Engine(tasks, surroundings, deadline, cancelled).started() as engine:
        jobs = engine.run(publish)
        if engine.errors:
            raise engine.errors[0]
        ended()
    return jobs
