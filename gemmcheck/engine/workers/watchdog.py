"""When to stop waiting for workers that neither start nor end."""

import math
import time
from collections.abc import Callable

from ...host import driver
from .program import Program

# Loading a target, or one case with all its compilation, is given up after so long.
PATIENCE = 1800.0
# For a killed process to end. It is longer than a stalled driver takes to show, which says more.
DYING = 300.0
_GRACE = 1.0  # for all of them to end, once the run is over

DRIVER_STALLED = "the card's driver seems to have stalled: no new CUDA context starts. The card may need a reset"
NO_START = "workers no longer start"
NO_END = "a worker that was killed does not end"


class Watchdog:
    """Of the processes of one scheduler. Any thread may use it."""

    def __init__(self, *, on_cards: bool) -> None:
        self.stall = ""  # why no more work can be done
        self.users: list[Callable[[], bool]] = []  # each tells whether its run has been interrupted
        self._on_cards = on_cards
        self._starts: dict[Program, float] = {}  # the latest of each
        self._over_since = math.inf

    def look(self) -> str:
        """To be called several times a second in a wait. Returns `stall`."""
        if self._on_cards and not self.stall and driver.DRIVER.has_stalled():
            self.stall = DRIVER_STALLED
        return self.stall

    def note_life(self) -> None:
        """A worker has spoken, or is in a call, which has a timeout of its own."""
        if self._on_cards:
            driver.DRIVER.note_life()

    def note_start(self, program: Program) -> None:
        self._starts[program] = time.monotonic()

    def note_no_start(self, program: Program, since: float) -> None:
        """One that has never loaded, or that is stuck while others start, says nothing of the rest."""
        if program in self._starts and max(self._starts.copy().values()) < since:
            self.stall = self.stall or NO_START

    def gives_up(self, waited: float) -> bool:
        """On a process that has not ended so many seconds after it was killed."""
        now, users = time.monotonic(), self.users[:]
        if not self.look() and waited > DYING:
            self.stall = NO_END
        is_over = self.stall or (users and all(interrupted() for interrupted in users))
        self._over_since = min(self._over_since, now) if is_over else math.inf
        return now - self._over_since > _GRACE
