"""Cases that passed beside a fault. Its case file keeps them, so that saving it as known cannot hide a new fault."""

from collections.abc import Iterable, Sequence

from ..outcome import Outcome
from ..properties.case import Case
from ..properties.edges import edges
from ..properties.formula import Formula

_MOST_SEEN = 2000
# Of a fault's condition; and outside it, for a wider one that its user may give.
_MOST_INSIDE, _MOST_OUTSIDE = 48, 16


class Passes:
    def __init__(self) -> None:
        self._seen: dict[Case, None] = {}

    def add(self, case: Case, outcome: Outcome) -> None:
        """Only a small, single call is sure to pass again. Which config wins a timing is luck."""
        single = case.calls == "once" and case.count == 1 and not (case.before or case.fence or case.sampled)
        steady = not outcome.hazard and (outcome.configs < 2 or case.config is not None)
        if outcome.is_pass and single and steady and not (case.empty or case.vast) and len(self._seen) < _MOST_SEEN:
            self._seen[case] = None

    def beside(self, conditions: Iterable[str]) -> list[Case]:
        """The same for all the faults of a row, so that where two overlap, neither excuses what the other keeps."""
        cases = list(self._seen)
        kept: dict[Case, None] = {}
        for text in filter(None, conditions if cases else ()):
            inside = [case for case in cases if Formula(text, case.spec).holds(case)]
            kept |= dict.fromkeys(_varied(inside, _MOST_INSIDE))
        return [*kept, *_varied([case for case in cases if case not in kept], _MOST_OUTSIDE)]


def _varied(cases: Sequence[Case], most: int) -> list[Case]:
    """First those that reach an edge which none before them does."""
    reached: set[str] = set()
    novel = []
    for case in cases:
        novel += [case] * (not edges(case) <= reached)
        reached |= edges(case)
    return list(dict.fromkeys([*novel, *cases]))[:most]
