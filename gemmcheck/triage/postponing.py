"""Failures whose investigation waits, so that a row's time goes first to finding its silent faults."""

import re
from dataclasses import dataclass

from ..outcome import Kind
from ..plan.fill import History
from ..properties.case import Case
from ..properties.space import uses
from .finding import Finding

# A crash that keeps coming needs its condition, for the search to steer by.
_MOST_CRASHES = 4


@dataclass
class Waiting:
    finding: Finding  # the smallest of its kind
    history: History
    count: int = 0


class Postponed:
    def __init__(self) -> None:
        self._waiting: dict[tuple[object, ...], Waiting] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def has_smaller(self, finding: Finding) -> bool:
        """Of an exception: every crash is counted."""
        waiting = self._waiting.get(_key(finding)) if finding.outcome.kind is Kind.EXCEPTION else None
        return waiting is not None and waiting.finding.case.elements <= finding.case.elements

    def add(self, finding: Finding, history: History, counts: bool) -> Waiting | None:
        """Returns one that should wait no longer."""
        waiting = self._waiting.setdefault(_key(finding), Waiting(finding, history))
        if finding.case.elements < waiting.finding.case.elements:
            waiting.finding, waiting.history = finding, history
        waiting.count += counts and finding.outcome.kind is Kind.CRASH
        return self._waiting.pop(_key(finding)) if waiting.count >= _MOST_CRASHES else None

    def pop(self) -> Waiting:
        """Silent faults first, then crashes, then exceptions."""
        order = {Kind.CRASH: 1, Kind.EXCEPTION: 2}
        return self._waiting.pop(min(self._waiting, key=lambda key: order.get(key[0], 0)))  # type: ignore[call-overload]

    def would_crash(self, case: Case) -> bool:
        """Whether a case of the same scale has."""
        return bool(scale_of(case)) and any((x[0], *x[2:]) == (Kind.CRASH, *_way(case)) for x in self._waiting)

    @property
    def share(self) -> float:
        """Of a row's time, that should be kept for them."""
        return max((0.2 if key[0] is Kind.EXCEPTION else 0.35 for key in self._waiting), default=0)


def scale_of(case: Case) -> frozenset[str]:
    """What most often sets a crash apart from others with the same message."""
    return frozenset(use for use in uses(case) if "past_" in use)


def _way(case: Case) -> tuple[object, ...]:
    return scale_of(case), case.sampled and case.vast


def _key(finding: Finding) -> tuple[object, ...]:
    outcome = finding.outcome
    if outcome.kind is Kind.EXCEPTION:  # one check is often made on each operand in turn, on lines of their own
        return outcome.kind, re.sub(r":\d+(?=: .)", "", outcome.where, count=1)
    return *outcome.cause, *_way(finding.case)
