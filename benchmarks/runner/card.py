"""How much of a card's memory processes take. A peak lasts for milliseconds, so samples alone would miss it."""

from collections.abc import Collection
from functools import cache
from itertools import count
from os import getpid
from pathlib import Path
from typing import Any, NamedTuple

import pynvml

_CASES_TO_A_QUERY = 10


class Peak(NamedTuple):
    """Of one kernel process, in bytes."""

    reserved: int  # by torch's allocator, which keeps its own exact peak
    outside: int  # the context and the loaded kernels

    @property
    def total(self) -> int:
        return self.reserved + self.outside


@cache
def _cards() -> list[Any]:
    pynvml.nvmlInit()
    return [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]


def bytes_of(pids: Collection[int]) -> int:
    """Of these processes alone, since others may share the card."""
    users = (user for card in _cards() for user in pynvml.nvmlDeviceGetComputeRunningProcesses(card))
    return sum(user.usedGpuMemory for user in users if user.pid in pids)


def log_peaks(log: str) -> None:
    """A target's setup, by which its kernel process adds a line to the log after each case."""
    import torch

    from gemmcheck.executor.executor import Executor

    run, cases, outside = Executor.run, count(), 0

    def logged(*arguments: Any) -> Any:
        nonlocal outside
        outcome = run(*arguments)
        if next(cases) % _CASES_TO_A_QUERY == 0:
            outside = max(outside, bytes_of([getpid()]) - torch.cuda.memory_reserved())
        with Path(log).open("a") as file:
            print(torch.cuda.max_memory_reserved(), outside, file=file)
        return outcome

    Executor.run = logged  # type: ignore[method-assign, assignment]


def highest_peak(log: Path) -> Peak:
    peak = max((Peak(*map(int, line.split())) for line in log.read_text().splitlines()), key=lambda peak: peak.total)
    if not peak.outside:
        raise RuntimeError("the driver names no process of the run; in a container, share the host's process ids")
    return peak
