"""How many processes this machine has room for, and on which card each belongs."""

import hashlib
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import limits, locks
from .turns import SHARE_FOR_TURNS

_HOST_BYTES = {"cpu": 2**30, "cuda": 2 * 2**30}
# A context, the blocks that torch keeps, and a case that is too small to take a turn.
_CARD_BYTES = 3 * 2**29
# Workers that start together get one answer, from before any of them took memory.
_FRESH_SECONDS = 60
_PROBE_SECONDS = 60


@dataclass(frozen=True)
class Card:
    id: str
    model: str
    free: int


@dataclass(frozen=True)
class Place:
    card: str = ""  # its id; a CPU has none
    visible: str = ""  # a CUDA_VISIBLE_DEVICES that puts this card first, if it is not so already

    @property
    def environment(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": self.visible} if self.visible else {}


ANYWHERE = Place()


def places(device: str) -> list[Place]:
    """One for each process, and never none. Any first few of them are spread over the cards by their room."""
    most = max(min(limits.cores(), limits.memory() // _HOST_BYTES[device]), 1)
    if device == "cpu":
        return [ANYWHERE] * most
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    key = hashlib.sha256(repr((visible, os.environ.get("CUDA_DEVICE_ORDER"))).encode()).hexdigest()[:16]
    if not (cards := _cards(key)):  # the kernel process says what is wrong, if anything is
        return [Place(key)] * most

    names = (
        [name.strip() for name in visible.split(",")][: len(cards)] if visible else list(map(str, range(len(cards))))
    )
    # A row's verdict must not depend on which worker ran it, so other models are left alone.
    room = {
        at: int((1 - SHARE_FOR_TURNS) * card.free / _CARD_BYTES)
        for at, card in enumerate(cards)
        if card.model == cards[0].model
    }
    order = [at for _, at in sorted((taken / count, at) for at, count in room.items() for taken in range(count))]
    order = order[:most] or [max(room, key=lambda at: cards[at].free)]
    return [Place(cards[at].id, ",".join(names[at:] + names[:at]) if at else "") for at in order]


@cache
def _cards(key: str) -> list[Card]:
    """None if they cannot be asked. `key` stands for the variables that choose them."""
    with locks.lock(locks.folder("cards") / key) as file:
        saved = os.fstat(file.fileno())
        file.seek(0)
        said = file.read()
        if not said.endswith(b"]\n") or not 0 <= time.time() - saved.st_mtime < _FRESH_SECONDS:
            file.truncate(0)
            file.write(said := _probe())
    return [Card(**card) for card in json.loads(said)]


def _probe() -> bytes:
    command = [sys.executable, "-P", str(Path(__file__).with_name("probe.py"))]
    try:
        said = subprocess.run(command, capture_output=True, check=True, timeout=_PROBE_SECONDS).stdout
    except subprocess.SubprocessError:
        return b"[]\n"
    return said.splitlines(keepends=True)[-1]
