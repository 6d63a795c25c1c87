"""All the cases of one row, in order: drawn ones, some of them twisted, with probes of scale and special shapes.

The kinds are interleaved, so that a search that is cut short has still tried each.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, islice
from random import Random

from ..outcome import UNDER_MPS, Kind, Loaded, Outcome
from ..properties.case import GPU_CALLS, Case
from ..properties.relatives import alone, rival_of
from ..properties.sizing import with_a_product
from ..properties.space import Space
from ..settings import Effort, Probes, Settings
from ..targets.tables import Hint
from .call_variants import Twist, Twists
from .k_tail_cases import seams
from .scale import Probe, Scale
from .schedule import Schedule
from .special import Special
from .survey import survey
from .sweep import Sweep

_TWIST_EVERY = 3
_SURVEY_EVERY = 4  # and halfway between two of its cases comes one for a seam
# Of an autotuned kernel's drawn cases, one in so many tunes afresh, and is never a twisted one.
# The rest take each config in turn.
_TUNE_EVERY = {"cpu": 2 * _TWIST_EVERY, "cuda": 4 * _TWIST_EVERY}
_TUNING_SHARE = 0.3  # of all compilations, at most: a case that tunes compiles every config
_TRIES_OF_A_USE = 3  # if the kernel refuses each, or the domain has no such case
_GIVE_UP_AFTER = 2  # cases of one twist that cost a process and found no fault
# Each other kind is used up so many times as fast as the drawn cases, in case time runs out.
_PACE = {"far": 2, "large": 2, "huge": 4, "grid": 8, "special": 2}
_REPEATS_AT_SCALE = 8
_WORK_WHEN_SANITIZED = 6000
_NATIVE_SPEED = 5  # of compiled code and the oracle on a CPU, over the interpreter's

Step = tuple[Case, bool]  # and whether it comes on top of the profile's cases


class Campaign:
    """Iterate over it without end, and `learn` from each case before taking the next."""

    def __init__(
        self, space: Space, dtype: str, settings: Settings, seed: str, loaded: Loaded, hints: list[list[Hint]]
    ) -> None:
        self._space, self._settings, self._effort, self._loaded = space, settings, settings.effort, loaded
        self._dtype, self._twisted = dtype, count()
        self._random = random = Random(seed)
        self._first = Schedule(space, dtype, self._effort.begins_as or self._effort, seed)
        self._later = Schedule(space, dtype, self._effort, f"{seed} later")
        self.drawn = self._first.drawn
        self._twists, self._special = Twists(space, random), Special(space, random, hints)
        self._survey = survey(space, dtype, 0 if settings.sanitize else self._effort.survey)
        self._seams = deque(seams(space, dtype))
        self._last = Outcome(Kind.PASS)
        self._accepted: Case | None = None
        self._interpreted = False
        self._compiled = self._compiled_to_tune = 0
        self._on_gpu = settings.device == "cuda"
        self._sweep = Sweep(space, on_gpu=self._on_gpu)
        self._special_work = 0.0
        self._setbacks: dict[str, int] = {}
        self._uses: Counter[str] = Counter()  # the tries of each; one that is accepted counts as all
        self._specials_due = bool(self._special.waiting and self._effort.specials.count)
        self._probes = [self._probes_of(x.probes) for x in (self._effort.begins_as, self._effort) if x]  # to come

    def learn(self, outcome: Outcome) -> None:
        self._last = outcome
        self._interpreted |= outcome.interpreted
        self._compiled += outcome.compilations

    def untried(self) -> dict[str, int]:
        """What the search knows of and has left out, with how many."""
        ways = [way for way in GPU_CALLS if self._loaded.cards and way not in self._space.without]
        found = {reason: 1 for way in ways if (reason := self._loaded.why_not(way))}
        found["shapes that the kernel's source or tables name, beyond this profile or budget"] = (
            len(self._special.waiting) + self._special.too_large
        )
        found |= self._sweep.untried() | {f"unmapped pages beside the operands: {UNDER_MPS}": self._loaded.mps * 1}
        left = [probe for stage in self._probes for kind in stage if self._can_probe(kind) for probe in stage[kind]]
        if base := self._accepted:
            found["probes of scale that the search did not reach"] = sum(self._may_run(probe(base)) for probe in left)
            found["cases of a K tail beside another matrix's NaN that the search did not reach"] = len(self._seams)
        return {reason: number for reason, number in found.items() if number}

    def owed(self) -> dict[str, int]:
        """What a pass needs and has yet to be tried, with how many."""
        first = self._probes[0]
        found = {
            "edge or layout": len(self._first.untried()),
            "use": len(self._unused()),
            "autotune config": self._sweep.left,
            "probe of scale": sum(len(first[kind]) for kind in first if self._can_probe(kind)),
            "K tail case": len(self._seams),
            "list of special shapes": int(self._specials_due),
        }
        return {what: number for what, number in found.items() if number}

    def __iter__(self) -> Iterator[Step]:
        return self._noted(self._stages())

    def closing(self) -> Iterator[Step]:
        """What is still owed once the profile's cases have run."""
        return self._noted(self._closing())

    def _noted(self, steps: Iterator[Step]) -> Iterator[Step]:
        for case, extra in steps:
            yield case, extra
            self._sweep.learn(case, self._last)
            self._first.ran(case)

    def _closing(self) -> Iterator[Step]:
        for turn, case in enumerate(self._first.rest()):
            yield self._pinned(case, turn), True
        if not (base := self._accepted):
            return
        for name in (name for _ in range(_TRIES_OF_A_USE) for name in self._unused()):
            twisted = self._twist(name, alone(base))
            yield from self._used(name, twisted, self._pinned(twisted or base, 0), extra=True)
        while self._sweep.left:
            yield from ((swept, True) for swept in self._sweep.next(base))
        while self._seams:
            yield self._pinned(self._seams.popleft(), 0), True
        for waiting in (waiting for kind, waiting in self._probes[0].items() if self._can_probe(kind)):
            while waiting:
                yield from self._extra(waiting.popleft()(base))
        self._specials_due = False

    def _stages(self) -> Iterator[Step]:
        if first := self._effort.begins_as:
            yield from self._stage(first, self._first, range(1, first.cases + 1), self._probes[0])
        yield from self._stage(self._effort, self._later if first else self._first, count(1), self._probes[-1])

    def _stage(
        self, effort: Effort, schedule: Schedule, turns: Iterable[int], probes: dict[str, deque[Probe]]
    ) -> Iterator[Step]:
        made = dict.fromkeys(_PACE, 0)
        for turn, case in zip(turns, schedule, strict=False):
            yield from self._drawn(case, turn)
            schedule.learn(self._last)
            if self._last.kind is not Kind.REFUSAL and not case.empty and (self._last.is_pass or not self._accepted):
                self._accepted = with_a_product(case, self._space)
            done = min(turn / effort.cases, 1)
            if self._accepted:
                yield from ((swept, True) for swept in self._sweep.next(self._accepted))
            for fixed in next(self._survey, ()) if self._accepted and turn % _SURVEY_EVERY == 0 else ():
                yield self._pinned(fixed, 0), True
                if self._last.kind is not Kind.REFUSAL:
                    break
            if self._accepted and self._seams and turn % _SURVEY_EVERY == _SURVEY_EVERY // 2:
                yield self._pinned(self._seams[0], 0), True
                self._seams.popleft()
            for kind, waiting in probes.items():
                due = round(min(_PACE[kind] * done, 1) * getattr(effort.probes, kind))
                if self._accepted and waiting and made[kind] < due and self._can_probe(kind):
                    made[kind] += 1
                    yield from self._extra(waiting[0](self._accepted))
                    waiting.popleft()
            if not case.empty and made["special"] < min(_PACE["special"] * done, 1) * effort.specials.count:
                work = effort.specials.work * (1 if self._interpreted or self._on_gpu else _NATIVE_SPEED)
                work = min(work, _WORK_WHEN_SANITIZED) if self._settings.sanitize else work
                if self._special_work < done * work:
                    made["special"] += 1
                    yield from self._special_shape(self._accepted or with_a_product(case, self._space), work / 3)
            self._specials_due &= bool(self._special.waiting) and made["special"] < effort.specials.count and done < 1

    def _probes_of(self, probes: Probes) -> dict[str, deque[Probe]]:
        scale = Scale(self._space, self._random, self._dtype, self._settings.seed)
        streams = {
            "far": scale.far(on_cpu=not self._on_gpu),
            "large": scale.large(probes.tiles),
            "huge": scale.huge(lopsided=probes.lopsided, grid=not probes.grid),
            "grid": scale.grid(),
        }
        return {kind: deque(islice(stream, getattr(probes, kind))) for kind, stream in streams.items()}

    def _can_probe(self, kind: str) -> bool:
        """Compiled code on a CPU has no grid, and cannot be run in part."""
        return not self._settings.sanitize and (kind not in ("huge", "grid") or self._interpreted or self._on_gpu)

    def _may_run(self, case: Case) -> bool:
        return case in self._space and case.fits and not (case.vast and self._settings.in_process)

    def _available(self) -> dict[str, Twist]:
        contained = not self._settings.in_process and not self._settings.sanitize
        twists = self._twists.available(self._loaded, interpreted=self._interpreted, contained=contained)
        return {name: twist for name, twist in twists.items() if self._setbacks.get(name, 0) < _GIVE_UP_AFTER}

    def _unused(self) -> list[str]:
        return [name for name in self._available() if self._uses[name] < _TRIES_OF_A_USE]

    def _twist(self, name: str, case: Case) -> Case | None:
        twisted = self._available()[name](case)
        return twisted if twisted != case and twisted in self._space and twisted.fits else None

    def _drawn(self, case: Case, turn: int) -> Iterator[Step]:
        name, twisted = "", None
        if turn % _TWIST_EVERY == 0 and not case.empty:
            names = list(self._available())
            twisted = self._twist(name := names[next(self._twisted) % len(names)], case)
        # A batch keeps its config, and so its compilation.
        tunes = turn % _TUNE_EVERY[self._settings.device] == 1 and self._may_tune
        case = twisted or case
        case = case if tunes else self._pinned(case, turn // self._effort.batch)
        yield from self._used(name, twisted, case, extra=False)
        self._compiled_to_tune += self._last.compilations * (case.config is None)

    def _used(self, name: str, twisted: Case | None, case: Case, *, extra: bool) -> Iterator[Step]:
        if case.calls in GPU_CALLS:  # its first calls only warm the kernel up, and their results are not seen
            yield rival_of(case), True
        if twisted or not extra:
            yield case, extra
        self._uses[name] += _TRIES_OF_A_USE if twisted and self._last.kind is not Kind.REFUSAL else extra
        if self._last.spoils and not self._last.is_fault:
            self._setbacks[name] = self._setbacks.get(name, 0) + 1

    @property
    def _may_tune(self) -> bool:
        return self._compiled_to_tune <= _TUNING_SHARE * self._compiled

    def _pinned(self, case: Case, index: int) -> Case:
        configs = self._sweep.configs
        if configs < 2 or (case.before and self._may_tune):  # what a tuner remembers matters to the next call
            return case
        config = index % configs
        return replace(case, config=config, before=tuple(replace(call, config=config) for call in case.before))

    def _extra(self, case: Case) -> Iterator[Step]:
        if not self._may_run(case):
            return
        if self._on_gpu and not case.vast and not self._settings.sanitize:
            case = replace(case, repeats=_REPEATS_AT_SCALE)  # races need many programs
        yield self._pinned(case, self._random.randrange(2**16)), True

    def _special_shape(self, base: Case, most_work: float) -> Iterator[Step]:
        if case := self._special.next(base, most_work):
            for each in dict.fromkeys((case, self._special.otherwise(case))):
                self._special_work += each.work
                yield from self._extra(each)
