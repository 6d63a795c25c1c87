"""Shrink a failing case greedily.

Hypothesis's own shrinker is not used here. It cannot start from a case that it did not draw, it gives up
on a fault that comes and goes, and it tries cases with no regard to what each costs to compile.
"""

from collections.abc import Callable, Iterator

from ..properties.case import Case
from ..properties.moves.simpler import moves
from ..properties.space import Space

# Whether a case fails. It is also told which cases will be asked about next if that one does not.
Fails = Callable[[Case, Iterator[Case]], bool]


def shrink(case: Case, space: Space, fails: Fails) -> Iterator[Case]:
    """Yield ever simpler cases that fail, until no move gives another. No case is tried twice."""
    tried, passes = {case}, list(moves(space))

    def still_fails(candidate: Case, case: Case, at: int) -> bool:
        if candidate in tried or candidate not in space:
            return False
        tried.add(candidate)
        following = (other for move in (*passes[at:], *passes[:at]) for other in move(case))
        return fails(candidate, (other for other in following if other not in tried and other in space))

    def descend(case: Case, at: int) -> Iterator[Case]:
        """Once a move has helped, it bisects: what is smaller than a case that passed waits for the next round."""
        floor = passed = 0
        while True:
            for candidate in passes[at](case):
                if floor <= candidate.elements and still_fails(candidate, case, at):
                    case, floor = candidate, passed if passed < candidate.elements else 0
                    yield case
                    break
                passed = max(passed, candidate.elements) if candidate.elements < case.elements else passed
            else:
                return

    while True:
        before = case
        for at in range(len(passes)):
            for case in descend(case, at):  # noqa: B020 (the last is where the next move starts)
                yield case
        if case == before:
            return
