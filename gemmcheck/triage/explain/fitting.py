"""Find the simplest rule for which values of one size fail."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from ..condition import listed

_PERIODS = tuple(2**power for power in range(1, 11))
_TILES = (128, 64, 32, 16, 256)


@dataclass(frozen=True)
class Rule:
    """A size fails if it lies from `low` to `high`, and its remainder by `period` among `remainders`."""

    low: int
    high: int | None = None
    period: int = 1
    remainders: range = range(1)
    only: frozenset[int] | None = None  # where no rule fits: the sizes that were seen to fail

    def holds(self, size: int) -> bool:
        if self.only is not None:
            return size in self.only
        within = self.low <= size and (self.high is None or size <= self.high)
        return within and size % self.period in self.remainders

    def outside(self, size: int, step: int) -> Iterator[int]:
        """Sizes near one, of which it does not hold."""
        near = range(size, size + max(self.period, 2) * step, step) if self.period > 1 or self.only else ()
        beyond = () if self.high is None else ((self.high // step + 1) * step,)
        below = (size % self.low // step * step, (self.low - 1) // step * step) if self.low else ()
        return (other for other in (*near, *beyond, *below) if other > 0 and not self.holds(other))

    def formula(self, name: str) -> str:
        if self.only is not None:
            return f"{name} in ({', '.join(map(str, sorted(self.only)))})"
        if self.low == self.high:
            return f"{name} == {self.low}"
        least = next(size for size in count(1) if size % self.period in self.remainders)
        parts = [f"{name} >= {self.low}"] * (self.low > least) + [f"{name} <= {self.high}"] * (self.high is not None)
        first, last, rest = self.remainders[0], self.remainders[-1], f"{name} % {self.period}"
        if (first, last) == (1, self.period - 1):
            parts.append(f"{rest} != 0")
        elif self.period > 1:
            parts.append(f"{rest} == {first}" if first == last else f"{first} <= {rest} <= {last}")
        return " and ".join(parts)

    def describe(self, name: str, step: int, floor: int = 0) -> str:
        """Empty if every size fails, from the least that there may be."""
        if self.only is not None:
            return f"{name} is {listed(sorted(self.only)[:4])}, among others"
        if self.low == self.high:
            return f"{name} = {self.low}"
        sizes = range(max(min(floor, self.low), step), self.low + 1, step)
        least = next((size for size in sizes if size % self.period in self.remainders), self.low)
        parts = [f"{name} > {self.low - step}"] if self.low > least else []
        parts += [] if self.high is None else [f"{name} ≤ {self.high}"]
        first, last = self.remainders[0], self.remainders[-1]
        if (first, last) == (1, self.period - 1):
            parts.append(f"{name} % {self.period} ≠ 0")
        elif self.period > 1:
            parts.append(f"{name} % {self.period} {f'= {first}' if first == last else f'is {first} to {last}'}")
        return " and ".join(parts)


def fit(least: int, step: int, fails: Callable[[int], bool | None]) -> Rule:
    """`least` is the smallest size that fails, and `fails` gives None for a size that it cannot try."""
    seen = {least: True}

    def look(size: int) -> bool | None:
        if size not in seen and (failed := fails(size)) is not None:
            seen[size] = failed
        return seen.get(size)

    if least == 0:
        return Rule(0, 0)
    for size in dict.fromkeys(-(-size // step) * step for size in _telling(least)):
        look(size)
    passing = sorted(size for size, failed in seen.items() if not failed)
    if not passing:
        return Rule(least)
    high = max(size for size, failed in seen.items() if failed)
    above = [size for size in passing if size > high]
    if len(above) < 3 and (rule := _periodic(seen, least, None)):
        return rule
    if above and not any(seen[size] for size in seen if size > passing[0]):
        low, up = high, above[0]
        while up - low > step:
            middle = (low + up) // 2 // step * step
            low, up = (middle, up) if look(middle) else (low, middle)
        return Rule(least, low)
    failing = frozenset(size for size, failed in seen.items() if failed)
    return _periodic(seen, least, None) or _periodic(seen, least, high) or Rule(least, only=failing)


def _telling(least: int) -> Iterator[int]:
    """The sizes that tell rules apart, the most telling first."""
    yield from (least + 1, least + 256)
    for tile in (*_TILES, 8, 4, 2):
        above = (least // tile + 1) * tile
        yield from (above, above + tile)
    yield from (least + tile for tile in _TILES)
    yield from (least + 2, least + 6, (least // 128 + 1) * 128 - 1, 2 * least, 3 * least, 4 * least + 515)


def _periodic(seen: Mapping[int, bool], least: int, high: int | None) -> Rule | None:
    for period in _PERIODS:
        bad = {size % period for size, failed in seen.items() if failed}
        good = {size % period for size, failed in seen.items() if not failed and (high is None or size < high)}
        remainders = range(1, period) if good == {0} else range(min(bad), max(bad) + 1)
        recurs = max(size for size, failed in seen.items() if failed) >= least + period
        if recurs and good and bad <= set(remainders) and not good & set(remainders):
            return Rule(least, high, period, remainders)
    return None
