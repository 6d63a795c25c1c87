"""Every outcome that a row has seen, for its conditions to be held against."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from ..outcome import Kind, Outcome
from ..plan.fill import Fill
from ..plan.telling import is_telling
from ..properties.case import Case

Cause = tuple[Kind, str]


def is_silent(causes: Iterable[Cause]) -> bool:
    """Whether it shows only in the values of a result."""
    return any(kind is Kind.WRONG_VALUE for kind, _ in causes)


class Evidence:
    """Of the cases in the row's dtype and precision. Any thread may add to it."""

    def __init__(self, dtype: str, precision: tuple[str, ...]) -> None:
        self.dtype, self._precision = dtype, precision
        self._passed: dict[Case, None] = {}
        self._failed: dict[Case, Outcome] = {}
        self._refused: dict[Case, None] = {}
        self._barely_passed: dict[Case, None] = {}
        self._fills: list[tuple[Fill, Sequence[int], Sequence[int], Sequence[int]]] = []

    def add(self, case: Case, outcome: Outcome) -> None:
        """A pass says little if there was nothing to multiply, or if only a part of the output was judged."""
        if (case.dtype, case.precision) != (self.dtype, self._precision):
            return
        if outcome.is_fault:
            self._failed[case] = outcome
        elif outcome.kind is Kind.REFUSAL:
            self._refused[case] = None
        elif outcome.is_pass:
            tuned = case.config is None and outcome.configs > 1  # what passed is the config that won
            telling = not case.empty and (case.vast or not case.sampled) and is_telling(case, outcome)
            kept = self._passed if telling else self._barely_passed
            kept[replace(case, config=outcome.config) if tuned else case] = None

    def add_batch(
        self, fill: Fill, passed: Sequence[int], refused: Sequence[int], undecided: Sequence[int] = ()
    ) -> None:
        """Its cases are made again only if there turns out to be a fault or a refusal."""
        self._fills.append((fill, passed, refused, undecided))

    def unpack(self, compute_each: Callable[[list[Callable[[], list[Case]]]], Iterable[list[Case]]]) -> None:
        each = compute_each([partial(_first_of, x, max(chain(*places), default=-1) + 1) for x, *places in self._fills])
        for cases, (_, passed, refused, undecided) in zip(each, self._fills, strict=True):
            self._passed |= dict.fromkeys(cases[at] for at in passed)
            self._refused |= dict.fromkeys(cases[at] for at in refused)
            self._barely_passed |= dict.fromkeys(cases[at] for at in undecided)
        self._fills = []

    @property
    def refused(self) -> list[Case]:
        return [case for case in list(self._refused) if case not in self._failed]

    @property
    def all_passed(self) -> list[Case]:
        """With the passes that say little."""
        return [*self.passed, *(case for case in list(self._barely_passed) if case not in self._failed)]

    @property
    def passed(self) -> list[Case]:
        return [case for case in list(self._passed) if case not in self._failed]

    @property
    def undecided(self) -> list[Case]:
        """Passes in which a wrong value may not have shown."""
        others = (case for case in list(self._barely_passed) if case not in self._failed and case not in self._passed)
        return [case for case in others if not case.empty]

    def free_of(self, causes: set[Cause]) -> list[Case]:
        """The passes that show a fault not to be there. A crash or a stray write shows whatever the values are."""
        return self.passed if is_silent(causes) else [*self.passed, *self.undecided]

    def failures(self, causes: set[Cause] | None = None) -> dict[Case, Outcome]:
        """The smallest first, whichever was seen first."""
        own = (pair for pair in list(self._failed.items()) if causes is None or pair[1].cause in causes)
        return dict(sorted(own, key=lambda pair: (pair[0].elements, repr(pair[0]))))


def _first_of(fill: Fill, count: int) -> list[Case]:
    return list(islice(fill, count))
