"""Replay the saved cases of a row: regression tests, known faults, and what passed inside those."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ... import tally
from ...outcome import UNDER_MPS, Kind, Outcome
from ...properties.case import Case
from ...properties.formula import Formula
from ...reports.results import Job, Replayed, Saved
from ...triage.casefile import Entry, error_of
from ..scheduler import Slot
from ..task import Task
from .blame import Sighting
from .client import Client
from .trials import Trials

# A fault that comes and goes has so many chances, each in a fresh process.
_CHANCES = 3
# A wrong address shows as any of these, by where it happens to land.
_SILENT = {Kind.WRONG_VALUE, Kind.STRAY_WRITE, Kind.CHANGED_INPUT}


class Replayer:
    def __init__(self, task: Task, job: Job, trials: Trials, client: Client) -> None:
        self._task, self._job, self._trials, self._client = task, job, trials, client

    def run(self) -> None:
        for entry in self._task.saved:
            self._job.saved.append(self._replay(entry))
        kept = dict(self._passed_inside_known_faults())
        futures = [self._client.submit(partial(self._trials.sight, case), cases=[case]) for case in kept]
        for future, entry in zip(futures, kept.values(), strict=True):
            self._client.wait(future)
            self._judge(future.result(), f"it passed when {entry.file} was saved as a known fault")

    def _judge(self, seen: Sighting, news: str) -> Outcome:
        """Of a case that has passed before, as `news` says. To refuse it now is a fault."""
        covered = self._trials.faults.register.recorded.covers(seen.case)
        if not seen.outcome.is_refusal and not (covered and (seen := self._trials.fair(seen)).outcome.is_fault):
            return self._trials.judge(seen).outcome
        outcome = replace(seen.outcome, kind=Kind.REFUSAL_OF_SAVED) if seen.outcome.is_refusal else seen.outcome
        self._report(seen.case, outcome, news)
        return outcome

    def _report(self, case: Case, outcome: Outcome, news: str) -> None:
        tally.record(self._job, case, outcome)
        self._trials.faults.report_as_it_is(case, outcome, news)

    def _run_apart(self, case: Case, slot: Slot) -> Sighting:
        """In a process of its own."""
        slot.process.stop()
        seen = self._trials.sight(case, slot)
        slot.process.stop()
        return seen

    def _replay(self, entry: Entry) -> Saved:
        case = self._declared(entry.case)
        if reason := entry.foreign or self._why_not(entry):
            return _record(entry, Replayed.SKIPPED, reason)
        if entry.known:
            return self._replay_known(entry, case)
        if self._is_excused(case):
            return _record(entry, Replayed.SKIPPED, "it lies inside a known fault")
        outcome = self._judge(
            self._client.call(partial(self._trials.sight, case), cases=[case]), f"{entry.file} is a regression test"
        )
        if outcome.kind is Kind.SKIP:
            return _record(entry, Replayed.SKIPPED, outcome.where)
        if outcome.kind is Kind.REFUSAL_OF_SAVED:
            return _record(entry, Replayed.REFUSED, outcome.worded or outcome.where)
        return _record(entry, Replayed.PASSES) if outcome.is_pass else _record(entry, Replayed.FAILS, outcome.kind)

    def _declared(self, case: Case) -> Case:
        return case.declaring(self._task.target.precision)

    def _why_not(self, entry: Entry) -> str:
        """Why this run can say nothing of a saved case, if it cannot."""
        space, settings = self._task.target.space, self._task.settings
        if entry.case.op != space.op.name or entry.case not in space:
            return "it lies outside the domain"
        if not entry.known:
            return ""
        if entry.device != settings.device:
            return f"it was found on {entry.device}"
        if entry.sanitizer not in ("", settings.sanitize):
            return f"it shows under {entry.sanitizer}"
        if settings.in_process and entry.kind in (Kind.CRASH, Kind.HANG):
            return f"a {entry.kind} would end this process"
        return UNDER_MPS if self._trials.loaded.mps and entry.kind == Kind.CRASH else ""

    def _replay_known(self, entry: Entry, case: Case) -> Saved:
        assert entry.known
        changed = None
        for _ in range(_CHANCES):
            outcome = self._trials.fair(self._client.call(partial(self._run_apart, case), cases=[case])).outcome
            if outcome.kind is Kind.SKIP:
                return _record(entry, Replayed.SKIPPED, outcome.where)
            if _fails_as_before(entry, outcome):
                return _record(entry, Replayed.KNOWN, outcome.kind)
            changed = outcome if outcome.is_fault else changed
        if changed:
            news = f"{entry.file} is a known {entry.error or entry.kind}, but its case now fails in this way"
            self._report(case, changed, news)
            return _record(entry, Replayed.CHANGED, changed.kind)
        if declared := [name for name in case.precision if name not in entry.case.precision]:
            return _record(entry, Replayed.SKIPPED, f"it was found without {', '.join(declared)}, and passes with it")
        return _record(entry, Replayed.GONE, "it passes" if outcome.is_pass else "the kernel refuses it")

    def _passed_inside_known_faults(self) -> Iterator[tuple[Case, Entry]]:
        """Those of this row's dtype, that passed on this kind of device."""
        task = self._task
        for entry in (x for x in task.known if x.device == task.settings.device):
            for case in entry.passed:
                ours = case.dtype == task.dtype and case in task.target.space and _covers(entry, case)
                if ours and {*case.precision} <= {*task.target.precision} and not self._is_excused(case):
                    yield self._declared(case), entry

    def _is_excused(self, case: Case) -> bool:
        """Whether it lies inside a known fault, and had not been seen to pass when that was saved."""
        plain = case.declaring(())
        return any(
            _covers(entry, case) and all(plain != passed.declaring(()) for passed in entry.passed)
            for entry in self._task.known
        )


def _covers(entry: Entry, case: Case) -> bool:
    assert entry.known
    return any(map(Formula(entry.known.when, case.spec).holds, (case, *case.before)))


def _fails_as_before(entry: Entry, outcome: Outcome) -> bool:
    """A case file before version 4 does not name its exception."""
    alike = outcome.kind == entry.kind or {outcome.kind, entry.kind} <= _SILENT
    return alike and entry.error in ("", error_of(outcome))


def _record(entry: Entry, state: Replayed, note: str = "") -> Saved:
    known = entry.known
    return Saved(entry.file, state, note, *((known.when, known.reason, known.link) if known else ()))
