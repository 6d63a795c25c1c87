"""How many processes this machine has room for, and on which card each belongs."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from . import limits
from .driver import Probe

_HOST_BYTES = {"cpu": 2**30, "cuda": 2 * 2**30}
# Of a card's free memory, for large cases. The rest is for the processes, and for what a kernel allocates beside.
_SHARE_FOR_LARGE_CASES = 0.55
# A case of no more takes no turn. A process keeps no more between cases, nor with what the next is likely to need.
SMALL_BYTES = 2**29
# A context, the blocks that torch keeps, and a case that is too small to take a turn.
_CARD_BYTES = 3 * 2**29
_PROBE_SECONDS, _POLL = 60, 0.01


@dataclass(frozen=True)
class Card:
    id: str
    model: str
    free: int


@dataclass(frozen=True)
class Place:
    card: str = ""  # its id; a CPU has none
    visible: str = ""  # a CUDA_VISIBLE_DEVICES that puts this card first, if it is not so already
    room: int = 0  # bytes, for the large cases of all the places on its card

    @property
    def environment(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": self.visible} if self.visible else {}


ANYWHERE = Place()


def places(device: str, cancelled: Callable[[], bool] = bool) -> list[Place]:
    """One for each process, and never none. Any first few of them are spread over the cards by their room."""
    most = max(min(limits.cores(), limits.memory() // _HOST_BYTES[device]), 1)
    if device == "cpu":
        return [ANYWHERE] * most
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not (cards := _cards(_probe(visible, os.environ.get("CUDA_DEVICE_ORDER")), cancelled)):
        return [Place("unknown")] * most  # the kernel process says what is wrong, if anything is

    names = (
        [name.strip() for name in visible.split(",")][: len(cards)] if visible else list(map(str, range(len(cards))))
    )
    # A row's verdict must not depend on which worker ran it, so other models are left alone.
    room = {
        at: int((1 - _SHARE_FOR_LARGE_CASES) * card.free / _CARD_BYTES)
        for at, card in enumerate(cards)
        if card.model == cards[0].model
    }
    order = [at for _, at in sorted((taken / count, at) for at, count in room.items() for taken in range(count))]
    order = order[:most] or [max(room, key=lambda at: cards[at].free)]
    first = {at: ",".join(names[at:] + names[:at]) if at else "" for at in order}
    return [Place(cards[at].id, first[at], int(_SHARE_FOR_LARGE_CASES * cards[at].free)) for at in order]


@cache
def _probe(*_chosen_by: str | None) -> Probe:
    return Probe()


def _cards(probe: Probe, cancelled: Callable[[], bool] = bool) -> list[Card]:
    """None if they cannot be asked."""
    while not (probe.has_ended() or cancelled()) and time.monotonic() - probe.started < _PROBE_SECONDS:
        time.sleep(_POLL)
    return [Card(**card) for card in json.loads(probe.said.splitlines()[-1])] if probe.said else []
