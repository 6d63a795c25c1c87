"""Reproducers run beside the search: each spends most of its time on imports."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace

from ..host.capacity import Place
from ..reports.results import Fault
from ..triage.finding import Finding
from .script_runs import try_script

_AT_ONCE = 4


class Scripts:
    """`faults` is a row's own list, in which each gets its note."""

    def __init__(self, faults: list[Fault], place: Place) -> None:
        self._faults, self._place, self._closed = faults, place, threading.Event()
        self._pool = ThreadPoolExecutor(_AT_ONCE)
        self._running: dict[int, Future[Fault]] = {}

    def start(self, index: int, finding: Finding) -> None:
        self._running[index] = self._pool.submit(try_script, self._faults[index], finding, self._go_on, self._place)

    def collect(self) -> None:
        for index in [index for index, future in self._running.items() if future.done()]:
            tried = self._running.pop(index).result()
            self._faults[index] = replace(self._faults[index], reproduced=tried.reproduced, note=tried.note)

    def wait(self, tick: Callable[[], None]) -> None:
        while self._running:
            tick()
            wait(self._running.values(), timeout=0.1)
            self.collect()

    def close(self) -> None:
        """End those that still run."""
        self._closed.set()
        self._running.clear()
        self._pool.shutdown(cancel_futures=True)

    def _go_on(self) -> None:
        if self._closed.is_set():
            raise InterruptedError
