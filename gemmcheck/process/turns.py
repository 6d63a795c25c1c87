"""Cases that take gigabytes of a card take turns, across every process of this user on the machine."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path

_UNIT = 2**30
# Of the card's memory. The rest is for the other workers, and for what a kernel allocates beside its output.
_SHARE = 0.55


@contextmanager
def turn(card: str, card_bytes: int, needed: int) -> Iterator[None]:
    """Wait until so many bytes of the card's share are free, and hold them. A process that dies lets go."""
    units = max(int(_SHARE * card_bytes / _UNIT), 1)
    wanted = min(-(-needed // _UNIT), units)
    folder = Path(tempfile.gettempdir(), f"gemmcheck-{os.getuid()}-{card}")
    folder.mkdir(mode=0o700, exist_ok=True)
    with ExitStack() as held:
        # Only the head of the queue gathers units, so no two processes can each hold half of what they need.
        with (folder / "queue").open("w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            for unit in cycle(range(units)):
                file = (folder / str(unit)).open("w")
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    file.close()
                    time.sleep(0.02 if unit == units - 1 else 0)
                    continue
                held.enter_context(file)
                if not (wanted := wanted - 1):
                    break
        yield
