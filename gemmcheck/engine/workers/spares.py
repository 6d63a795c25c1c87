"""Processes that have loaded a kernel and run nothing. Following up a failure takes several, one after another."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import closing, suppress

from ...host.capacity import Place
from .process import KernelProcess
from .program import Program
from .troubles import Troubles
from .watchdog import Watchdog

_POLL = 0.1


class _Spare(threading.Thread):
    """It starts a process, and ends that once it is `unwanted`, unless another has taken it over."""

    def __init__(self, program: Program, place: Place, troubles: Troubles, watchdog: Watchdog) -> None:
        super().__init__(daemon=True)
        self.process = KernelProcess(program, place, troubles, self._tick, watchdog)
        self.ready, self.unwanted = threading.Event(), threading.Event()
        self.start()

    def run(self) -> None:
        with closing(self.process):
            with suppress(Exception):  # so will the start of whoever wanted it, who can say why
                self.process.start()
            self.ready.set()
            self.unwanted.wait()

    def _tick(self) -> None:
        if self.unwanted.is_set():
            raise CancelledError


class Spares:
    """It keeps `count` for each kernel that is slow to load, from when one is first wanted. Any thread may use it."""

    def __init__(self, count: int, troubles: Troubles, watchdog: Watchdog) -> None:
        self._count, self._troubles, self._watchdog = count, troubles, watchdog
        self._waiting: dict[tuple[Program, Place], deque[_Spare]] = {}
        self._alive: list[_Spare] = []
        self._lock = threading.Lock()

    def resupply(self, program: Program, place: Place, tick: Callable[[], None], used: KernelProcess) -> None:
        """Hand over the one that began to start first, if this kernel has any."""
        with self._lock:
            if not (self._count and program.starts_slowly) or program.ended:
                return
            waiting = self._waiting.setdefault((program, place), deque())
            new = [_Spare(program, place, self._troubles, self._watchdog) for _ in range(len(waiting), 1 + self._count)]
            waiting += new
            self._alive = [x for x in self._alive if x.is_alive()] + new
            spare = waiting.popleft()
        try:
            while not spare.ready.wait(_POLL):
                tick()
            used.take_over(spare.process)
        finally:
            spare.unwanted.set()

    def end(self, program: Program) -> None:
        with self._lock:
            for key in [key for key in self._waiting if key[0] is program]:
                for spare in self._waiting.pop(key):
                    spare.unwanted.set()

    def close(self) -> None:
        """Its users have ended their work."""
        for spare in self._alive:
            spare.unwanted.set()
        for spare in self._alive:
            spare.join()
