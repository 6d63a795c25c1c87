"""Where the results of a run come together, and from where they go to disk."""

import json
import math
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..reports.blocks import printable
from ..reports.files import FILES, write_atomically
from ..reports.results import Job, Results, Shard, Status
from ..reports.terminal import progress, where_to_look

_SAVE_INTERVAL = 2.0
_OPEN = "the run was killed, or is still going"


def prepare_folder(out: Path) -> None:
    """Make the output folder. Raises ValueError if it cannot be written to."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        why = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise ValueError(f"cannot write results to {out}: {why}; choose another folder") from None
    if (out / "results.json").is_dir():
        raise ValueError(f"cannot write results to {out}: its results.json is a folder")


class Ledger:
    """Keeps the latest state of each job. Updates may come from any thread."""

    def __init__(
        self, out: Path, show: Callable[[str], None] | None = None, every: float = math.inf, earlier: Iterable[Job] = ()
    ) -> None:
        self.out = out  # or, after `close`, where the results had to go
        self.shard: Shard | None = None
        self._folder = out.absolute()  # a test may change directory
        self._show, self._every = show, every
        self._earlier = list(earlier)
        self._jobs: dict[tuple[str, ...], Job] = {}
        self._unfinished: dict[str, None] = {}
        self._lock = threading.RLock()
        self._started = self._shown = time.monotonic()
        self._saved = -math.inf
        self._cleared = self._closed = self._written = False

    @property
    def results(self) -> Results:
        with self._lock:
            jobs = sorted([*self._earlier, *self._jobs.values()], key=lambda job: job.rank)
            unfinished = [*self._unfinished, *[_OPEN] * (not self._closed)]
            card = max((job.card for job in jobs), default="")
            return Results(jobs, unfinished, [replace(self.shard, card=card)] if self.shard else [])

    def update(self, *states: str, origin: str = "") -> None:
        """Each state is a job's JSON. One that has ended, or has a new fault, is on disk when this returns.

        `origin` tells apart workers that run the same tests.
        """
        jobs, now = [Job.from_dict(json.loads(state)) for state in states], time.monotonic()
        with self._lock:
            if self._closed:
                return
            due = now - self._saved > _SAVE_INTERVAL
            for job in jobs:
                before = self._jobs.get(key := (*job.subject, job.dtype, origin), job)
                self._jobs[key] = job
                due |= job.finished or len(job.faults) > len(before.faults)
            if due:
                self._saved = now
                with suppress(OSError, ValueError):  # there may be room later, and `close` reports it if not
                    self._make_way()
                    write_atomically(self._folder / FILES["json"], self.results.to_json())
            if self._show and now - self._shown > self._every:
                self._shown = now
                self._show(progress(self._jobs.values(), now - self._started))

    def lacks(self, reason: str) -> None:
        """Some work may never have been planned, for this reason."""
        with self._lock:
            self._unfinished[reason] = None

    def close(self, why_unfinished: str) -> Results:
        """Write the results, the reports and each fault's files. Work that has not reported is not verified."""
        with self._lock:
            self._closed = True
            for job in self._jobs.values():
                if not job.finished:
                    job.status = Status.FAULT if job.faults else Status.UNVERIFIED
                    job.reason = why_unfinished
            try:
                self._make_way()
                self._write(self._folder)
            except (OSError, ValueError) as error:
                why = f"cannot write results to {self.out}: {error.strerror}" if isinstance(error, OSError) else error
                self.lacks(str(why))
                self._rescue()
            return self.results

    def whereabouts(self) -> str:
        """Of the closed results, for a terminal. If no disk would take them, it is they themselves."""
        if self._written:
            return where_to_look(self.out)
        return printable(f"No folder would take the results. Save this as results.json:\n{self.results.to_json()}")

    def _make_way(self) -> None:
        """An earlier run's verdict must not be taken for this one's, even if this one cannot be written."""
        for name in () if self._cleared else FILES.values():
            with suppress(OSError):
                (self._folder / name).unlink()
        self._cleared = True
        prepare_folder(self._folder)

    def _write(self, folder: Path) -> None:
        from ..reports.forms import write_folder  # which a pytest run that checks no kernel need not load
        from ..reports.report import Report

        write_folder(Report(self.results), folder)
        self._written = True

    def _rescue(self) -> None:
        with suppress(OSError):
            self._write(elsewhere := Path(tempfile.mkdtemp(prefix="gemmcheck-out-")))
            self.out = elsewhere
