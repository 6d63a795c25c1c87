"""The steps that make an operand's values, one element at a time, in plain Python: the driver does not load torch."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from ..properties.values.side import Recipe

Index = tuple[int, ...]


class _Place(NamedTuple):
    """An element, and the steps that have made its tensor so far."""

    recipe: Recipe
    shape: Index
    at: Index

    @property
    def x(self) -> float:
        return element(self.recipe, self.shape, self.at)

    def noise(self, seed: int, whole: Sequence[int] = ()) -> int:
        """All along the axes in `whole` it is the same."""
        axes = [axis for axis in range(-len(self.shape), 0) if axis not in whole]
        return _hashed(_flat([self.shape[axis] for axis in axes], [self.at[axis] for axis in axes]), seed)

    def line(self, axis: int) -> int:
        """Which of the lines along that axis it lies in, once that axis has changed places with the last."""
        shape, at = list(self.shape), list(self.at)
        shape[axis], at[axis] = shape[-1], at[-1]
        return _flat(shape[:-1], at[:-1])


def element(recipe: Recipe, shape: Index, at: Index) -> float:
    *before, (step, keywords) = recipe
    place = _Place(before, shape, at)
    return float(POINTWISE[step](place.x, **keywords) if step in POINTWISE else BY_PLACE[step](place, **keywords))


def _flat(shape: Sequence[int], at: Sequence[int]) -> int:
    return sum(i * math.prod(shape[axis + 1 :]) for axis, i in enumerate(at))


def _hashed(x: int, seed: int) -> int:
    for salt in (seed * 7919 + 1, seed * 104729 + 2, 3):
        x = ((x ^ x >> 15) + salt % 2**31) * 0x2C1B3C6D % 2**32
    return x ^ x >> 16


def _clamped(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)


def _rounded(x: float) -> float:
    return math.copysign(round(x, 0), x)


def _folded(x: float, unit: float, first: int, last: int) -> float:
    x, count = x / unit, last - first + 1
    x = x if x >= first else first + (first - 1 - x) % count
    return (x if x <= last else last - (x - last - 1) % count) * unit


def _thinned(p: _Place, seed: int, axis: int, keep: int) -> float:
    return 0 if (p.at[axis] + _hashed(p.line(axis), seed)) % -(-p.shape[axis] // keep) else p.x


def _striped(p: _Place, seed: int, axis: int, width: int, period: int) -> float:
    return 0 if (p.at[axis] // width + p.line(axis) + _hashed(0, seed)) % period else p.x


def _striped_groups(p: _Place, seed: int, axis: int, groups: Index, width: Index, period: Index) -> float:
    group = sum(end <= p.at[axis] for end in accumulate(groups))
    return _striped(p, seed, axis, (*width, 1)[group], (*period, 1)[group])


def _mirrored(p: _Place, axis: int, sign: int) -> float:
    opposite = list(p.at)
    opposite[axis] = p.shape[axis] - 1 - p.at[axis]
    return p.x if 2 * p.at[axis] < p.shape[axis] else sign * element(p.recipe, p.shape, tuple(opposite))


def _planted(p: _Place, seed: int, value: str, one_in: int, whole: Index) -> float:
    return p.x if p.noise(seed, whole) % one_in else (p.noise(seed + 1, whole) % 2 * 2 - 1) * float(value)


def _tile_padding(p: _Place, rows: int, columns: int, value: str) -> float:
    tile, at = divmod(p.at[-1], 512)
    down, across = divmod(tile, -(-columns // 4))
    return p.x if 128 * down + at // 4 % 4 * 32 + at // 16 < rows and 4 * across + at % 4 < columns else float(value)


def _dealt(p: _Place, counts: dict[int, int], stride: int, turn: int) -> float:
    (tokens, topk), (token, slot) = (*p.shape, 1)[:2], (*p.at, 0)[:2]
    place = (slot + token * turn + turn) % topk * tokens + (token * stride + turn) % tokens
    return next((expert for expert, end in zip(counts, accumulate(counts.values()), strict=True) if place < end), -1)


def _local_places(p: _Place, first: int, step: int, count: int) -> float:
    own = range(first, first + count * step, step)
    return own.index(p.at[0]) if p.at[0] in own else -1


POINTWISE: dict[str, Callable[..., float]] = {
    "scaled": lambda x, by: x * by,
    "shifted": lambda x, by: x + by,
    "positive": abs,
    "remainder": lambda x, of, plus: x % of + plus,
    "in_int8": lambda x: _clamped(_rounded(x), -128, 127),
    "quantised": lambda x: _clamped(_rounded(x * 5), -127, 127) * 0.2,
    "masked": lambda x, mask, times, plus: ((int(x) & mask) * times + plus + 2**31) % 2**32 - 2**31,
    "folded": _folded,
    "clamped": _clamped,
    "to_powers_of_two": lambda x: math.ldexp(math.copysign(0.5, x), math.frexp(x)[1]) if 0 < abs(x) < math.inf else x,
    "flushed": lambda x, below: 0 if abs(x) < below else x,
}
BY_PLACE: dict[str, Callable[..., float]] = {
    "ones": lambda p: 1,
    "noise": lambda p, seed: p.noise(seed),
    "signs": lambda p, seed: p.noise(seed) % 2 * 2 - 1,
    "integers": lambda p, seed, limit: p.noise(seed) % (2 * limit + 1) - limit,
    "normal": lambda p, seed: sum(_hashed(3 * _flat(p.shape, p.at) + i, seed) for i in range(3)) / 2**31 - 3,
    "staircase": lambda p, seed, steps: (seed + sum(i * n for n, i in enumerate(p.at, 1))) % steps + 1,
    "powers": lambda p, seed: 1 << (seed + sum(i * (n % 2 + 1) for n, i in enumerate(p.at))) % 3,
    "lowest": lambda p, seed, one_in: p.x if p.noise(seed) % one_in else -128,
    "spread": lambda p, seed, binades: p.x * 2.0 ** (p.noise(seed) % (2 * binades + 1) - binades),
    "spiked": lambda p, seed, one_in, by: p.x if p.noise(seed) % one_in else p.x * by,
    "first_scaled": lambda p, axis, by: p.x if p.at[axis] else p.x * by,
    "thinned": _thinned,
    "striped": _striped,
    "striped_groups": _striped_groups,
    "mirrored": _mirrored,
    "planted": _planted,
    "tile_padding": _tile_padding,
    "only_busy": lambda p, busy, value: p.x if p.at[0] in busy else float(value),
    "dealt": _dealt,
    "local_places": _local_places,
}
