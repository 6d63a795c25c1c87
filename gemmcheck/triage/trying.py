"""The trials that explain one fault."""

import time
from collections.abc import Callable, Sequence

from ..outcome import Kind, Outcome
from ..plan.telling import is_telling
from ..properties.case import Case
from .evidence import Cause, is_silent

_RAISED = (Kind.EXCEPTION, Kind.REFUSAL_IN_DOMAIN)

# Runs groups side by side, each up to its first failure.
RunGroups = Callable[[Sequence[Sequence[Case]]], list[list[Outcome]]]


class Trying:
    """An explainer's `Prober`. The fault has shown as `causes`."""

    def __init__(
        self, causes: set[Cause], run: RunGroups, may_try: Callable[[Case], bool], is_anothers: Callable[[Case], bool]
    ) -> None:
        self._causes, self._run, self._may_try, self._is_anothers = causes, run, may_try, is_anothers
        self._deadline, self.has_time = 0.0, True

    def allow(self, seconds: float) -> None:
        self._deadline, self.has_time = time.monotonic() + seconds, True

    def may_try(self, case: Case) -> bool:
        return self._may_try(case)

    def is_anothers(self, case: Case) -> bool:
        return self._is_anothers(case)

    def fails(self, groups: Sequence[Sequence[Case]]) -> list[bool | None]:
        self.has_time &= not groups or time.monotonic() <= self._deadline
        return [*map(self._verdict, groups, self._run(groups))] if self.has_time else [None] * len(groups)

    def _verdict(self, group: Sequence[Case], outcomes: Sequence[Outcome]) -> bool | None:
        outcome = outcomes[-1]
        if outcome.is_pass and is_silent(self._causes) and not any(map(is_telling, group, outcomes)):
            return None
        # Checks come one after another, so another fault shows that this one was passed or is not reached.
        clear = outcome.is_pass or (outcome.is_fault and any(kind in _RAISED for kind, _ in self._causes))
        # A call that returns has not crashed or hung. But an address that is wild may land anywhere.
        dies = all(Outcome(*cause).is_fatal and not Outcome(*cause).is_bad_address for cause in self._causes)
        clear |= dies and outcome.kind is Kind.WRONG_VALUE
        return outcome.cause in self._causes or (False if clear else None)
