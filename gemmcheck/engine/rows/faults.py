"""Follow up the failures of a row beside its search."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, islice

from ...outcome import Kind, ModuleUse, Outcome
from ...plan.fills.fill import History, calls_in
from ...plan.leads import draw
from ...properties.case import Case
from ...properties.formula import Formula
from ...properties.moves.relatives import alone
from ...properties.space import Space
from ...reports.results import Job, Suspect
from ...reproducer.report import suspect
from ...triage.casefile import with_passed
from ...triage.evidence import Evidence
from ...triage.finding import Finding
from ...triage.investigate import Investigation
from ...triage.known import Known, Register
from ...triage.mapping import map_of
from ...triage.passes import Passes
from ...triage.postponing import UNEXAMINED, Postponed, scale_of
from ...triage.reproduce import with_history
from ...triage.review import Reviewer
from ..task import Task
from .blame import NOT_FOLLOWED_UP, Sighting
from .client import Client, Enough, Stop
from .fault_list import Entry, FaultList
from .queues import Queues

_MOST_FAULTS = _MOST_SUSPECTS = 8
_MOST_FINDINGS = 20  # those that turn out to be sides of one fault included
# A kernel that compiles for each size could spend a whole budget on its first fault. Shrinking and explaining each
# get so much of what is left.
_SHARE_OF_THE_REST, _FEWEST_SECONDS = 0.12, 20
# A row that stops at a fault first tries so many cases inside its condition, from so many that are drawn.
_TRIED_INSIDE, _DRAWN_FOR_THEM = 24, 240
_MOST_CHASES, _CHASED_AT_ONCE = 3, 24
# A crash that keeps coming needs its condition, for the search to steer by.
_MOST_CRASHES = 4
_EXPLAINING = "explaining a fault"
_ASTRAY = "it is put down to a fault whose condition it meets, and which may read or write astray"


class Faults:
    """The search waits only for a hang, for crashes that keep coming, and where it is to stop at a fault."""

    def __init__(self, task: Task, job: Job, client: Client) -> None:
        self._job, self._target, self._settings, self._client = job, task.target, task.settings, client
        self.register = Register(task.target.space, task.conditions)
        self.accepted = task.target.space  # or less, once that has been learned
        self.postponed, self.passes = Postponed(), Passes()
        self.module: ModuleUse | None = None  # once the kernel is loaded, if it is one
        self.doubt = ""  # why the row cannot be verified
        self._queues = Queues(client, inline=task.settings.in_process or task.settings.stop_at_fault)
        self.listed = FaultList(job, client)
        self._places, self._lock = count(), threading.Lock()
        self._crashes: Counter[Hashable] = Counter()
        self._unshrunk: list[Finding] = []
        self.evidence = Evidence(task.dtype, task.target.precision)
        self._reviewer = Reviewer(self.register, self.evidence)
        self._chases = task.searches and not task.settings.stop_at_fault  # failures that no condition covers
        self._claimed: dict[Case, History] = {}  # failures that were left at that, while a condition covered them
        self._first_raised: tuple[Kind, str] | None = None
        self._has_searched = False

    @property
    def known_to_hang(self) -> bool:
        return any(known.sides[0].outcome.kind is Kind.HANG for known in self.register.faults)

    @property
    def _has_enough(self) -> bool:
        silent = sum(known.sides[0].outcome.kind is not Kind.EXCEPTION for known in self.register.faults)
        return silent >= _MOST_FAULTS or len(self.register.sides) >= _MOST_FINDINGS

    def follow_up(self, seen: Sighting, *, learning: bool) -> None:
        case, outcome, finding = seen.case, seen.outcome, self._finding(seen.case, seen.outcome)
        queue = self._queues.name_for(finding)
        self._queues.check()
        # Exceptions are loud, and often many.
        if outcome.kind is Kind.EXCEPTION and self._first_raised:
            return self.keep_for_later(seen)
        self._first_raised = outcome.cause if outcome.kind is Kind.EXCEPTION else self._first_raised
        self._crashes[queue] = self._crashes[queue] * self._queues.is_busy(queue) + (
            not learning and not scale_of(case)
        )
        self._enqueue(finding, seen.history)
        # Where a new process takes seconds, so does each trial that crashes.
        can_go_on = outcome.kind is Kind.CRASH and self._client.program.slow_to_start
        if outcome.is_fatal and not (can_go_on and self._crashes[queue] < _MOST_CRASHES):
            self._queues.wait(queue)
        return None

    def check(self) -> None:
        """Raises Stop if what has been found is to end the search."""
        self._queues.check()

    def keep_for_later(self, seen: Sighting) -> None:
        """A failure that there is no time to follow up now."""
        self._postpone(self._finding(seen.case, seen.outcome), seen.history)

    def report_as_it_is(self, case: Case, outcome: Outcome, news: str = "") -> None:
        """A saved case is small already, and to shrink one inside a known fault would only lead back to that."""
        if all((x.news, x.outcome.kind) != (news, outcome.kind) for x in self._unshrunk):
            self._unshrunk.append(replace(self._finding(case, outcome), news=news))
        if self._settings.stop_at_fault:
            raise Stop("asked to stop at the first fault")

    def suspect(self, seen: Sighting, why_no_fault: str) -> None:
        """Keep the case of a crash or a hang that is not reported as a fault, unless its like has been."""
        finding = self._finding(with_history(seen.case, calls_in(seen.history)), seen.outcome)
        if not self.register.has(seen.outcome.cause):
            self._keep(suspect(finding, why_no_fault))

    def _keep(self, new: Suspect) -> None:
        if len(kept := self._job.suspects) < _MOST_SUSPECTS and new not in kept:
            kept.append(new)

    def finish(self) -> None:
        """Follow up all that has failed so far."""
        if self._settings.stop_at_fault and self.register.faults:
            return
        with self._lock:
            waiting = self.postponed.take()
        if waiting:
            self.evidence.unpack(self._client.compute_each)
        self._has_searched = True
        for finding, history in waiting:
            if not (self._chases and finding.outcome.cause == self._first_raised):  # which the review sees to
                self._enqueue(finding, history)
        with suppress(Enough):
            self._queues.wait()

    def review(self) -> None:
        """Hold each condition against all that the row has seen. A failure that none covers is followed up anew."""
        if not self.register.faults:
            return
        self.listed.activity = _EXPLAINING
        self.evidence.unpack(self._client.compute_each)
        for turn in range(1 + _MOST_CHASES):
            self._reviewer.review()
            uncovered = self._reviewer.uncovered()
            if not (uncovered and self._chases and turn < _MOST_CHASES) or self._has_enough:
                break
            sides = len(self.register.sides)
            for case, outcome in islice(uncovered.items(), _CHASED_AT_ONCE):
                self._enqueue(self._finding(case, outcome), self._claimed.get(case, ()))
            with suppress(Enough):
                self._queues.wait()
            if sides == len(self.register.sides):
                break
        concluded = self._reviewer.concluded()
        for known in self.register.faults:
            if known in concluded:
                self.listed[known.place].finding = concluded[known]
            else:
                del self.listed[known.place]
        self.register.faults = list(concluded)

    def try_scripts(self) -> None:
        """Wait for the reproducers, whatever the budget says."""
        self.listed.activity = "trying the reproducers"
        for each in self._report_the_rest():
            self.listed.start_script(each)
        self.listed.wait_for_scripts()

    def close(self) -> None:
        self._report_the_rest()
        for known in self._reviewer.covered():
            self.register.faults.remove(known)
            self.listed.drop(known.place)
        for each in self.listed.values():
            each.finding = self._reviewer.unrefuted(each.finding)
        self.listed.refresh()
        self._job.activity = ""
        faults = self._job.faults
        passed = self.passes.beside(fault.when for fault in faults) if faults else []
        faults[:] = [replace(fault, case_file=with_passed(fault.case_file, passed)) for fault in faults]

    def _report_the_rest(self) -> list[Entry]:
        self._queues.close()
        rest, others = self.postponed.take_unexamined(self.register.sides)
        self._job.untried |= {UNEXAMINED: others} if others else {}
        reports, self._unshrunk = (
            [Entry(replace(x, map=map_of(x.case, x.outcome))) for x in (*self._unshrunk, *rest)],
            [],
        )
        self.listed.update({next(self._places): each for each in reports})
        return reports

    def _postpone(self, finding: Finding, history: History) -> None:
        if not self.register.claims(finding.case, finding.outcome.cause):
            with self._lock:
                self.postponed.add(finding, history)

    def _finding(self, case: Case, outcome: Outcome) -> Finding:
        settings, machine = self._settings, self._job.machine
        return Finding(
            self._target, case, outcome, case, machine, settings.timeout, settings.sanitize, module=self.module
        )

    def _enqueue(self, finding: Finding, history: History) -> None:
        place, outcome, queue = next(self._places), finding.outcome, self._queues.name_for(finding)
        earlier = self._queues.ahead_of(queue)
        evidence = self.evidence if self._has_searched else None  # until then, what it holds is a matter of timing
        space = self._space_of(finding)

        def fails(other: Case, fresh: bool) -> bool:
            again = self._try(other, fresh)
            return again.repeats(outcome) if other == finding.case else again.cause == outcome.cause

        def wait_for_its_turn() -> None:
            """So that the faults are those of following up one failure at a time."""
            for future in earlier:
                self._client.wait(future)

        def is_forestalled() -> bool:
            wait_for_its_turn()
            return bool(earlier) and self.register.covers(finding.case, outcome)

        def follow_up() -> None:
            try:
                if self.register.has(outcome.cause) and not self.register.covers(finding.case, outcome):
                    wait_for_its_turn()
                explained = self.register.explains(finding.case, outcome, fails)
                explained = explained or self._has_strayed(finding, history)
                if not explained and (known := self._reviewer.widen_to(finding.case, outcome)):
                    explained, self.listed[known.place].finding = True, known.finding
            except BaseException:
                self._postpone(finding, history)
                raise
            self._claimed[finding.case] = history
            if not explained:
                first = replace(finding, map=map_of(finding.case, outcome))
                self._investigate(place, first, history, space, evidence, is_forestalled)

        self._queues.add(queue, follow_up, partial(self._postpone, finding, history))

    def _try(self, case: Case, fresh: bool) -> Outcome:
        with self._client.side_by_side(fresh=fresh, brief=self.known_to_hang) as ask:
            return ask(case, lambda _: ())

    def _has_strayed(self, finding: Finding, history: History) -> bool:
        """Such a crash depends on what is mapped nearby, so it takes minutes to shrink and has no true condition."""
        if not finding.may_have_strayed:
            return False
        self._queues.wait_for_the_silent()
        if strayed := self.register.strayed_into(finding.case, self._space_of(finding), self._try_each):
            self._keep(suspect(replace(finding, case=with_history(finding.case, calls_in(history))), _ASTRAY))
        return strayed

    def _try_each(self, cases: Sequence[Case]) -> list[Outcome]:
        return [outcome for (outcome,) in self._client.run_groups([[case] for case in cases])]

    def _space_of(self, finding: Finding) -> Space:
        return self.accepted if finding.case in self.accepted else self._target.space

    def _investigate(
        self,
        place: int,
        first: Finding,
        history: History,
        space: Space,
        evidence: Evidence | None,
        is_forestalled: Callable[[], bool],
    ) -> None:
        """Shrink a fault, explain it and run its reproducer. The row holds the best report so far throughout."""
        register, own, stop = self.register, Entry(first), None
        seconds = max(_SHARE_OF_THE_REST * (self._client.deadline - time.time()), _FEWEST_SECONDS)
        changed = partial(setattr, own, "finding")
        work = Investigation(first, space, self._client, register, self._settings.effort, changed, seconds)
        if first.outcome.kind is Kind.HANG and not self._hangs_again(work, history):
            return None
        self.listed[place], own.activity = own, "shrinking a fault"
        try:
            if not self._follow(work, own, history, evidence) or is_forestalled():
                return self.listed.drop(place)
        except Stop as error:
            stop = error
        own.finding, own.activity = work.finding, ""
        self._enter(place, work, cut_short=bool(stop))
        if stop:
            raise stop
        if self._settings.stop_at_fault:
            raise Enough("asked to stop at the first fault")
        if self._has_enough:
            raise Enough("there is enough to go on with")
        return None

    def _follow(self, work: Investigation, own: Entry, history: History, evidence: Evidence | None) -> bool:
        """As far as is of use. False if it turns out to be another fault's."""
        if work.finding.may_stall_a_card and work.find_misalignment():
            return True
        if work.finding.outcome.kind is not Kind.HANG and not work.reproduce(partial(calls_in, history)):
            return True
        if self.register.claims(work.finding.case, *work.finding.causes):  # as with a config that won by chance
            return False
        if work.finding.crashes_by_chance:
            return True
        if not self._shrinks(work, history):
            return False
        if not self.register.has(work.finding.outcome.cause):  # or else it may well be a side of that fault
            self.listed.start_script(own)
        own.activity = _EXPLAINING
        work.explain(evidence)
        if self._settings.stop_at_fault:
            self._try_inside(work.finding)
        return True

    def _shrinks(self, work: Investigation, history: History) -> bool:
        """Unless it is a crash that turns out to be a silent fault's, which has been explained meanwhile.

        A crash stalls every process on its card, so its trials wait for those of silent faults, which matter more.
        """
        first = work.finding
        gives_way = first.outcome.kind is Kind.CRASH and self._settings.device == "cuda"
        is_open = first.may_have_strayed and not self.register.astray_in(first.case)

        def is_claimed() -> bool:
            if gives_way:
                self._queues.wait_for_the_silent()
            return is_open and bool(self.register.astray_in(first.case))

        work.shrink(unless=is_claimed)
        if not is_claimed():
            return True
        if self._has_strayed(first, history):
            return False
        is_open = False
        work.shrink(unless=is_claimed)
        return True

    def _enter(self, place: int, work: Investigation, *, cut_short: bool) -> None:
        """As a new fault, or as a side of a known one."""
        own, register = self.listed[place], self.register
        with self._lock:
            self._reviewer.add(work)
            if known := register.kin_of(own.finding):
                known.sides.append(own.finding)
                self.listed[known.place].finding = known.finding
            # Unless there was no time to tell it from the faults that are known:
            elif not (cut_short and not own.finding.condition and register.has(own.finding.outcome.cause)):
                register.faults.append(Known([own.finding], place))
                return None if own.script else self.listed.start_script(own)
        return self.listed.drop(place)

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
