"""Failures whose investigation waits, so that a row's time goes first to finding its silent faults."""

import re

from ..outcome import Kind
from ..plan.fill import History
from ..properties.case import Case
from ..properties.space import uses
from .finding import Finding


class Postponed:
    """Keeps the smallest of each kind."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[object, ...], tuple[Finding, History]] = {}

    def add(self, finding: Finding, history: History) -> None:
        kept, _ = self._waiting.setdefault(_key(finding), (finding, history))
        if finding.case.elements < kept.case.elements:
            self._waiting[_key(finding)] = finding, history

    def take(self) -> list[tuple[Finding, History]]:
        """Silent faults first, then crashes, then exceptions."""
        order, waiting, self._waiting = {Kind.CRASH: 1, Kind.EXCEPTION: 2}, self._waiting, {}
        return sorted(waiting.values(), key=lambda pair: order.get(pair[0].outcome.kind, 0))

    @property
    def share(self) -> float:
        """Of a row's time, that should be kept for them."""
        return 0.2 * bool(self._waiting)


def scale_of(case: Case) -> str:
    """What most often sets a crash apart from others with the same message. Empty for a case of ordinary size."""
    return next((use for use in ("past_int32", "past_65535") if use in uses(case)), "")


def _key(finding: Finding) -> tuple[object, ...]:
    outcome = finding.outcome
    if outcome.kind is Kind.EXCEPTION:  # one check is often made on each operand in turn, on lines of their own
        return outcome.kind, re.sub(r":\d+(?=: .)", "", outcome.where, count=1)
    return *outcome.cause, scale_of(finding.case)
