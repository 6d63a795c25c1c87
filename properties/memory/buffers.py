"""The memory that each operand gets, as plain numbers."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from ..case import Case
from ..layout import round_up
from ..ops import Operand

T = TypeVar("T")

# Primes, so that an offset that wraps at a power of two lands on other values.
_PERIODS = (7, 251, 257)
# Memory of more bytes than this lies between unmapped pages, and is not inspected byte by byte.
LARGE = 2**28
_ALIGNMENT = {"after": 512, "close_after": 16}


class Room(NamedTuple):
    start: int  # the bytes before the operand's storage
    size: int
    fenced: bool = False
    at_end: bool = False  # the unmapped page touches its end, rather than its start


def room_of(case: Case, operand: Operand) -> str:
    """The name of the room that an operand lies in."""
    return f"a{operand.name[1:]}" if case.aliased and operand.argument == "b" else operand.name


def rooms(case: Case, *, guarded: bool = True) -> dict[str, Room]:
    """Earlier calls use the same rooms, as they would if an allocator handed back what they had freed."""
    needs: dict[str, tuple[int, int]] = {}
    for call in (*case.before, case):
        for operand, place in zip(call.operands, call.placements, strict=True):
            guard, size = needs.get(name := room_of(call, operand), (0, 0))
            needs[name] = max(guard, place.guard_bytes * guarded), max(size, place.nbytes)
    return {name: _room(guard, size, case.fence) for name, (guard, size) in needs.items()}


def _room(guard: int, size: int, fence: str) -> Room:
    if fence in _ALIGNMENT:
        return Room(guard, guard + round_up(size, _ALIGNMENT[fence]), fenced=True, at_end=True)
    start = 0 if fence else guard
    total = start + round_up(size, 4) + guard  # whole elements of any dtype
    return Room(start, total, fenced=bool(fence) or total > LARGE)


def filling_order(case: Case, items: Sequence[T]) -> list[tuple[Operand, T]]:
    """The operands, each with its item. If they are aliased, `a` is filled last."""
    pairs = list(zip(case.operands, items, strict=True))
    return pairs[::-1] if case.aliased else pairs


def generated_shape(case: Case, stored: Sequence[int]) -> tuple[int, ...]:
    """The part of an operand whose values are generated. A sampled case repeats it."""
    if not case.sampled or case.spec.stages:  # where ids and padding have their places
        return tuple(stored)
    return tuple(map(min, stored, (*[7] * len(stored), *_PERIODS)[-len(stored) :]))
