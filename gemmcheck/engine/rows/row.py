"""Check one target in one dtype: its saved cases, those that were asked for, and a search."""

import math
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from random import Random
from typing import TypeVar

from ...outcome import HarnessError, Loaded, Outcome
from ...plan.explore import Exploration
from ...plan.extras import AT_SCALE
from ...plan.learning import Learner, Probing
from ...plan.lookahead import upcoming
from ...plan.observing import NOT_TAKEN
from ...plan.outside_domain import OutsideDomain, outside_a_learned_domain
from ...plan.rounds import Brief, Group
from ...plan.shapes import cases_of_shapes
from ...properties.case import Case
from ...properties.declaring import Claims, combined, written
from ...properties.space import Space
from ...reports.results import Job, Status
from ...targets.builtin import has_our_tuner
from ...targets.tables import Hint
from ...triage.advice import narrowed
from ..declaration import declaration
from ..scheduler import Slot
from ..task import Task
from . import verdict
from .advising import advise, left_out, limits_for_refusals, limits_that_pass, search_passes
from .blame import Sighting
from .client import CANCELLED, OUT_OF_BUDGET, Client, Enough, Stop
from .replaying import Replayer
from .trials import Trials

T = TypeVar("T")

_PUBLISH_INTERVAL = 0.5
_MARGIN = 1.5  # on the budget that a run is told it needs: what is left holds the slowest cases


class Row:
    """`publish` is given the job as it stands, now and then, and at the end however that comes.

    After `share` seconds it stops, unless it is close to a pass.
    """

    def __init__(self, task: Task, client: Client, publish: Callable[[Job], None], share: float = math.inf) -> None:
        self._task, self._settings, self._client, self._publish = task, task.settings, client, publish
        self._started = self._published = time.time()
        self._share, self._deadline = share, client.deadline
        self.job = task.job()
        self._trials = Trials(task, self.job, client)
        self._trials.until, client.meanwhile = self._until, self._meanwhile
        self._faults = self._trials.faults
        self._exploration: Exploration | None = None
        self._replayed = 0, 0
        self._learned: Claims = {}
        self._refused_inside = False  # what was learned, which may then be no promise that it can keep

    def run(self) -> Job:
        """Raises ValueError if the target cannot be loaded, or its domain holds no case."""
        job, faults, cut_short = self.job, self._faults, ""
        job.status = Status.RUNNING
        try:
            with closing(faults), closing(self._client):
                try:
                    if unavailable := self._load():
                        job.status, job.reason = Status.SKIPPED, unavailable
                        return job
                    cut_short = self._check()
                except Stop as stop:
                    cut_short = str(stop)
                except HarnessError as error:
                    faults.doubt = cut_short = str(error)
                with suppress(Stop):
                    faults.try_scripts()
            self._conclude(cut_short)
            return job
        except BaseException as error:
            job.status = Status.FAULT if job.faults else Status.UNVERIFIED
            job.reason = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error)
            raise
        finally:
            job.accuracy.sort(key=lambda cell: cell.key)  # groups end in any order
            job.launches.sort(key=lambda launch: (launch.kernel, launch.config))
            self._update()

    def _load(self) -> str | None:
        """Returns why this machine cannot run it, if it cannot."""

        def load(slot: Slot) -> Loaded:
            if self._task.target.against:
                slot.other.start()
            loaded = slot.process.start()
            slot.process.learn_imports()
            return loaded

        loaded = self._trials.loaded = self._client.call(load)
        self.job.machine, self._trials.faults.module = loaded.machine, loaded.module
        return loaded.unavailable

    def _check(self) -> str:
        """Returns why it ended early, if it did."""
        cut_short = ""
        try:
            Replayer(self._task, self.job, self._trials, self._client).run()
            self._replayed = self.job.cases, self.job.exact_cases
            self._run_the_given_cases()
            if self._task.searches:
                self._search()
        except Stop as stop:
            if not isinstance(stop, Enough) and (str(stop) != OUT_OF_BUDGET or time.time() > self._deadline):
                raise
            cut_short = str(stop)
        finally:
            self._trials.wind_down()
        self._faults.finish()
        self._faults.review()
        self._declare()
        if comparer := self._trials.comparer:
            shrink = partial(comparer.shrink, self._faults.accepted, self._settings.effort.explaining)
            self._client.call(lambda slot: shrink(partial(self._run_both, slot)))
        return cut_short

    def _declare(self) -> None:
        job, faults, has_seen_all = self.job, self._faults, False
        if job.refused and self._task.searches:
            with suppress(Stop, HarnessError):  # the search is over, and its verdict does not hang on this
                faults.evidence.unpack(self._client.compute_each)
                has_seen_all = True

        def limits_beside(advice: Claims) -> Claims:
            return limits_for_refusals(faults, advice) if has_seen_all else {}

        def holds_up(limits: Claims) -> bool:
            """The advice has had its search, and so has a learned domain inside which nothing was refused."""
            is_sure = combined(advice, limits) == advice and not self._refused_inside
            return is_sure or self._passes_under(combined(advice, limits), faults.register.conditions())

        advice = combined(*advise(faults, self._passes_under, limits_beside))
        limits = limits_that_pass(partial(limits_beside, advice), holds_up)
        if limits is None and self._refused_inside:
            return
        claims = combined(advice, limits or {})
        if texts := declaration(self._task, self._learned, claims):
            with suppress(ValueError):  # they do not go together
                counts = left_out(self._task.target.space, narrowed(faults.accepted, claims), faults.evidence)
                job.to_declare, job.left_out = (
                    texts,
                    counts if job.refused else replace(counts, refused=0, all_refused=0),
                )

    def _passes_under(self, claims: Claims, avoided: tuple[str, ...]) -> bool:
        try:
            brief = self._brief(narrowed(self._faults.accepted, claims), [])
        except ValueError:  # they do not go together
            return False
        precision = tuple(claims.get("precision", self._task.target.precision))
        brief = replace(brief, known=(*brief.known, *avoided))
        return search_passes(brief, precision, self._client, self._faults.evidence)

    def _run_both(self, slot: Slot, case: Case) -> tuple[Outcome, Outcome]:
        return slot.process.run(case, self._settings.timeout), slot.other.run(case, self._settings.timeout)

    def _run_the_given_cases(self) -> None:
        task, job, faults = self._task, self.job, self._faults
        if task.must_accept:
            faults.doubt = "it stopped before it had judged all the recorded calls"
        self._trials.run([Group((case,), topic="case that it was given") for case in task.cases])
        if task.must_accept:
            inside = (case for case in task.cases if faults.register.recorded.covers(case))
            missed = [
                *(f"one with {x.describe_sizes()} lies inside a known fault" for x in inside),
                *job.refusals_as_worded,
                *job.skips,
            ]
            faults.doubt = f"a recorded call was not judged: {missed[0]}" if missed else ""

    def _brief(self, space: Space, hints: list[list[Hint]]) -> Brief:
        job, settings, task = self.job, self._settings, self._task
        # Each row gets other cases, but a kernel that is renamed or moved keeps its own.
        seed = f"{settings.seed} {job.op} {job.path} {job.mode} {job.dtype}"
        compares, tunes = bool(task.target.against), has_our_tuner(task.target)
        return Brief(space, job.dtype, settings, seed, self._trials.loaded, hints, task.conditions, compares, tunes)

    def _search(self) -> None:
        target = self._task.target
        hints = self._client.call(lambda slot: slot.process.hints()) if self._settings.effort.specials.count else []
        brief = self._brief(target.space, hints)
        self._try_the_shapes(brief)
        self._trials.crashed_at = set()
        first = self._explore(Exploration(brief, may_learn=not target.space.promises))
        if first.must_learn:
            self._learn(brief, first)
        self._search_around_faults()

    def _try_the_shapes(self, brief: Brief) -> None:
        shapes = self._settings.shapes
        each = self._client.compute(partial(cases_of_shapes, replace(brief, hints=[]))) if shapes else []
        results = iter(
            self._trials.run([Group((x,), topic="shape that it was given") for cases in each for x in cases])
        )
        for sizes, cases in zip(shapes, each, strict=True):
            outcomes = [ran.outcome for group in islice(results, len(cases)) for ran in group]
            avoided = any(map(self._faults.register.recorded.covers, cases))
            if not avoided and not any(outcome.is_pass or outcome.is_fault for outcome in outcomes):
                self._faults.doubt = f"the kernel ran no case of the shape {sizes}"

    def _explore(self, exploration: Exploration) -> Exploration:
        self._exploration = exploration
        try:
            self._client.follow(exploration.rounds(), self._trials.run)
        finally:
            for reason, count in exploration.untried.items():
                self.job.untried |= {reason: self.job.untried.get(reason, 0) + count} if count else {}
        return exploration

    def _learn(self, brief: Brief, first: Exploration) -> None:
        """Search inside what the kernel is seen to accept, and stray just outside that."""
        learner = Learner(brief.space, brief.dtype, self._settings.effort.extent, brief.hints, first.seen.said)
        anchor = self._probe(learner.anchor, guess=False) or first.seen.example
        if not anchor:
            again = self._explore(
                Exploration(replace(brief, seed=f"{brief.seed} again"), may_learn=True, needs_an_example=True)
            )
            if not (again.must_learn and (anchor := again.seen.example)):
                return
        drawn = first.spare
        space, claims = self._probe(lambda: learner.domain(anchor, iter(drawn)), guess=True)
        if learned := {name: value for name, value in claims.items() if value}:
            self.job.learned, self._learned = written(learned, self._task.target.medium), learned
            self.job.probing_refusals, self._faults.accepted = self.job.refused, space
        inside = self._explore(Exploration(replace(brief, space=space), may_learn=False))
        self._refused_inside = bool(learned) and self.job.refused > self.job.probing_refusals
        outside = OutsideDomain(brief.space, space, cycle(drawn), Random(brief.seed))
        near = list(islice(cycle([*inside.seen.bases, *inside.spare]), self._settings.effort.cases // 2))
        self._client.follow(
            outside_a_learned_domain(outside, self._client.untuned(anchor), learner.named, near), self._trials.run
        )

    def _probe(self, begin: Callable[[], Probing[T]], *, guess: bool) -> T:
        """Follow a search that asks whether each case is accepted. It is likely to be told `guess`."""
        taken: dict[Case, bool] = {}
        ended: dict[Case, Outcome] = {}
        precision = self._task.target.precision

        def as_run(case: Case) -> Case:
            return self._client.untuned(case.declaring(precision))

        def likely(most: int) -> Iterable[Case]:
            def known(case: Case) -> bool | None:
                outcome = ended.get(as_run(case))
                return taken.get(case) if outcome is None or case in taken else outcome.kind not in NOT_TAKEN

            return map(as_run, upcoming(partial(_driven, begin), known, guess, most))

        def is_taken(case: Case) -> bool:
            if case not in taken and self._faults.register.recorded.covers(case):
                taken[case] = True
            if case not in taken:
                declared = as_run(case)
                _, outcome = self._trials.judge(Sighting(declared, ask(declared, likely)), probing=True)
                taken[case] = outcome.kind not in NOT_TAKEN
            return taken[case]

        self._trials.learning = True
        with self._client.side_by_side(ended=ended) as ask:
            found = _driven(begin, is_taken)
        self._trials.learning = False
        return found

    def _search_around_faults(self) -> None:
        """A fault must not hide the next, so each case that met one has another like it outside its condition."""
        trials, register, effort = self._trials, self._faults.register, self._settings.effort
        self._faults.finish()
        met = [case for case in dict.fromkeys(trials.failed) if not case.vast]
        met = met[:: -(-len(met) * effort.group // (2 * effort.cases)) or 1]
        groups = [Group((other,)) for case in met if (other := register.steer(case)) != case]
        avoided = (*self._task.conditions, *register.conditions())
        groups += [Group((), replace(fill, avoided=avoided)) for fill in trials.stopped_fills]
        groups += [Group((case,), topic=AT_SCALE) for case in trials.put_off]
        trials.crashed_at, trials.put_off = None, []
        trials.run(groups)

    def _conclude(self, cut_short: str) -> None:
        job, doubt = self.job, self._faults.doubt or self._trials.blame.doubt
        doubt = doubt or CANCELLED * (cut_short == CANCELLED)
        self._count_the_plan(finished=not cut_short)
        owed = " and ".join(
            filter(
                None,
                (
                    ", ".join(f"every {x}" for x in sorted(self._trials.owed)),
                    "the rest of its plan" * self._owes_rounds,
                ),
            )
        )
        job.status, job.reason = verdict.conclude(
            job, self._task.target, self._settings.device, cut_short, owed, self._replayed
        )
        if job.status is Status.UNVERIFIED and cut_short == OUT_OF_BUDGET:
            job.budget_needed = self._budget_needed()
        if doubt and job.status not in (Status.FAULT, Status.REFUSED):
            job.status, job.reason = Status.UNVERIFIED, doubt

    @property
    def _owes_rounds(self) -> bool:
        return self._exploration.owes if self._exploration else self._task.searches or not self.job.cases

    def _count_the_plan(self, *, finished: bool = False) -> None:
        job, exploration = self.job, self._exploration
        ran = job.cases + sum(job.skips.values())
        to_come = exploration.cases_to_plan if exploration else self._task.job().planned * self._task.searches
        job.planned = ran + (0 if finished else max(self._trials.outstanding + to_come, 1))  # outcomes may add to it

    def _seconds_in_all(self) -> float:
        """That the row would take, at its pace so far."""
        return (time.time() - self._started) * self.job.planned / max(self.job.done, 1)

    def _until(self) -> float:
        """A row that cannot pass yet goes on past its share, if half of the run's time that is left will do for it."""
        now, end = time.time(), self._started + self._share * (1 - self._faults.postponed.share)
        if now <= end or not (self._owes_rounds or self._trials.owed) or self.job.faults:
            return min(end, self._deadline) if now > end else self._deadline
        in_time = self._started + self._seconds_in_all() < (now + self._deadline) / 2 < math.inf
        return self._deadline if in_time or self.job.done < verdict.FEWEST_CASES else end

    def _budget_needed(self) -> float:
        """For the whole run, if the rows to come are like this one. 0 if too little ran to tell."""
        if not self.job.done or not self._settings.budget or not self._started < self._deadline < math.inf:
            return 0
        left = self._deadline - self._started
        needed = self._settings.budget - left + _MARGIN * self._seconds_in_all() * left / min(self._share, left)
        return float(f"{max(needed, _MARGIN * self._settings.budget):.2g}")

    def _meanwhile(self) -> None:
        self._trials.count_what_has_ended()
        if time.time() - self._published > _PUBLISH_INTERVAL or self._faults.listed.has_news:
            self._count_the_plan()
            self._faults.listed.refresh()
            self._update()

    def _update(self) -> None:
        self._published = time.time()
        self.job.seconds = round(self._published - self._started, 2)
        self._publish(self.job)


def _driven(begin: Callable[[], Generator[Case, bool, T]], answer: Callable[[Case], bool]) -> T:
    probing = begin()
    try:
        case = next(probing)
        while True:
            case = probing.send(answer(case))
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
