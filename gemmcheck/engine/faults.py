"""Follow up the failures of a row, and keep its list of faults up to date."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import islice

from ..outcome import Kind, Outcome
from ..plan.fill import History, calls_in
from ..plan.leads import draw
from ..properties.case import Case
from ..properties.formula import Formula
from ..properties.relatives import alone
from ..reports.results import Fault, Job
from ..reproducer.report import report, suspect
from ..triage.casefile import with_passed
from ..triage.finding import Finding
from ..triage.investigate import Investigation
from ..triage.known import Known, Register
from ..triage.mapping import map_of
from ..triage.passes import Passes
from ..triage.postponing import Postponed, scale_of
from ..triage.reproduce import with_history
from .blame import NOT_FOLLOWED_UP, Sighting
from .client import Client, Stop
from .scheduler import Slot
from .script_runs import try_script
from .task import Task

_MOST_FAULTS = _MOST_SUSPECTS = 8
_MOST_FINDINGS = 20  # those that turn out to be sides of one fault included
# A kernel that compiles for each size could spend a whole budget on its first fault. Shrinking and explaining each
# get so much of what is left.
_SHARE_OF_THE_REST, _FEWEST_SECONDS = 0.12, 20
# A row that stops at a fault first tries so many cases inside its condition, from so many that are drawn.
_TRIED_INSIDE, _DRAWN_FOR_THEM = 24, 240
_SCRIPTS_RANK = (1, -1)  # before the search


class Faults:
    """`publish` is called where a report is worth showing at once."""

    def __init__(self, task: Task, job: Job, client: Client, publish: Callable[[], None]) -> None:
        self._job, self._target, self._settings = job, task.target, task.settings
        self._client, self._publish = client, publish
        self.register = Register(task.target.space, task.conditions)
        self.accepted = task.target.space  # or less, once that has been learned
        self.postponed, self.passes = Postponed(), Passes()
        self.doubt = ""  # why the row cannot be verified
        self._unshrunk: list[Finding] = []
        self._scripts: dict[int, Future[Fault]] = {}
        self._at_work: tuple[int, Investigation] | None = None  # and its place in the list
        self._stale = False

    @property
    def known_to_hang(self) -> bool:
        return any(known.finding.outcome.kind is Kind.HANG for known in self.register.faults)

    def follow_up(self, seen: Sighting, *, learning: bool) -> None:
        case, outcome, finding = seen.case, seen.outcome, self._finding(seen.case, seen.outcome)

        def fails(other: Case, fresh: bool) -> bool:
            with self._client.side_by_side(fresh=fresh, brief=self.known_to_hang) as ask:
                again = ask(other, lambda _: ())
            return again.repeats(outcome) if other == case else again.cause == outcome.cause

        if self.postponed.has_smaller(finding) or self.register.explains(case, outcome, fails):
            return
        if not self._can_wait(outcome, learning):
            self._investigate(finding, seen.history)
        elif due := self.postponed.add(finding, seen.history, counts=not learning):
            self._investigate(due.finding, due.history)

    def keep_for_later(self, seen: Sighting) -> None:
        """A failure that there is no time to follow up now."""
        if not self.register.claims(seen.case, seen.outcome.cause):
            self.postponed.add(self._finding(seen.case, seen.outcome), seen.history, counts=False)

    def report_as_it_is(self, case: Case, outcome: Outcome, news: str = "") -> None:
        """A saved case is small already, and to shrink one inside a known fault would only lead back to that."""
        if all((x.news, x.outcome.kind) != (news, outcome.kind) for x in self._unshrunk):
            self._unshrunk.append(replace(self._finding(case, outcome), news=news))
        if self._settings.stop_at_fault:
            raise Stop("asked to stop at the first fault")

    def suspect(self, seen: Sighting, why_no_fault: str) -> None:
        """Keep the case of a crash or a hang that is not reported as a fault, unless its like has been."""
        finding = self._finding(with_history(seen.case, calls_in(seen.history)), seen.outcome)
        kept, new = self._job.suspects, suspect(finding, why_no_fault)
        if len(kept) < _MOST_SUSPECTS and not self.register.has(seen.outcome.cause) and new not in kept:
            kept.append(new)

    def finish(self) -> None:
        while self.postponed:
            share, waiting = 0.4 / len(self.postponed), self.postponed.pop()
            if not self.register.claims(waiting.finding.case, waiting.finding.outcome.cause):
                self._investigate(waiting.finding, waiting.history, share)

    def try_scripts(self) -> None:
        """Wait for the reproducers, whatever the budget says."""
        for index, finding in self._report_the_rest():
            self._start_script(index, finding)
        for future in list(self._scripts.values()):
            self._client.wait(future, until=math.inf)

    def refresh(self) -> None:
        """Bring the row's list up to date."""
        faults = self._job.faults
        if self._at_work and self._stale:
            (index, work), self._stale = self._at_work, False
            faults[index:] = [report(work.finding)]
        for index in [index for index, future in self._scripts.items() if future.done()]:
            if not (future := self._scripts.pop(index)).cancelled() and not future.exception():
                faults[index] = replace(faults[index], reproduced=future.result().reproduced, note=future.result().note)

    def close(self) -> None:
        self.refresh()
        self._report_the_rest()
        faults = self._job.faults
        passed = self.passes.beside(fault.when for fault in faults) if faults else []
        faults[:] = [replace(fault, case_file=with_passed(fault.case_file, passed)) for fault in faults]

    def _report_the_rest(self) -> list[tuple[int, Finding]]:
        rest = [self.postponed.pop().finding for _ in range(len(self.postponed))]
        # There is no time to tell them from a known fault of the same cause and scale.
        known = {(cause, scale_of(x.finding.case)) for x in self.register.faults for cause in x.finding.causes}
        rest = [*self._unshrunk, *(x for x in rest if (x.outcome.cause, scale_of(x.case)) not in known)]
        self._unshrunk = []
        self._job.faults += map(report, rest)
        return list(enumerate(rest, len(self._job.faults) - len(rest)))

    def _can_wait(self, outcome: Outcome, learning: bool) -> bool:
        """Exceptions are loud, and often many. Where a new process takes seconds, so does each trial that crashes."""
        costly = self._client.program.slow_to_start and not self._settings.stop_at_fault
        if outcome.kind is Kind.EXCEPTION:
            return costly or any(fault.kind == Kind.EXCEPTION for fault in self._job.faults)
        return costly and (outcome.kind is Kind.CRASH or (learning and bool(self.postponed)))

    def _finding(self, case: Case, outcome: Outcome) -> Finding:
        settings = self._settings
        found = Finding(self._target, case, outcome, case, self._job.machine, settings.timeout, settings.sanitize)
        return replace(found, map=map_of(case, outcome))

    def _start_script(self, index: int, finding: Finding) -> None:
        fault, client = self._job.faults[index], self._client

        def run(slot: Slot) -> Fault:
            tried = try_script(fault, finding, slot.tick, slot.place, client.program.surroundings)
            if slot.place.card and (finding.outcome.is_fatal or finding.outcome.spoils):
                client.scheduler.troubles.note(finding)
            return tried

        self._scripts[index] = client.submit(run, _SCRIPTS_RANK, cases=[finding.case])

    def _changed(self) -> None:
        self._stale = True

    def _investigate(self, first: Finding, history: History, share: float = _SHARE_OF_THE_REST) -> None:
        """Shrink a fault, explain it and run its reproducer. The row holds the best report so far throughout."""
        faults, register, client = self._job.faults, self.register, self._client
        space = self.accepted if first.case in self.accepted else self._target.space
        seconds = max(share * (client.deadline - time.time()), _FEWEST_SECONDS)
        work = Investigation(first, space, client, register, self._settings.effort, self._changed, seconds)
        if first.outcome.kind is Kind.HANG and not self._hangs_again(work, history):
            return
        index, stop = len(faults), None
        self._at_work, self._stale = (index, work), True
        try:
            if first.outcome.kind is Kind.HANG or work.reproduce(partial(calls_in, history)):
                if register.claims(work.finding.case, *work.finding.causes):  # as with a config that won by chance
                    self._at_work = None
                    del faults[index:]
                    return
                work.shrink()
                self._publish()
                work.explain()
                if self._settings.stop_at_fault:
                    self._try_inside(work.finding)
        except Stop as error:
            stop = error
        self._at_work = None
        del faults[index:]

        if known := register.kin_of(work.finding):
            known.akin.append(work.finding)
            at = register.faults.index(known)
            merged = report(replace(known.finding, akin=tuple(known.akin)))
            faults[at] = replace(merged, reproduced=faults[at].reproduced, note=faults[at].note)
        # Unless there was no time to tell it from the faults that are known:
        elif not (stop and index and not work.finding.condition and register.has(first.outcome.cause)):
            register.faults.append(Known(work.finding))
            faults.append(report(work.finding))
            self._start_script(index, work.finding)
        if stop:
            raise stop
        if self._settings.stop_at_fault:
            raise Stop("asked to stop at the first fault")
        silent = sum(fault.kind != Kind.EXCEPTION for fault in faults)
        if silent >= _MOST_FAULTS or sum(1 + len(known.akin) for known in register.faults) >= _MOST_FINDINGS:
            raise Stop("there is enough to go on with")

    def _hangs_again(self, work: Investigation, history: History) -> bool:
        """A slow moment is no fault: a hang is not reported until it has happened again, at the full timeout."""
        seen = Sighting(work.finding.case, work.finding.outcome, history)
        doubt, self.doubt = self.doubt, f"a call with {seen.case.describe_sizes()} timed out once"
        try:
            again = work.reproduce(partial(calls_in, history))
        except BaseException:
            self.suspect(seen, NOT_FOLLOWED_UP)
            raise
        if again:
            self.doubt = doubt
        else:
            self.doubt += ", but not when tried again"
            self.suspect(seen, "it did not recur")
        return again

    def _try_inside(self, finding: Finding) -> None:
        """Some cases of its condition may pass. They are worth keeping, and no search is going to meet them."""
        if not finding.formula or finding.outcome.is_fatal or finding.outcome.spoils:
            return
        space, settings = self.accepted, self._settings
        drawn = islice(draw(space, self._job.dtype, settings.effort.extent, str(settings.seed)), _DRAWN_FOR_THEM)
        like = (replace(alone(x), config=finding.case.config, precision=self._target.precision) for x in drawn)
        cases = list(islice(filter(Formula(finding.formula, space.op).holds, like), _TRIED_INSIDE))
        deadline = time.time() + settings.effort.explaining / 8
        with self._client.side_by_side() as ask:
            for at, case in enumerate(cases):
                if time.time() > deadline or ask(case, partial(islice, cases[at:])).is_fatal:
                    return
