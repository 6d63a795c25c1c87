"""Processes that take tasks, and are replaced after one fails: it may have spoilt the CUDA context.

They are forked, which spares each the import of torch. So the parent must never start CUDA.
"""

import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, Self, TypeVar

from ..workers import start_worker

T = TypeVar("T")

_FORK = multiprocessing.get_context("fork")
_MOST_SAID = 200


@dataclass(frozen=True)
class Failed:
    why: str


class _Worker:
    def __init__(self, begin: Callable[[], object] | None) -> None:
        self.pipe, its_end = _FORK.Pipe()
        self.process = _FORK.Process(target=_serve, args=(its_end, begin))
        self.process.start()
        its_end.close()

    def answer(self) -> Any:
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            return Failed(f"its process ended with status {self.process.exitcode}")


def _serve(pipe: Connection, begin: Callable[[], object] | None) -> None:
    start_worker(begin)
    while True:
        task = pipe.recv()
        try:
            pipe.send(task())
        except Exception as error:
            said = str(error).strip().partition("\n")[0]
            pipe.send(Failed(f"{type(error).__name__}: {said[:_MOST_SAID]}"))


class Pool:
    """Each worker first calls `begin`. A task fails if it raises, crashes or takes over `patience` seconds."""

    def __init__(self, count: int, patience: float, begin: Callable[[], object] | None = None) -> None:
        self._count, self._patience, self._begin = count, patience, begin
        self._started: list[_Worker] = []
        self._idle: list[_Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._started:
            worker.process.kill()
        for worker in self._started:
            worker.process.join()

    def run(self, task: Callable[[], T]) -> T | Failed:
        return self.map([task])[0]

    def map(self, tasks: Iterable[Callable[[], T]]) -> list[T | Failed]:
        """They start in order."""
        answers = dict(self._as_they_end(deque(enumerate(tasks))))
        return [answers[index] for index in range(len(answers))]

    def _as_they_end(self, waiting: deque[tuple[int, Callable[[], T]]]) -> Iterator[tuple[int, T | Failed]]:
        busy: dict[_Worker, tuple[int, float]] = {}
        while waiting or busy:
            while waiting and len(busy) < self._count:
                (index, task), worker = waiting.popleft(), self._free_worker()
                worker.pipe.send(task)
                busy[worker] = index, time.monotonic() + self._patience
            ready = wait([x.pipe for x in busy], max(min(end for _, end in busy.values()) - time.monotonic(), 0))
            for worker in [x for x, (_, end) in busy.items() if x.pipe in ready or end <= time.monotonic()]:
                answer = worker.answer() if worker.pipe.poll() else Failed(f"it took over {self._patience:g} s")
                if isinstance(answer, Failed):
                    worker.process.kill()
                    worker.process.join()
                else:
                    self._idle.append(worker)
                yield busy.pop(worker)[0], answer

    def _free_worker(self) -> _Worker:
        if self._idle:
            return self._idle.pop()
        self._started.append(_Worker(self._begin))
        return self._started[-1]
