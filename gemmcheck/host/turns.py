"""Turns at making a CUDA context.

NVIDIA's driver makes them a step at a time, so of many that begin together the first is ready as late as the last.
A few at a time keep it as busy, and the first processes can plan the search while the others start.
"""

import fcntl
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_AT_ONCE = 3  # on one card
_POLL = 0.01


class Turns:
    """For the forks of the process that made it. A turn is a lock on one byte, and so ends if its process dies."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (open as long as the process runs)

    @contextmanager
    def turn(self, card: str) -> Iterator[None]:
        first = zlib.crc32(card.encode()) * _AT_ONCE
        while not any(map(self._takes, range(first, first + _AT_ONCE))):
            time.sleep(_POLL)
        try:
            yield
        finally:
            with suppress(OSError):
                fcntl.lockf(self._file, fcntl.LOCK_UN)

    def _takes(self, byte: int) -> bool:
        """Where the file system has no locks, nobody waits."""
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True
