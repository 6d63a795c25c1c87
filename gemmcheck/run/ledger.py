"""Where the results of a run come together, and from where they go to disk."""

import json
import math
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..reports.files import write_atomically
from ..reports.results import Job, Results, Status
from ..reports.terminal import progress

_SAVE_INTERVAL = 2.0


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

    def __init__(self, out: Path, show: Callable[[str], None] | None = None, every: float = math.inf) -> None:
        self.out = out
        self._folder = out.absolute()  # a test may change directory
        self._show, self._every = show, every
        self._jobs: dict[tuple[str, ...], Job] = {}
        self._lock = threading.RLock()
        self._started = self._shown = time.monotonic()
        self._saved = -math.inf
        self._closed = False

    @property
    def results(self) -> Results:
        with self._lock:
            return Results(sorted(self._jobs.values(), key=lambda job: job.rank))

    def update(self, state: str) -> None:
        """`state` is a job's JSON."""
        job, now = Job.from_dict(json.loads(state)), time.monotonic()
        with self._lock:
            if self._closed:
                return
            self._jobs[*job.subject, job.dtype] = job
            if now - self._saved > _SAVE_INTERVAL:
                self._saved = now
                try:
                    self._save()
                except (OSError, ValueError):
                    self._saved = math.inf  # `close` tries again, and reports it
            if self._show and now - self._shown > self._every:
                self._shown = now
                self._show(progress(self._jobs.values(), now - self._started))

    def close(self, why_unfinished: str) -> Results:
        """Write the results, the reports and each fault's files. Work that has not reported is not verified."""
        from ..reports.forms import write_folder  # which a pytest run that checks no kernel need not load
        from ..reports.report import Report

        with self._lock:
            self._closed = True
            for job in self._jobs.values():
                if not job.finished:
                    job.status = Status.FAULT if job.faults else Status.UNVERIFIED
                    job.reason = why_unfinished
            prepare_folder(self._folder)
            write_folder(Report(self.results), self._folder)
            return self.results

    def _save(self) -> None:
        prepare_folder(self._folder)
        write_atomically(self._folder / "results.json", self.results.to_json())
