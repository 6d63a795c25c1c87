"""Cases that take gigabytes of a card take turns."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle

from . import locks

# Of the card's memory. The rest is for the workers themselves, and for what a kernel allocates beside its output.
SHARE_FOR_TURNS = 0.55
# A case of no more takes no turn. A process keeps no more between cases, nor with what the next is likely to need.
SMALL_BYTES = 2**29
_UNIT = 2**30


@contextmanager
def turn(card: str, card_bytes: int, needed: int) -> Iterator[None]:
    """Wait until so many bytes of the card's share are free, and hold them."""
    units = max(int(SHARE_FOR_TURNS * card_bytes / _UNIT), 1)
    wanted = min(-(-needed // _UNIT), units)
    folder = locks.folder(card)
    with ExitStack() as held:
        # Only the head of the queue gathers units, so no two processes can each hold half of what they need.
        with locks.lock(folder / "queue"):
            for unit in cycle(range(units)):
                if file := locks.try_lock(folder / f"unit-{unit}"):
                    held.enter_context(file)
                    if not (wanted := wanted - 1):
                        break
                elif unit == units - 1:
                    time.sleep(0.02)
        yield
