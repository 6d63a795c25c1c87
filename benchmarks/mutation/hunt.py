"""Let gemmcheck search one subject until its first fault is shrunk and reproduced, or the budget is spent."""

import time
from contextlib import closing
from dataclasses import replace

from gemmcheck.engine.engine import run_rows
from gemmcheck.engine.workers.process import KernelProcess
from gemmcheck.engine.workers.program import Program
from gemmcheck.engine.workers.spawner import Surroundings
from gemmcheck.outcome import HarnessError, Kind
from gemmcheck.properties.case import Case
from gemmcheck.properties.memory.buffers import LARGE
from gemmcheck.reports.results import Job, Status
from gemmcheck.reproducer.short import special_needs
from gemmcheck.run.check import tasks_for
from gemmcheck.settings import Settings
from gemmcheck.targets.target import Target

from .minimality import measure
from .records import Options, Result, Searched
from .subjects import Subject


class _Clock:
    """Notes when a fault is first reported, and says when to stop. Rows call it from their own threads."""

    def __init__(self, options: Options) -> None:
        self._options, self._started = options, time.monotonic()
        self._done = False
        self.shrunk_at: float | None = None
        self.found_at: float | None = None

    @property
    def now(self) -> float:
        return time.monotonic() - self._started

    def publish(self, job: Job) -> None:
        faults = list(job.faults)
        if faults and self.found_at is None:
            self.found_at = self.now
        if self.shrunk_at is None and any(fault.shrunk for fault in faults):
            self.shrunk_at = self.now
        if any(fault.shrunk and fault.reproduced is not None for fault in faults):
            self._done = True

    def is_over(self) -> bool:
        if self.found_at is None:
            return self.now > self._options.budget
        return self._done or self.now > self.found_at + self._options.shrinking


def hunt(subject: Subject, options: Options) -> Searched:
    try:
        record = _search(subject, options)
        if record.result is not Result.FOUND:
            return record
        case = Case.from_dict(record.case)
        if subject.original and (failure := _failure(subject.original, case, options)):
            return replace(record, result=Result.DOUBTFUL, note=f"the unmutated kernel fails too: {failure}")
    except (ValueError, HarnessError) as error:
        return Searched(id=subject.id, options=options, result=Result.ERROR, note=str(error))
    if not options.minimality:
        return record
    return replace(record, minimality=measure(subject.target, case, options.device, options.timeout))


def _search(subject: Subject, options: Options) -> Searched:
    settings = Settings(
        device=options.device,
        profile=options.profile,
        seed=options.seed,
        timeout=options.timeout,
        budget=options.budget,
        stop_at_fault=True,
        processes=options.processes,
    )
    tasks = tasks_for(subject.target, settings)
    # Outside the budget: a kernel process takes seconds to start while its fork server is still importing.
    with closing(KernelProcess(Program(subject.target, options.device))) as process:
        if reason := process.start().unavailable:
            return Searched(id=subject.id, options=options, result=Result.NOT_RUN, note=reason)

    clock = _Clock(options)
    deadline = time.time() + options.budget + options.shrinking
    jobs = run_rows(tasks, Surroundings.here(), deadline, clock.publish, clock.is_over)
    faults = [fault for job in jobs for fault in job.faults]

    record = Searched(id=subject.id, options=options, result=Result.SURVIVED, cases=sum(job.cases for job in jobs))
    if clock.found_at is None or not faults:
        doubts = dict.fromkeys(job.reason for job in jobs if job.status is not Status.VERIFIED)
        return replace(record, seconds=round(clock.now, 2), note="; ".join(doubts))
    record = replace(record, seconds=round(clock.found_at, 2), shrunk_after=round(clock.shrunk_at or clock.now, 2))
    if clock.found_at > options.budget:
        return replace(record, note="a fault was reported too late")
    fault = max(faults, key=lambda fault: (fault.shrunk, bool(fault.reproduced)))
    record = replace(
        record, result=Result.FOUND, kind=fault.kind, message=fault.message, case=fault.case, shrunk=fault.shrunk
    )
    case = Case.from_dict(fault.case)
    needs = special_needs(case, Kind(fault.kind), options.device) or "special memory" * (case.nbytes > LARGE)
    return replace(record, script_lines=len(fault.script.splitlines()), script_needs=needs, reproduced=fault.reproduced)


def _failure(target: Target, case: Case, options: Options) -> str:
    """With so short a timeout, a call that is only slow could otherwise count as a mutant's hang."""
    with closing(KernelProcess(Program(target, options.device))) as process:
        process.start()
        outcome = process.run(case, options.timeout)
    return str(outcome.kind) if outcome.is_fault else ""
