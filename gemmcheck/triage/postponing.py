"""Failures whose investigation waits, so that a row's time goes first to finding its silent faults."""

import re
from collections.abc import Iterable

from ..outcome import Kind
from ..plan.fills.fill import History
from ..properties.case import Case
from ..properties.space import uses
from .finding import Finding

UNEXAMINED = "other failures, which the run stopped too soon to examine; some may be further faults"


class Postponed:
    """Keeps the smallest of each kind."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[object, ...], tuple[Finding, History]] = {}
        self._cases: set[Case] = set()

    def add(self, finding: Finding, history: History) -> None:
        self._cases.add(finding.case)
        kept, _ = self._waiting.setdefault(_key(finding), (finding, history))
        if finding.case.elements < kept.case.elements:
            self._waiting[_key(finding)] = finding, history

    def take(self) -> list[tuple[Finding, History]]:
        """Silent faults first, then crashes, then exceptions."""
        order, waiting = {Kind.CRASH: 1, Kind.EXCEPTION: 2}, self._waiting
        self._waiting, self._cases = {}, set()
        return sorted(waiting.values(), key=lambda pair: order.get(pair[0].outcome.kind, 0))

    def take_unexamined(self, faults: Iterable[Finding]) -> tuple[list[Finding], int]:
        """Those that fail in another way than each other and the `faults` do, and how many other failures there are."""
        count, waiting = len(self._cases), [finding for finding, _ in self.take()]
        seen, unlike = {way for fault in faults for way in _ways(fault)}, set[Case]()
        for finding in sorted(waiting, key=lambda x: bool(scale_of(x.case))):
            unlike |= set() if seen & _ways(finding) else {finding.case}
            seen |= _ways(finding)
        return [x for x in waiting if x.case in unlike], count - len(unlike)

    @property
    def share(self) -> float:
        """Of a row's time, that should be kept for them."""
        return 0.2 * bool(self._waiting)


def scale_of(case: Case) -> str:
    """What most often sets a crash apart from others with the same message. Empty for a case of ordinary size."""
    return next((use for use in ("past_int32", "past_65535") if use in uses(case)), "")


def _ways(finding: Finding) -> set[object]:
    """What tells faults apart with no trial. A wrong value at scale is often one that shows at any size."""
    return {(cause, scale_of(finding.case) * finding.outcome.is_fatal) for cause in finding.causes}


def _key(finding: Finding) -> tuple[object, ...]:
    outcome = finding.outcome
    if outcome.kind is Kind.EXCEPTION:  # one check is often made on each operand in turn, on lines of their own
        return outcome.kind, re.sub(r":\d+(?=: .)", "", outcome.where, count=1)
    return *outcome.cause, scale_of(finding.case)
