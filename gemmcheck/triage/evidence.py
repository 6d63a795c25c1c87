"""Every outcome that a row has seen, for its conditions to be held against."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from itertools import chain, islice

from ..outcome import Kind, Outcome
from ..plan.fills.fill import Fill
from ..plan.telling import is_telling
from ..properties.case import Case
from .packed import Packed

Cause = tuple[Kind, str]


def is_silent(causes: Iterable[Cause]) -> bool:
    """Whether it shows only in the values of a result."""
    return any(kind is Kind.WRONG_VALUE for kind, _ in causes)


class _Seen(Enum):
    """What has come of a case that did not fail."""

    PASSED = auto()
    REFUSED = auto()
    BARELY_PASSED = auto()


class Evidence:
    """Of the cases in the row's dtype and precision. Any thread may add to it.

    It is read only if there turns out to be a fault or a refusal, and until then takes next to no memory.
    """

    def __init__(self, dtype: str, precision: tuple[str, ...]) -> None:
        self.dtype, self._precision, self._lock = dtype, precision, threading.Lock()
        self._failed: dict[Case, Outcome] = {}
        self._others: dict[_Seen, dict[Case, None]] = {seen: {} for seen in _Seen}
        self._unread = Packed[tuple[_Seen, Case]]()
        self._fills = Packed[tuple[Fill, dict[_Seen, Sequence[int]]]]()

    def add(self, case: Case, outcome: Outcome) -> None:
        """A pass says little if there was nothing to multiply, or if only a part of the output was judged."""
        if (case.dtype, case.precision) != (self.dtype, self._precision):
            return
        with self._lock:
            if outcome.is_fault:
                self._failed[case] = outcome
            elif outcome.kind is Kind.REFUSAL:
                self._unread.append((_Seen.REFUSED, case))
            elif outcome.is_pass:
                tuned = case.config is None and outcome.configs > 1  # what passed is the config that won
                telling = not case.empty and (case.vast or not case.sampled) and is_telling(case, outcome)
                seen = _Seen.PASSED if telling else _Seen.BARELY_PASSED
                self._unread.append((seen, replace(case, config=outcome.config) if tuned else case))

    def add_batch(
        self, fill: Fill, passed: Sequence[int], refused: Sequence[int], undecided: Sequence[int] = ()
    ) -> None:
        """Its cases count once `unpack` has made them again."""
        with self._lock:
            self._fills.append((fill, {_Seen.PASSED: passed, _Seen.REFUSED: refused, _Seen.BARELY_PASSED: undecided}))

    def unpack(self, compute_each: Callable[[list[Callable[[], list[Case]]]], Iterable[list[Case]]]) -> None:
        with self._lock:
            fills = list(self._fills)
        each = compute_each([partial(_first_of, x, max(chain(*at.values()), default=-1) + 1) for x, at in fills])
        self._read()
        with self._lock:
            self._fills.clear()
            for cases, (_, places) in zip(each, fills, strict=True):
                for seen, own in places.items():
                    self._others[seen] |= dict.fromkeys(cases[at] for at in own)

    def _read(self) -> None:
        with self._lock:
            for seen, case in self._unread:
                self._others[seen][case] = None
            self._unread.clear()

    def _that(self, seen: _Seen) -> list[Case]:
        self._read()
        return [case for case in list(self._others[seen]) if case not in self._failed]

    @property
    def refused(self) -> list[Case]:
        return self._that(_Seen.REFUSED)

    @property
    def all_passed(self) -> list[Case]:
        """With the passes that say little."""
        return [*self.passed, *self._that(_Seen.BARELY_PASSED)]

    @property
    def passed(self) -> list[Case]:
        return self._that(_Seen.PASSED)

    @property
    def undecided(self) -> list[Case]:
        """Passes in which a wrong value may not have shown."""
        return [x for x in self._that(_Seen.BARELY_PASSED) if not (x.empty or x in self._others[_Seen.PASSED])]

    def free_of(self, causes: set[Cause]) -> list[Case]:
        """The passes that show a fault not to be there. A crash or a stray write shows whatever the values are."""
        return self.passed if is_silent(causes) else [*self.passed, *self.undecided]

    def failures(self, causes: set[Cause] | None = None) -> dict[Case, Outcome]:
        """The smallest first, whichever was seen first."""
        own = (pair for pair in list(self._failed.items()) if causes is None or pair[1].cause in causes)
        return dict(sorted(own, key=lambda pair: (pair[0].elements, repr(pair[0]))))


def _first_of(fill: Fill, count: int) -> list[Case]:
    return list(islice(fill, count))
