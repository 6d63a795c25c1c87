"""Values that many small cases share, with the bits that each would get alone."""

import math
from itertools import takewhile
from operator import gt

import torch
from torch import Tensor

from ...oracles.fusing import fuser_on
from ..encodings import ENCODINGS
from ..values import steps
from ..values.side import Recipe
from .operands import as_stored, made

# In one entry. Many recipes differ only in what they make of the same hashes, so those get most of the room.
_MOST_HASHES, _MOST_VALUES = 2**18, 2**15
_MOST_BYTES, _BYTES_OF_AN_ENTRY = 2**26, 2**12
_GROWTH = 4
# With these, a smaller operand has the first values of a larger one.
_BY_POSITION = steps.BY_POSITION.union(*(encoding.pointwise_steps for encoding in ENCODINGS))
# And with these, a corner of it.
_BY_INDEX = ("staircase", "powers")


class Stock:
    """It keeps what was used last, up to a limit. What it gives must not be written to."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._kept: dict[tuple[object, ...], Tensor] = {}
        self._bytes = 0

    def clear(self) -> None:
        self._kept, self._bytes = {}, 0

    def values(self, recipe: Recipe, shape: tuple[int, ...]) -> Tensor:
        shared = _shared_steps(recipe) if math.prod(shape) <= _MOST_HASHES else 0
        if shared == len(recipe):
            return self._part(recipe, shape, last=True)
        start = self._part(recipe[:shared], shape) if shared else shape
        return as_stored(made(recipe[shared:], start, self.device), self.device)

    def _part(self, recipe: Recipe, shape: tuple[int, ...], *, last: bool = False) -> Tensor:
        """`last`: no step follows."""
        by_index = recipe[0][0] in _BY_INDEX
        most = _MOST_HASHES if recipe[0][0] == "noise" or fuser_on(self.device) else _MOST_VALUES
        if (count := math.prod(shape)) > most:
            return self._made(recipe, shape, last)
        needed = shape if by_index else (count,)
        kept = self._take(key := (repr(recipe), len(needed), last))
        if kept is None or any(map(gt, needed, kept.shape)):
            kept = self._made(recipe, needed if kept is None else _grown(kept.shape, needed, most), last)
        self._put(key, kept)
        return kept[tuple(map(slice, shape))] if by_index else kept[:count].view(shape)

    def _made(self, recipe: Recipe, shape: tuple[int, ...], last: bool) -> Tensor:
        (step, keywords), *rest = recipe
        if step in ("signs", "integers") and not fuser_on(self.device):  # which hashes anew in fewer launches
            noise, limit = self._part([("noise", {"seed": keywords["seed"]})], shape), keywords.get("limit", 0)
            whole = noise % (2 * limit + 1) - limit if step == "integers" else (noise & 1) * 2 - 1
            values = made(rest, whole.double(), self.device)
        else:
            values = made(recipe, shape, self.device)
        return as_stored(values, self.device) if last else values.to(self.device, non_blocking=True)

    def _take(self, key: tuple[object, ...]) -> Tensor | None:
        if (kept := self._kept.pop(key, None)) is not None:
            self._bytes -= kept.nbytes + _BYTES_OF_AN_ENTRY
        return kept

    def _put(self, key: tuple[object, ...], kept: Tensor) -> None:
        self._kept[key] = kept
        self._bytes += kept.nbytes + _BYTES_OF_AN_ENTRY
        while self._bytes > _MOST_BYTES:
            self._take(next(iter(self._kept)))


def _shared_steps(recipe: Recipe) -> int:
    """How many of its first steps give values that serve for any smaller shape."""
    if recipe[0][0] in _BY_INDEX:  # a step with a seed would go by position
        return 1 + len([*takewhile(lambda step: step[0] in _BY_POSITION and "seed" not in step[1], recipe[1:])])
    return len([*takewhile(lambda step: step[0] in _BY_POSITION, recipe)])


def _grown(shape: tuple[int, ...], needed: tuple[int, ...], most: int) -> tuple[int, ...]:
    larger = tuple(old if old >= new else min(_GROWTH * new, most) for old, new in zip(shape, needed, strict=True))
    return larger if math.prod(larger) <= most else needed
