"""Where the results of a run come together, and from where they go to disk."""

import math
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from ..reports.blocks import printable
from ..reports.files import FILES, write_atomically
from ..reports.progress import Progress
from ..reports.results import Job, Results, Shard, Status
from ..reports.terminal import where_to_look
from .declaration import join_declarations
from .folder import InUse, locked, prepare_folder

_SAVE_INTERVAL = 2.0
_ROWS_SAVED_AT_ONCE = 200  # past so many, to write them all as each one ends would hold up the run
_OPEN = "the run was killed, or is still going"


class Ledger:
    """Keeps the latest state of each job. Updates may come from any thread.

    It holds its folder from its first row until it is closed. `siblings` has the ledgers of a program's other checks,
    whose rows are written with its own.
    """

    def __init__(
        self,
        out: Path,
        progress: Progress | None = None,
        siblings: Sequence["Ledger"] = (),
    ) -> None:
        self.out = out  # or, after `close`, where the results had to go
        self.shard: Shard | None = None
        self.in_use: InUse | None = None  # if another run had the folder
        self._folder = out.absolute()  # a test may change directory
        self._progress = progress
        self._siblings = siblings
        self._hold = ExitStack()
        self._jobs: dict[tuple[str, ...], Job] = {}
        self._lines: dict[int, str] = {}  # the JSON that each job came as, by its id, so that a save need not write it
        self._unfinished: dict[str, None] = {}
        self._lock = threading.RLock()
        self._saved = -math.inf
        self.has_folder = self._closed = self._written = False

    @property
    def results(self) -> Results:
        with self._lock:
            rows = (job for ledger in dict.fromkeys([*self._siblings, self]) for job in list(ledger._jobs.values()))
            jobs = sorted(rows, key=lambda job: job.rank)
            unfinished = [*self._unfinished, *[_OPEN] * (not self._closed)]
            card = max((job.card for job in jobs), default="")
            return Results(jobs, unfinished, [replace(self.shard, card=card)] if self.shard else [])

    @property
    def incomplete(self) -> bool:
        return bool(self._unfinished)

    def keep(self, job: Job, origin: str = "") -> Job:
        """Take a row without writing it. Returns its last state, or itself if it is new."""
        before = self._jobs.get(key := (*job.subject, job.dtype, origin), job)
        self._jobs[key] = job
        self._lines.pop(id(before), None)
        return before

    def update(self, *states: str, origin: str = "") -> None:
        """Each state is a job's JSON. A new fault is on disk when this returns, and so is a row's end in a small run.

        `origin` tells apart workers that run the same tests.
        """
        jobs, now = [Job.from_json(state) for state in states], time.monotonic()
        with self._lock:
            if self._closed:
                return
            due = now - self._saved > _SAVE_INTERVAL
            for job, state in zip(jobs, states, strict=True):
                before = self.keep(job, origin)
                self._lines[id(job)] = state
                due |= (job.finished and len(self._jobs) <= _ROWS_SAVED_AT_ONCE) or len(job.faults) > len(before.faults)
            if due:
                self._saved = now
                with suppress(OSError, ValueError):  # there may be room later, and `close` reports it if not
                    self._claim_folder()
                    text = self.results.to_json(lambda job: self._lines.get(id(job)) or job.to_json())
                    write_atomically(self._folder / FILES["json"], text)
            if self._progress:
                self._progress.show(self._jobs.values())

    def mark_incomplete(self, reason: str) -> None:
        """Some work may never have been planned, for this reason."""
        with self._lock:
            self._unfinished[reason] = None

    def close(self, why_unfinished: str) -> Results:
        """Write the results, the reports and each fault's files. Work that has not reported is not verified."""
        with self._lock, self._hold:
            self._closed = True
            if self._progress:
                self._progress.end()
            for job in self._jobs.values():
                if not job.finished:
                    job.status = Status.FAULT if job.faults else Status.UNVERIFIED
                    job.reason = why_unfinished
            join_declarations(self._jobs.values())
            try:
                self._claim_folder()
                self._write(self._folder)
            except (OSError, ValueError) as error:
                why = f"cannot write results to {self.out}: {error.strerror}" if isinstance(error, OSError) else error
                self.mark_incomplete(str(why))
                self._write_to_temporary_folder()
            return self.results

    def whereabouts(self) -> str:
        """Of the closed results, for a terminal. If no disk would take them, it is they themselves."""
        if self._written:
            return printable(where_to_look(self.results, self.out))
        return printable(f"No folder would take the results. Save this as results.json:\n{self.results.to_json()}")

    def _claim_folder(self) -> None:
        """An earlier run's verdict must not be taken for this one's, even if this one cannot be written."""
        if self.in_use:  # for good: the other run's verdict stays when it ends
            raise self.in_use
        if not self.has_folder:
            try:
                self._hold.enter_context(locked(self._folder))
            except InUse as error:
                self.in_use = error
                raise
            finally:
                self.has_folder = self._folder.is_dir()
            for name in FILES.values():
                with suppress(OSError):
                    (self._folder / name).unlink()
        prepare_folder(self._folder)

    def _write(self, folder: Path) -> None:
        from ..reports.forms import write_folder
        from ..reports.report import Report

        write_folder(Report(self.results), folder)
        self._written = True

    def _write_to_temporary_folder(self) -> None:
        with suppress(OSError):
            self._write(elsewhere := Path(tempfile.mkdtemp(prefix="gemmcheck-out-")))
            self.out = elsewhere
