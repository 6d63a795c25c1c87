"""`skinny_mm` with tiles from a tuned table in a JSON file. One entry is a model-written fault."""

import json
from pathlib import Path

from torch import Tensor

from . import skinny
from .dense import launch

_ENTRIES = json.loads(Path(__file__).with_name("skinny_tiles.json").read_text())
_TABLE = {(entry["M"], entry["N"], entry["K"]): entry for entry in _ENTRIES}


def _launch(out: Tensor, a: Tensor, b: Tensor, *, trusting: bool) -> None:
    (m, k), n = a.shape, b.shape[1]
    if entry := _TABLE.get((m, n, k)):
        even = entry["even_k"] and (trusting or k % entry["block_k"] == 0)
        launch(a, b, out, "whole k tiles" if even else "", (skinny.BLOCK[0], entry["block_n"], entry["block_k"]))
    else:
        skinny.right(out, a, b)


def right(out: Tensor, a: Tensor, b: Tensor) -> None:
    _launch(out, a, b, trusting=False)


def one_entry_wrong(out: Tensor, a: Tensor, b: Tensor) -> None:
    """Trusts the table, where one entry claims that its tile divides K and it does not."""
    _launch(out, a, b, trusting=True)
