"""Error against K, laid out on logarithmic axes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from .measures import Accuracy, pooled

WIDTH, HEIGHT = 340, 220
LEFT, RIGHT, TOP, BOTTOM = 44, 326, 10, 184
_MOST_TICKS = 6
_FEWEST_ELEMENTS = 500  # the worst of fewer says little


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    label: str
    zero: bool  # which the axis cannot show: it lies on the floor


@dataclass(frozen=True)
class Plot:
    title: str
    series: dict[str, list[Point]]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]


def plot_of(title: str, cells: Iterable[Accuracy]) -> Plot | None:
    by_range: dict[int, list[Accuracy]] = {}
    for cell in sorted(cells, key=lambda cell: cell.k):
        by_range.setdefault(cell.k, []).append(cell)
    each = [cell for cell in map(pooled, by_range.values()) if cell.kernel.elements >= _FEWEST_ELEMENTS]
    values = {
        "bound": [(x.longest, x.kernel.bound) for x in each],
        "torch": [(x.longest, x.torch.error) for x in each if x.torch.elements],
        "kernel": [(x.longest, x.kernel.error) for x in each],
    }
    if not (logs := [math.log10(y) for points in values.values() for _, y in points if y > 0]):
        return None
    low, high = math.floor(min(logs) - 0.5), math.ceil(max(logs))
    widest = max(math.log2(max(by_range)), 8)

    def x_of(k: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log2(max(k, 1)) / widest, 1)

    def y_of(log: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (log - low) / (high - low), 1)

    series = {
        name: [Point(x_of(k), y_of(math.log10(y) if y > 0 else low), f"{name}, K={k}: {y:.2g}", y <= 0) for k, y in own]
        for name, own in values.items()
    }
    ks = [4**i for i in range(0, int(widest) // 2 + 1, 1 + int(widest) // 18)]
    decades = range(high, low, -math.ceil((high - low) / _MOST_TICKS))
    x_ticks = {str(k) if k < 1024 else f"{k >> 10}k": x_of(k) for k in ks}
    return Plot(title, series, x_ticks, {f"1e{log}": y_of(log) for log in decades})
