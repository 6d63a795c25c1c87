"""Let gemmcheck search one subject until its first fault is shrunk, or the budget is spent."""

import time
from contextlib import closing
from dataclasses import replace

from gemmcheck.engine.process import open_process
from gemmcheck.engine.search import Search
from gemmcheck.outcome import HarnessError
from gemmcheck.properties.case import Case
from gemmcheck.reports.results import Job, Status
from gemmcheck.run.check import tasks_for
from gemmcheck.settings import Settings
from gemmcheck.targets.target import Target

from .minimality import measure
from .records import Options, Result, Searched
from .subjects import Subject


class _Clock:
    """Notes when a fault is first reported, and says when to stop."""

    def __init__(self, options: Options) -> None:
        self._options, self._started = options, time.monotonic()
        self._job: Job | None = None
        self.found_at: float | None = None

    @property
    def now(self) -> float:
        return time.monotonic() - self._started

    def publish(self, job: Job) -> None:
        self._job = job
        if job.faults and self.found_at is None:
            self.found_at = self.now

    def is_over(self) -> bool:
        if self._job is None or not self._job.faults:
            return self.now > self._options.budget
        self.publish(self._job)
        assert self.found_at is not None
        return self._job.faults[0].shrunk or self.now > self.found_at + self._options.shrinking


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
    )
    tasks = tasks_for(subject.target, settings)
    # Outside the budget: a kernel process takes seconds to start while its fork server is still importing.
    with closing(open_process(subject.target, options.device, False)) as process:
        if reason := process.start().unavailable:
            return Searched(id=subject.id, options=options, result=Result.NOT_RUN, note=reason)

    clock = _Clock(options)
    jobs: list[Job] = []
    while len(jobs) < len(tasks) and clock.found_at is None and not clock.is_over():
        share = (options.budget - clock.now) / (len(tasks) - len(jobs))
        jobs.append(Search(tasks[len(jobs)], clock.publish, share=share, cancelled=clock.is_over).run())
        clock.publish(jobs[-1])

    record = Searched(id=subject.id, options=options, result=Result.SURVIVED, cases=sum(job.cases for job in jobs))
    if clock.found_at is None:
        doubts = dict.fromkeys(job.reason for job in jobs if job.status is not Status.VERIFIED)
        return replace(record, seconds=round(clock.now, 2), note="; ".join(doubts))
    record = replace(record, seconds=round(clock.found_at, 2), shrunk_after=round(clock.now, 2))
    if clock.found_at > options.budget:
        return replace(record, note="a fault was reported too late")
    fault = jobs[-1].faults[0]
    return replace(
        record, result=Result.FOUND, kind=fault.kind, message=fault.message, case=fault.case, shrunk=fault.shrunk
    )


def _failure(target: Target, case: Case, options: Options) -> str:
    """With so short a timeout, a call that is only slow could otherwise count as a mutant's hang."""
    with closing(open_process(target, options.device, False)) as process:
        process.start()
        outcome = process.run(case, options.timeout)
    return str(outcome.kind) if outcome.is_fault else ""
