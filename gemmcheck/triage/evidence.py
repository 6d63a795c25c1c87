"""Every outcome that a row has seen, for its conditions to be held against."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from ..outcome import Kind, Outcome
from ..plan.fill import Fill
from ..properties.case import Case
from ..properties.values.families import NON_FINITE

Cause = tuple[Kind, str]
_BLIND_ONE_IN = 8  # elements, at the most


def is_telling(case: Case, passed: Outcome) -> bool:
    """Whether a pass says that a fault is not there. A reference may leave many results too wide a range for that."""
    if not (case.spec.by_intervals and (verdict := passed.verdict)):
        return True
    blind = verdict.weak + verdict.unjudged * (case.values not in NON_FINITE)
    return _BLIND_ONE_IN * blind <= verdict.total


class Evidence:
    """Of the cases in the row's dtype and precision. Any thread may add to it."""

    def __init__(self, dtype: str, precision: tuple[str, ...]) -> None:
        self._own = dtype, precision
        self._passed: dict[Case, None] = {}
        self._failed: dict[Case, Outcome] = {}
        self._refused: dict[Case, None] = {}
        self._barely_passed: dict[Case, None] = {}
        self._fills: list[tuple[Fill, Sequence[int], Sequence[int]]] = []

    def add(self, case: Case, outcome: Outcome) -> None:
        """A pass says little if there was nothing to multiply, or if only a part of the output was judged."""
        if (case.dtype, case.precision) != self._own:
            return
        if outcome.is_fault:
            self._failed[case] = outcome
        elif outcome.kind is Kind.REFUSAL:
            self._refused[case] = None
        elif outcome.is_pass and not case.empty and (case.vast or not case.sampled) and is_telling(case, outcome):
            tuned = case.config is None and outcome.configs > 1  # what passed is the config that won
            self._passed[replace(case, config=outcome.config) if tuned else case] = None
        elif outcome.is_pass:
            self._barely_passed[case] = None

    def add_batch(self, fill: Fill, passed: Sequence[int], refused: Sequence[int]) -> None:
        """Its cases are made again only if there turns out to be a fault or a refusal."""
        self._fills.append((fill, passed, refused))

    def unpack(self, compute_each: Callable[[list[Callable[[], list[Case]]]], Iterable[list[Case]]]) -> None:
        each = compute_each([partial(_first_of, x, max((*y, *z), default=-1) + 1) for x, y, z in self._fills])
        for cases, (_, passed, refused) in zip(each, self._fills, strict=True):
            self._passed |= dict.fromkeys(cases[at] for at in passed)
            self._refused |= dict.fromkeys(cases[at] for at in refused)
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

    def failures(self, causes: set[Cause] | None = None) -> dict[Case, Outcome]:
        """The smallest first, whichever was seen first."""
        own = (pair for pair in list(self._failed.items()) if causes is None or pair[1].cause in causes)
        return dict(sorted(own, key=lambda pair: (pair[0].elements, repr(pair[0]))))


def _first_of(fill: Fill, count: int) -> list[Case]:
    return list(islice(fill, count))
