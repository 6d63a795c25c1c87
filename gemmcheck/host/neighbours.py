"""The other processes on a card. A crash in one has been seen to kill another's context, and a hang slows them all."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from uuid import uuid4

from . import locks

# Whoever holds a lock for so long has been suspended, as by Ctrl-Z, and is waited for no more.
_PATIENCE = 600.0


class Neighbours:
    """Those of one process. With no `card` it has none. `tick` is called while waiting, and may raise to stop."""

    def __init__(self, card: str = "", tick: Callable[[], None] = lambda: None) -> None:
        self._folder, self._tick = locks.folder(card) if card else None, tick
        # One for all the cards, since a case with its operands on another device leaves a context there.
        self._log = locks.folder("cards") / "troubles" if card else None
        self._waits, self._alone = True, False
        self._own_troubles = 0

    @contextmanager
    def among(self) -> Iterator[None]:
        """Hold this for each use of the card, until any trouble has been noted and its process ended."""
        with ExitStack() as using:
            with ExitStack() as passing:
                self._lock("gate", passing, shared=True)
                self._hold_use(f"use-{uuid4().hex}", using)
            yield

    def wait_for_present_uses(self) -> None:
        """Until the others have finished the cases that they are on, and noted any trouble. They may start more."""
        for use in list(self._folder.glob("use-*")) if self._folder else ():
            with ExitStack() as ended:
                self._hold_use(use.name, ended)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep the others from starting more cases, and wait for those that they are on. It stalls the whole card."""
        with ExitStack() as held:
            self._lock("gate", held, shared=False)
            self.wait_for_present_uses()
            held.callback(setattr, self, "_alone", self._alone)
            self._alone = True
            yield

    def note_trouble(self) -> None:
        """Of a crash or a hang."""
        if self._log:
            with suppress(OSError), self._log.open("ab", buffering=0) as file:
                self._own_troubles += file.write(b".")

    @property
    def troubles(self) -> int:
        """A count of those that the others have noted, which only goes up."""
        with suppress(FileNotFoundError):
            return self._log.stat().st_size - self._own_troubles if self._log else 0
        return 0

    def _hold_use(self, name: str, stack: ExitStack) -> None:
        """Whoever has had its lock removes its file, so that none stays behind a process that was killed."""
        if self._lock(name, stack, shared=False) and self._folder:
            stack.callback((self._folder / name).unlink, missing_ok=True)

    def _lock(self, name: str, stack: ExitStack, *, shared: bool) -> bool:
        deadline = time.monotonic() + _PATIENCE

        def tick() -> None:
            self._tick()
            if time.monotonic() > deadline:
                raise TimeoutError

        if self._folder and self._waits and not self._alone:
            try:
                stack.enter_context(locks.lock(self._folder / name, tick, shared=shared))
                return True
            except TimeoutError:
                self._waits = False
        return False
