"""Shrink a failing case greedily.

Hypothesis's own shrinker is not used here. It cannot start from a case that it did not draw, it gives up
on a fault that comes and goes, and it tries cases with no regard to what each costs to compile.
"""

from collections.abc import Callable, Iterator

from ..properties.case import Case
from ..properties.simpler import Move, moves
from ..properties.space import Space


def shrink(case: Case, space: Space, fails: Callable[[Case], bool]) -> Iterator[Case]:
    """Yield ever simpler cases that fail, until no move gives another. No case is tried twice."""
    tried = {case}

    def still_fails(candidate: Case) -> bool:
        if candidate in tried or candidate not in space:
            return False
        tried.add(candidate)
        return fails(candidate)

    def descend(case: Case, move: Move) -> Iterator[Case]:
        """Once a move has helped, it bisects: what is smaller than a case that passed waits for the next round."""
        floor = passed = 0
        while True:
            for candidate in move(case):
                if floor <= candidate.elements and still_fails(candidate):
                    case, floor = candidate, passed if passed < candidate.elements else 0
                    yield case
                    break
                passed = max(passed, candidate.elements) if candidate.elements < case.elements else passed
            else:
                return

    while True:
        before = case
        for move in moves(space):
            for case in descend(case, move):  # noqa: B020 (the last is where the next move starts)
                yield case
        if case == before:
            return
