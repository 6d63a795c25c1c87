"""What a run shows while it goes on: each fault once, as soon as it is shrunk, and a bar for the whole plan."""

import json
import math
import sys
import time
from collections.abc import Callable, Collection

from .blocks import counted, printable
from .fault import Fault
from .results import Job, Results

_BAR = 24  # characters
_IN_PLACE, _IN_A_LOG = 0.25, 10.0  # seconds between two bars
_ERASE = "\r\x1b[K"


class Progress:
    """`write` takes a line. A bar that is `in_place` is written over by the next."""

    def __init__(self, write: Callable[[str], None], every: float, *, in_place: bool = False) -> None:
        self._write, self._every, self._in_place = write, every, in_place
        self._started = self._shown = time.monotonic()
        self._printed: set[tuple[object, ...]] = set()  # what each fault can be known by

    @classmethod
    def on_stderr(cls) -> "Progress":
        in_place = sys.stderr.isatty()

        def write(line: str) -> None:
            print(_ERASE * in_place + line, end="" if in_place else "\n", file=sys.stderr, flush=True)

        return cls(write, _IN_PLACE if in_place else _IN_A_LOG, in_place=in_place)

    def show(self, jobs: Collection[Job]) -> None:
        now = time.monotonic()
        for job, fault in [(x, fault) for x in jobs for fault in x.faults if fault.shrunk]:
            if self._is_new(job, fault):
                self._write(printable(f"[{now - self._started:4.0f} s] {_gist(fault.message)}") + "\n" * self._in_place)
                self._shown = -math.inf if self._in_place else self._shown
        if now - self._shown > self._every:
            self._shown = now
            self._write(bar(jobs, now - self._started))

    def _is_new(self, job: Job, fault: Fault) -> bool:
        """One that may be a side of a printed fault waits until it has been explained."""
        raises, settled = fault.kind == "exception", job.finished or not fault.provisional
        # The same case often fails in each dtype. Only an exception has its last signature from the start.
        names: set[tuple[object, ...]] = {(*job.subject, fault.kind, json.dumps(fault.case | {"dtype": ""}))}
        names |= {(*job.subject, fault.signature)} if settled or raises else set()
        is_new, silent = self._printed.isdisjoint(names), (*job.subject, None)
        if is_new and not (settled or raises) and silent in self._printed:
            return False
        self._printed |= names if raises else {*names, silent}
        return is_new

    def end(self) -> None:
        if self._in_place:
            self._write("")


def _gist(message: str) -> str:
    """Down to the first wrong element. The closing report has the rest."""
    before, problem, after = message.partition("\n  problem:")
    first, *more = after.split("\n")
    return "\n".join([before + problem + first, *(line for line in more[:1] if line.startswith(" " * 4))])


def bar(jobs: Collection[Job], seconds: float) -> str:
    """Each row counts alike, since one that has not begun does not know its plan."""
    share = sum(1 if job.finished else job.done / max(job.planned, 1) for job in jobs) / max(len(jobs), 1)
    filled, refused = int(_BAR * share), sum(job.refused for job in jobs)
    counts = (
        counted(sum(job.cases for job in jobs), "case"),
        *[f"{refused:,} refused"] * bool(refused),
        counted(len(Results(list(jobs)).distinct_faults()), "fault"),
    )
    doing = next((f"; {job.activity}" for job in jobs if job.activity and not job.finished), "")
    return f"[{seconds:4.0f} s] |{'#' * filled:{_BAR}}| {int(100 * share):3}%, {', '.join(counts)}{doing}"
