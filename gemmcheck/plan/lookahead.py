"""Which cases a search that goes case by case is likely to ask for next, so that they can run meanwhile."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ..properties.case import Case

T = TypeVar("T")


class _Enough(BaseException):
    pass


def upcoming(
    search: Callable[[Callable[[Case], T]], object], known: Callable[[Case], T | None], guess: T, most: int
) -> list[Case]:
    """Run the search from its start, with a guess for each answer that is not known. It must change nothing."""
    wanted: dict[Case, None] = {}

    def answer(case: Case) -> T:
        if (given := known(case)) is not None:
            return given
        wanted[case] = None
        if len(wanted) >= most:
            raise _Enough
        return guess

    with suppress(_Enough):
        search(answer)
    return list(wanted)
