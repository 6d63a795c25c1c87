"""Run the rounds of a row, and keep its record.

Groups run wherever an executor is free, and are counted as they end. Their failures are followed up in the order of the
plan, so that the faults do not depend on how many executors there are. Only a costly crash goes out of turn.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from ... import tally
from ...executor.resource_errors import OUT_OF_MEMORY
from ...host.capacity import SMALL_BYTES
from ...outcome import UNDER_MPS, Kind, Loaded, NeedsAGpuError, Outcome
from ...plan.explore import AVOIDED
from ...plan.extras import AT_SCALE
from ...plan.fills.fill import Fill
from ...plan.observing import NOT_TAKEN
from ...plan.rounds import Group, Ran
from ...properties.case import Case
from ...properties.limits import MANY_CALLS
from ...reports.results import Job
from ...tally import Batch
from ...triage.postponing import scale_of
from ..scheduler import URGENT, Slot
from ..task import Task
from .blame import Blame, Sighting
from .client import Client, Enough, Stop
from .comparing import Comparer
from .faults import Faults
from .ranking import ranks

# Each of these costs a new process, and a hang its timeout too.
_MOST = {Kind.HANG: 8, Kind.CRASH: 24}
_SPARE_CRASHES = 6


@dataclass
class _Progress:
    """Of one submission of a group. An executor's thread fills it in."""

    sightings: list[Sighting] = field(default_factory=list)
    batch: Batch | None = None
    fill: Fill | None = None  # that the batch came of
    lost: Sighting | None = None  # a crash or a hang in its fill, with the fill's lead for its case
    rest: Group | None = None  # that it broke off before
    avoided: int = 0
    foreseen: list[Ran] = field(default_factory=list)  # its first case, if a known crash has spared it the run
    put_off: list[Case] = field(default_factory=list)

    @property
    def is_fatal(self) -> bool:
        return bool(self.lost) or any(seen.outcome.is_fatal for seen in self.sightings)


@dataclass(eq=False)
class _Work:
    group: Group  # what is left of it
    rank: tuple[int, ...]
    gated: bool = True
    progress: _Progress = field(default_factory=_Progress)
    future: "Future[None] | None" = None
    counted: bool = False
    ran: list[Ran] = field(default_factory=list)


class Trials:
    def __init__(self, task: Task, job: Job, client: Client) -> None:
        self._job, self._target, self._settings, self._client = job, task.target, task.settings, client
        self.faults = Faults(task, job, client)
        self.blame = Blame(client, self.faults.suspect)
        self.comparer = job.comparison and Comparer(job.comparison)
        self.loaded = Loaded({}, None)
        self.learning = False  # the cases serve to learn the domain
        self.until: Callable[[], float] = lambda: client.deadline
        self.failed: list[Case] = []  # cases that a known fault claims, and so could show no other
        self.stopped_fills: list[Fill] = []
        # While this is a set, it gets each scale that crashes. More cases of those are put off until that is explained.
        self.crashed_at: set[str] | None = None
        self.put_off: list[Case] = []
        self._open: dict[_Work, None] = {}  # that has yet to be followed up
        self._ended: deque[_Work] = deque()  # and to be counted
        self._fatal_in: list[_Work] = []
        self._unrunnable: NeedsAGpuError | None = None
        self._fatal: Counter[Kind] = Counter()
        self._winding_down = False
        client.noted = self._note

    @property
    def outstanding(self) -> int:
        """The cases of the present round that have yet to be counted."""
        return sum(work.group.size for work in self._open if not work.counted)

    @property
    def owed(self) -> set[str]:
        """What a pass needs of the present round, and has not got."""
        topics = {x.group.topic for x in self._open if not x.counted or x.progress.rest}
        return topics - {""} | ({AT_SCALE} if self.put_off else set())

    def run(self, groups: Sequence[Group]) -> list[list[Ran]]:
        """What ran in each group: of a fill, only the first case to do each new thing."""
        ranked = zip(groups, ranks(groups, self._client.scheduler.width), strict=True)
        works = [_Work(self._outside_known_faults(group), rank) for group, rank in ranked]
        self._open, self._fatal_in = dict.fromkeys(sorted(works, key=self._may_end_late)), []
        for first in list(self._open):
            while first in self._open:
                if not first.future or first.future.cancelled():
                    self._submit_from(first)
                assert first.future
                self._client.wait(first.future, until=self.until(), unless=self._crashed)
                work = self._crashed() or first
                if work.future and work.future.done() and not work.future.cancelled():
                    self._follow_up(work)
                self.faults.check()
        if self._unrunnable:  # only now, since the rest of the round may show a fault
            raise self._unrunnable
        return [work.ran for work in works]

    def judge(self, seen: Sighting, *, probing: bool = False) -> Ran:
        """Count a case and follow it up."""
        seen = self.fair(seen)
        self._count(seen, probing=probing)
        self._judge(seen)
        return Ran(seen.case, seen.outcome)

    def sight(self, case: Case, slot: Slot) -> Sighting:
        """Run one case, in an executor's thread."""
        return next(self._sight_each([case], slot))

    def fair(self, seen: Sighting) -> Sighting:
        """With the outcome that is the kernel's own."""
        if seen.outcome.kind is Kind.CRASH:
            self._stop_at_a_crash(seen)
        if not seen.is_in_doubt:
            return seen
        seen = self._attributed(replace(seen, outcome=self.blame.fair(seen)))
        if seen.outcome.cause == (Kind.SKIP, OUT_OF_MEMORY) and seen.case.peak_bytes <= SMALL_BYTES:
            self.faults.doubt = (
                self.faults.doubt or f"memory ran out in a small case, with {seen.case.describe_sizes()}"
            )
        return seen

    def count_what_has_ended(self) -> None:
        while self._ended:
            work = self._ended.popleft()
            if work.counted or not work.future or not work.future.done() or work.future.cancelled():
                continue
            work.counted = True
            self._fatal_in += [work] * work.progress.is_fatal
            self._left_out("cases that a fault found before would crash or hang", work.progress.avoided)
            self.put_off += work.progress.put_off
            for seen in work.progress.sightings:
                if not seen.is_in_doubt:
                    self._count(seen, probing=work.group.probing)
            if batch := work.progress.batch:
                tally.merge(self._job, batch.counts)

    def wind_down(self) -> None:
        """End the present round. No failure that it has seen is lost, and a call that is overdue gets its timeout."""
        self._winding_down = True
        for future in [x.future for x in self._open if x.future and not x.future.cancel()]:
            while not self._client.scheduler.wait(future):
                self._client.meanwhile()
        for work in (x for x in self._open if x.future and not x.future.cancelled()):
            assert work.future
            self._ended.append(work)
            self.count_what_has_ended()
            work.progress.rest = work.group if work.future.exception() else work.progress.rest
            for seen in filter(None, (*work.progress.sightings, work.progress.lost)):
                if seen.outcome.is_fatal and not self.faults.register.has(seen.outcome.cause):
                    self.blame.give_up(seen)
                elif seen.outcome.is_fault:
                    self.faults.keep_for_later(seen)
                elif seen.is_in_doubt:
                    work.progress.rest = work.group

    def _may_end_late(self, work: _Work) -> bool:
        """No other failure waits for a group that may compile for minutes, or that takes turns at a card."""
        loops = self._settings.device == "cuda" and any(case.count > MANY_CALLS for case in work.group.cases)
        return loops or bool(work.group.unrolled)

    def _crashed(self) -> _Work | None:
        """A group that is followed up out of turn, where a crash takes long to shrink."""
        ended = (x for x in self._fatal_in if x in self._open and x.future and x.future.done() and x.progress.is_fatal)
        return next(ended, None) if self._client.program.slow_to_start else None

    def _outside_known_faults(self, group: Group) -> Group:
        precision, covers = self._target.precision, self.faults.register.recorded.covers
        cases = [case.declaring(precision) if precision or case.precision else case for case in group.cases]
        self._left_out(AVOIDED, sum(map(covers, cases)))
        fill = group.fill and replace(group.fill, lead=replace(group.fill.lead, precision=precision))
        return replace(group, cases=tuple(case for case in cases if not covers(case)), fill=fill)

    def _outside_fatal_faults(self, group: Group, progress: _Progress) -> Group:
        """Each case that is known to crash or hang would cost a process."""
        register = self.faults.register
        if not (self._fatal or self.crashed_at):
            return group
        # There the search goes on while a crash is explained. What it learns must not depend on how soon that is done.
        if group.sampling and self._client.program.slow_to_start and any(map(register.crashes, group.cases[:1])):
            progress.foreseen = [Ran(replace(group.cases[0], config=None), Outcome(Kind.CRASH))]
            progress.avoided = len(group.cases)
            return replace(group, cases=())
        steered = (register.steer(x) if register.is_fatal(x) and not x.vast else x for x in group.cases)
        cases = [x for x in steered if not (register.is_fatal(x) or register.recorded.covers(x))]
        progress.avoided = len(group.cases) - len(cases)
        progress.put_off = [x for x in cases if self.crashed_at and scale_of(x) in self.crashed_at]
        avoided = register.conditions(fatal_only=True)
        fill = group.fill and replace(group.fill, avoided=tuple(dict.fromkeys((*group.fill.avoided, *avoided))))
        return replace(group, cases=tuple(x for x in cases if x not in progress.put_off), fill=fill)

    def _left_out(self, reason: str, count: int) -> None:
        if count:
            tally.add(self._job.untried, reason, count)

    def _submit_from(self, first: _Work) -> None:
        """With all that is left, unless that may well crash or hang."""
        troubled = self._is_troubled() or self.loaded.mps  # where each crash would kill the others' jobs again
        waiting = (x for x in self._open if not x.future or x.future.cancelled())
        for work in [first] if troubled else sorted(waiting, key=lambda x: x.rank):
            work.progress, work.counted = _Progress(), False
            work.future = self._client.submit(
                partial(self._run_group, work.group, work.gated, work.progress),
                URGENT if troubled else work.rank,
                cases=work.group.cases,
                stops=lambda waited: self._winding_down and not self._client.is_overdue(waited),
            )
            work.future.add_done_callback(lambda _, work=work: self._ended.append(work))  # type: ignore[misc]

    def _run_group(self, group: Group, gated: bool, progress: _Progress, slot: Slot) -> None:
        """In an executor's thread."""
        group, sightings = self._outside_fatal_faults(group, progress), progress.sightings
        for part in (group.cases[:gated], group.cases[gated:]):
            if sightings and sightings[0].outcome.kind in NOT_TAKEN:
                return
            with closing(self._sight_each(part, slot, gives_way=True)) as each:  # type: ignore[type-var]
                for seen in each:
                    sightings.append(seen)
                    if seen.outcome.kind is Kind.CRASH and self.crashed_at is not None:
                        self.crashed_at |= {scale_of(seen.case)} - {""}
                    if seen.outcome.is_fatal:
                        progress.rest = (
                            None
                            if gated and len(sightings) == 1
                            else replace(group, cases=group.cases[len(sightings) :], sampling=False)
                        )
                        return self._hold_back()
        slot.process.learn_imports()
        if fill := group.fill:
            slot.give_way()
            reply = slot.process.run_batch(fill, self._timeout)
            history = [*slot.process.history, fill]
            if isinstance(reply, Outcome):
                progress.lost = Sighting(fill.lead, reply, history, slot.process.disturbers)
                return self._hold_back()
            progress.batch = reply
            progress.fill = fill
            for case, outcome in reply.failures:  # one that fails by itself too is simpler to follow up
                again = self.sight(case, slot)
                sightings.append(again if again.outcome.is_fault else Sighting(case, outcome, history))
        return None

    def _hold_back(self) -> None:
        """Many of the groups that wait may crash or hang too. They are submitted again once that is known."""
        for work in list(self._open) if self._is_troubled() else ():
            if future := work.future:
                future.cancel()

    def _is_troubled(self) -> bool:
        """By crashes or hangs that have yet to be followed up. Where that is slow, a few crashes stop nothing."""
        seen = (x for work in list(self._open) for x in (*work.progress.sightings, work.progress.lost) if x)
        fatal = [x.outcome.kind for x in seen if x.outcome.is_fatal]
        spare = _SPARE_CRASHES * (self._client.program.slow_to_start and not self.loaded.mps)
        return Kind.HANG in fatal or len(fatal) > spare

    @property
    def _timeout(self) -> float:
        return self._client.brief_timeout if self.faults.known_to_hang else self._settings.timeout

    def _sight_each(self, cases: Sequence[Case], slot: Slot, *, gives_way: bool = False) -> Iterator[Sighting]:
        process, comparison = slot.process, self._job.comparison
        pause = slot.give_way if gives_way else lambda: None
        with closing(process.run_each(cases, self._timeout, pause)) as outcomes:  # type: ignore[type-var]
            for case, outcome in zip(cases, outcomes, strict=True):
                self._client.note_traits(case, outcome)
                compares = comparison and not comparison.note and outcome.kind is not Kind.SKIP and not outcome.earlier
                theirs = slot.other.run(case, self._settings.timeout) if compares else None
                history = process.history if outcome.is_fault else ()
                yield self._attributed(Sighting(case, outcome, history, process.disturbers, theirs))

    def _attributed(self, seen: Sighting) -> Sighting:
        """To the earlier call that it may be of. And a config that no tuner took is no part of the case."""
        case, outcome = seen.outcome.earlier or seen.case, seen.outcome
        if case.config is not None and not self._client.has_tuner:
            case = replace(case, config=None, before=tuple(replace(call, config=None) for call in case.before))
        elif case.config is not None and case.config >= outcome.configs > 1 and not case.before:
            case = replace(case, config=case.config % outcome.configs)
        return replace(seen, case=case, outcome=replace(outcome, earlier=None) if outcome.earlier else outcome)

    def _follow_up(self, work: _Work) -> None:
        assert work.future
        try:
            work.future.result()
        except NeedsAGpuError as error:
            self._unrunnable = self._unrunnable or error
        self._ended.append(work)
        self.count_what_has_ended()
        group, progress = work.group, work.progress
        work.ran += progress.foreseen
        while progress.sightings:
            seen = progress.sightings.pop(0)
            if seen.is_in_doubt:
                self._count(seen := self.fair(seen), probing=group.probing)
            work.ran.append(Ran(seen.case, replace(seen.outcome, elements=None) if seen.theirs else seen.outcome))
            self._judge(seen)
        if (batch := progress.batch) and progress.fill:
            work.ran += batch.firsts
            self.faults.evidence.add_batch(progress.fill, batch.passed, batch.refused, batch.undecided)
        if progress.batch and progress.batch.stopped and group.fill:
            self.stopped_fills.append(group.fill)
        if progress.lost and group.fill:
            self._find_the_lost(progress.lost, group.fill)
        work.future, work.progress = None, _Progress()  # the future refers back, and so would keep all this for long
        if progress.rest:
            work.group, work.gated, work.counted = progress.rest, False, False
        else:
            del self._open[work]

    def _find_the_lost(self, lost: Sighting, fill: Fill) -> None:
        """Run a fill that has crashed or hung case by case, up to one that fails by the kernel's own fault."""

        def up_to_a_fault(cases: Sequence[Case], slot: Slot) -> list[Sighting]:
            sightings = []
            with closing(self._sight_each(cases, slot)) as each:  # type: ignore[type-var]
                for seen in each:
                    sightings.append(seen)
                    if seen.outcome.is_fault:
                        break
            return sightings

        def is_only_slow() -> bool:
            again = self.blame.alone_if_slow(lambda slot, timeout: slot.process.run_batch(fill, timeout))
            return isinstance(again, Batch) and not again.failures

        self._stop_at_a_crash(lost)
        cases: list[Case] = self._client.compute(partial(list, fill))
        is_explained = False
        while cases:
            sightings = self._client.call(partial(up_to_a_fault, cases))
            *_, last = map(self.judge, sightings)
            if last.outcome.is_fault:
                return self.stopped_fills.append(fill)
            cases, is_explained = cases[len(sightings) :], is_explained or sightings[-1].outcome.is_fault
        if not (is_explained or lost.disturbers() or (lost.outcome.kind is Kind.HANG and is_only_slow())):
            self.faults.doubt = (
                self.faults.doubt or f"a batch of cases ended in a {lost.outcome.kind}, but none did alone"
            )
            self.faults.suspect(lost, "it was in a batch of cases like this one, and did not recur")
        return None

    def _count(self, seen: Sighting, *, probing: bool) -> None:
        tally.record(self._job, seen.case, seen.outcome)
        self._job.probing_refusals += probing and seen.outcome.kind is Kind.REFUSAL

    def _judge(self, seen: Sighting) -> None:
        case, outcome, register = seen.case, seen.outcome, self.faults.register
        self.faults.passes.add(case, outcome)
        self.faults.evidence.add(case, outcome)
        if self.comparer and seen.theirs:
            self.comparer.add(case, outcome, seen.theirs)
        if not outcome.is_fault:
            return
        # One that was under way before its fault was known does not count against the row.
        self._fatal[outcome.kind] += outcome.is_fatal and not register.is_fatal(case)
        self._fatal = +self._fatal
        self.faults.follow_up(seen, learning=self.learning)
        self.failed.append(case)
        if self._fatal[outcome.kind] >= _MOST.get(outcome.kind, 1):
            raise Enough(f"{_MOST[outcome.kind]} cases ended in a {outcome.kind}")

    def _note(self, case: Case, outcome: Outcome) -> None:
        """A trial that is no part of the search."""
        self._job.compilations += outcome.compilations
        self.faults.passes.add(case, outcome)
        self.faults.evidence.add(case, outcome)
        if outcome.kind is Kind.CRASH:
            self._stop_at_a_crash(Sighting(case, outcome))

    def _stop_at_a_crash(self, seen: Sighting) -> None:
        """Where there must be no other."""
        if seen.outcome.kind is Kind.CRASH and self.loaded.mps:  # and it may as well have been another's
            self.faults.doubt = f"a crash was not tried again: {UNDER_MPS}"
            self.faults.suspect(seen, UNDER_MPS)
            raise Stop(self.faults.doubt)
        if seen.outcome.kind is Kind.CRASH and self._settings.in_process:
            tally.record(self._job, seen.case, seen.outcome)
            with suppress(Stop):
                self.faults.report_as_it_is(seen.case, seen.outcome)
            raise Stop("the crash has killed this process's CUDA context")
