"""The course of a row: a campaign, which starts again in a learned domain if the kernel refuses most of it."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from random import Random
from typing import TypeVar

from ..outcome import Kind, Loaded, Outcome
from ..properties.case import Case
from ..properties.declaring import Claims
from ..properties.relatives import alone
from ..properties.space import Space
from ..settings import Settings
from ..targets.tables import Hint
from .campaign import Campaign, Step
from .learning import Learner, Probing
from .outside_domain import Strays

T = TypeVar("T")

# An exception or a crash is a fault, but it too keeps a case from showing any other. A crash counts for more.
_NOT_TAKEN = {Kind.REFUSAL: 1, Kind.EXCEPTION: 1, Kind.CRASH: 8}
# Learning starts once so many cases are refused, if they outnumber the accepted so many times over.
_ENOUGH_REFUSALS, _TIMES_OVER = 24, 3
# A check that forgets something lets in cases just outside. So many drawn cases apart, one strays there.
_STRAY_EVERY = 2
_LONGEST_WALK, _MOST_FATAL_STRAYS = 6, 2


class Course:
    """Iterate over it without end, and `learn` from each case before taking the next."""

    def __init__(
        self, space: Space, dtype: str, settings: Settings, seed: str, loaded: Loaded, hints: list[list[Hint]]
    ) -> None:
        self._space, self._random = space, Random(seed)
        self._begin = lambda space: Campaign(space, dtype, settings, seed, loaded, hints)
        self._campaign = self._begin(space)
        self.drawn = self._campaign.drawn
        self._said: list[str] = []
        self._learner = Learner(space, dtype, settings.effort.extent, hints, self._said)
        self._last = Outcome(Kind.PASS)
        self._accepted = self._refused = self._fatal_strays = 0
        self._example: Case | None = None
        self.probing = False  # the case must be run as it is, and its refusal is not held against the kernel
        self.learned: Claims = {}
        self.space = space  # that the cases are now drawn from

    def learn(self, outcome: Outcome) -> None:
        self._last = outcome
        if outcome.kind in _NOT_TAKEN:
            self._refused += _NOT_TAKEN[outcome.kind]
            self._said[_ENOUGH_REFUSALS:] = [outcome.detail]
        self._accepted += outcome.kind not in (*_NOT_TAKEN, Kind.SKIP)

    def untried(self) -> dict[str, int]:
        return self._campaign.untried()

    def owed(self) -> dict[str, int]:
        return self._campaign.owed()

    def closing(self) -> Iterator[Step]:
        """What a pass still needs, once the profile's cases have run."""
        self.probing = False
        for step in self._campaign.closing():
            yield step
            self._campaign.learn(self._last)

    def __iter__(self) -> Iterator[Step]:
        steps = self._steps()
        while self._space.promises or self._refused < max(_ENOUGH_REFUSALS, _TIMES_OVER * self._accepted):
            yield next(steps)
        anchor = yield from self._probe(self._learner.anchor())
        while not (anchor := anchor or self._example):
            yield next(steps)
        space, claims = yield from self._probe(self._learner.domain(anchor, self.drawn))
        self.learned = {name: value for name, value in claims.items() if value}
        self.space, self._campaign = space, self._begin(space)
        strays = Strays(self._space, space, self.drawn, self._random)
        for stray in strays.second_paths(replace(alone(anchor), values="signs"), self._learner.named):
            yield from self._stray(stray, strays)
        for turn, (case, extra) in enumerate(self._steps()):
            yield case, extra
            if turn % _STRAY_EVERY == 0 and not extra:
                yield from self._stray(strays.near(case), strays)

    def _stray(self, case: Case | None, strays: Strays) -> Iterator[Step]:
        """Where one is accepted, more follow from it."""
        base = None
        for _ in range(_LONGEST_WALK):
            if not case or self._fatal_strays >= _MOST_FATAL_STRAYS:
                return
            self.probing = True
            yield case, True
            self.probing = False
            self._fatal_strays += self._last.is_fatal
            base = case if self._last.is_pass else base
            case = base and strays.near(base)

    def _steps(self) -> Iterator[Step]:
        for case, extra in self._campaign:
            yield case, extra
            self._campaign.learn(self._last)
            if self._last.is_pass and not case.empty and not extra:
                self._example = max(case, self._example or case, key=_telling)

    def _probe(self, probing: Probing[T]) -> Generator[Step, None, T]:
        self.probing = True
        taken: dict[Case, bool] = {}
        try:
            case = next(probing)
            while True:
                if case not in taken:
                    yield case, True
                    taken[case] = self._last.kind not in _NOT_TAKEN
                case = probing.send(taken[case])
        except StopIteration as end:
            self.probing = False
            return end.value  # type: ignore[no-any-return]


def _telling(case: Case) -> int:
    """Where a size is 1, strides make no difference."""
    return min(min(case.extents(dim)) for dim in "mnk")
