"""Cut a list of work into shards, in the same way on every machine."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from ..reports.results import MOST_SHARDS, Shard
from ..settings import Settings

T = TypeVar("T")


def parse_shard(text: str) -> Shard:
    found = re.fullmatch(r"\s*(\d{1,9})\s*(?:/|of)\s*(\d{1,9})\s*", text, re.IGNORECASE)
    if not found:
        raise ValueError(f"the shard is {text!r}, but should be like 2/4, for the second of four")
    index, count = map(int, found.groups())
    if not 1 <= count <= MOST_SHARDS:
        raise ValueError(f"the shard is {text!r}, but there may be 1 to {MOST_SHARDS} shards")
    if not 1 <= index <= count:
        raise ValueError(f"the shard is {text!r}, but shards count from 1/{count} to {count}/{count}")
    return Shard(index, count)


def cut(work: Sequence[T], unit: Callable[[T], str], shard: Shard, settings: Settings) -> tuple[list[T], Shard]:
    """The shard's part of the work, and the shard with its plan. What has the same `unit` stays together."""
    units = sorted(set(map(unit, work)))
    # Each round is dealt from another start, or units that alternate, as fixed and tuned do, would split by kind.
    own = {name for at, name in enumerate(units) if (at + at // shard.count) % shard.count == shard.index - 1}
    plan = hashlib.sha256(json.dumps([units, settings.seed, settings.profile]).encode()).hexdigest()[:12]
    return [each for each in work if unit(each) in own], replace(shard, plan=plan)
