"""Seats: which of the machine's places each row has, and which are free to lend."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import IO

from . import locks
from .capacity import Place, places


@dataclass(frozen=True)
class Seat:
    place: Place
    path: Path

    @property
    def is_free(self) -> bool:
        """Of rows. One that has been lent must be given back when this turns false."""
        if file := locks.try_lock(self.path, shared=True):
            file.close()
        return file is not None

    def borrow(self) -> IO[bytes] | None:
        """The open file that holds it, unless another has borrowed it."""
        return locks.try_lock(self.path.with_suffix(".lent"))


def take_seat(device: str) -> tuple[Seat, IO[bytes]]:
    """The first that no row has, and the open file that holds it. A row never waits: on a full machine it crowds in."""
    return next((seat, file) for seat in _seats(device) if (file := locks.try_lock(seat.path)))


def seats_within(device: str, most: int = 0) -> list[Seat]:
    """Those that the machine has room for, and at most so many."""
    room = len(places(device))
    return list(islice(_seats(device), min(room, most or room)))


def _seats(device: str) -> Iterator[Seat]:
    numbers: Counter[str] = Counter()
    for place in cycle(places(device)):
        numbers[place.card] += 1
        yield Seat(place, locks.folder(place.card or "cpu") / f"seat-{numbers[place.card]}")
