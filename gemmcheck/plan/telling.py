"""Which passes say that a wrong value is not there."""

from ..outcome import Outcome
from ..properties.case import Case
from ..properties.values.families import NON_FINITE

_BLIND_ONE_IN = 8  # elements, at the most


def is_telling(case: Case, passed: Outcome) -> bool:
    """A reference may leave many results too wide a range for a fault to show."""
    if not (case.spec.by_intervals and (verdict := passed.verdict)):
        return True
    blind = verdict.weak + verdict.unjudged * (case.values not in NON_FINITE)
    return _BLIND_ONE_IN * blind <= verdict.total
