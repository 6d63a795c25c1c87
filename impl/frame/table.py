"""The fixed tables: for each compute capability, a JSON file of the configs that were quickest on some shapes."""

import functools
import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .arguments import FP8
from .card import Card
from .config import Config
from .problem import Problem, ceil_div

FORMAT_VERSION = 1
DTYPE_CLASSES = {"fp8": FP8, "16-bit": (torch.bfloat16, torch.float16), "fp32": (torch.float32,)}


class Key(NamedTuple):
    op: str
    path: str
    dtypes: str  # a key of DTYPE_CLASSES
    block_size: tuple[int, int] | None
    n: int
    k: int


class Entry(NamedTuple):
    key: Key
    m: int  # the rows of one matrix, or the mean rows of a group
    config: Config


def dtype_class(dtype: torch.dtype) -> str:
    return next(name for name, members in DTYPE_CLASSES.items() if dtype in members)


def location(capability: tuple[int, int]) -> Path:
    return Path(__file__).parents[1] / "tables" / "sm_{}{}.json".format(*capability)


def look_up(op: str, problem: Problem, path: str, card: Card) -> Config | None:
    """The config for this N and K whose M is nearest by ratio, if there is one and it suits the operands."""
    key = Key(op, path, dtype_class(problem.a.tensor.dtype), problem.scale_block, problem.n, problem.k)
    entries = load(card.capability).get(key)
    if not entries or problem.vector(path) == 1:
        return None
    # FP8 tensor cores read along K only. Turning a tile round takes room that the timed layout did not need.
    if problem.itemsize == 1 and (problem.a.transposed or not problem.b.transposed):
        return None
    _, m, config = min(entries, key=lambda entry: abs(math.log(entry.m / problem.mean_rows)))
    # Its configs are chosen to fill the card, which another number of tiles would undo.
    if path == "wgmma" and ceil_div(m, config.block_m) != ceil_div(problem.mean_rows, config.block_m):
        return None
    return config


@functools.cache
def load(capability: tuple[int, int]) -> dict[Key, list[Entry]]:
    """The entries for cards of this capability, by key. Most capabilities have no file, and so none."""
    file = location(capability)
    if not file.exists():
        return {}
    content = json.loads(file.read_text())
    if content["version"] != FORMAT_VERSION:
        raise ValueError(
            f"{file} has format {content['version']}, but should have {FORMAT_VERSION}; "
            "regenerate it with python -m gemmcheck.impl.tables"
        )
    entries: dict[Key, list[Entry]] = {}
    for row in content["entries"]:
        block_size = row["block_size"] and tuple(row["block_size"])
        key = Key(row["op"], row["path"], row["dtypes"], block_size, row["n"], row["k"])
        entries.setdefault(key, []).append(Entry(key, row["m"], Config(**row["config"])))
    return entries


def render(entries: Sequence[Entry], measured_on: dict[str, Any]) -> str:
    """The text of a table file. Each entry takes one line, so that a diff shows which ones changed."""
    rows = (json.dumps({**key._asdict(), "m": m, "config": asdict(config)}) for key, m, config in entries)
    lines = ",".join(f"\n    {row}" for row in rows)
    head = f'  "version": {FORMAT_VERSION},\n  "measured_on": {json.dumps(measured_on)}'
    return f'{{\n{head},\n  "entries": [{lines}\n  ]\n}}\n'
