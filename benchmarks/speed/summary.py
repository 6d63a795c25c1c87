"""Tables of the timings, and how they stand against the goals."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from tabulate import tabulate

from ..figure import Figure
from .contestants import FIXED, PEERS, TORCH, TUNED
from .measure import Timed
from .rows import SETS, Row
from .timing import Limits


@dataclass(frozen=True)
class Result:
    row: Row
    shapes: Sequence[Timed]

    def speed_up(self, name: str) -> float:
        """Over torch. NaN unless both were timed on every shape, and ours were right."""
        spoilt = name in (FIXED, TUNED) and any(name in shape.wrong for shape in self.shapes)
        return math.nan if spoilt else _mean(_of(x.seconds, TORCH) / _of(x.seconds, name) for x in self.shapes)

    def best(self) -> tuple[float, str]:
        """The best public speed-up, and whose: the recorded one, unless a peer has just done better."""
        timed = ((figure, name) for name in PEERS if not math.isnan(figure := self.speed_up(name)))
        return max([(self.row.to_beat, self.row.holder), *timed])

    def of_best(self) -> float:
        return self.speed_up(FIXED) / self.best()[0]


def _of(figures: Mapping[str, float], name: str) -> float:
    return figures.get(name, math.nan)


def _mean(figures: Iterable[float]) -> float:
    given = list(figures)
    return math.nan if any(map(math.isnan, given)) else geometric_mean(given)


def table(results: Sequence[Result], limits: Limits) -> str:
    peers = [name for name in PEERS if any(name in x.seconds for result in results for x in result.shapes)]
    heads = ["M, N, K", "torch, µs", FIXED, TUNED, *peers, "best public", "fixed / best", "fixed reaches", "host, µs"]
    lines = []
    for result in results:
        ours, theirs = (_mean(_of(x.host_seconds, name) for x in result.shapes) * 1e6 for name in (FIXED, TORCH))
        lines.append(
            [
                str(result.row),
                f"{_mean(_of(x.seconds, TORCH) for x in result.shapes) * 1e6:.1f}",
                *(f"{result.speed_up(name):.2f}" for name in (FIXED, TUNED, *peers)),
                "{:.2f} {}".format(*result.best()),
                f"{result.of_best():.2f}",
                _reached(result.shapes, limits),
                f"{ours:.0f}; torch {theirs:.0f}",
            ]
        )
    return tabulate(
        [[cell.replace("nan", "-") for cell in line] for line in lines], heads, "github", disable_numparse=True
    )


def _reached(shapes: Sequence[Timed], limits: Limits) -> str:
    """Of whichever limit is nearer. Tensor cores that have FP8 run it at twice the rate of bf16."""
    flops, moved = (_mean(getattr(x, work) / _of(x.seconds, FIXED) for x in shapes) for work in ("flops", "bytes"))
    of_flops, of_bytes = flops / limits.flops / (2 if "fp8" in shapes[0].shape.op else 1), moved / limits.bytes
    if of_flops > of_bytes:
        return f"{flops / 1e12:.0f} TFLOP/s, {of_flops:.0%}"
    return f"{moved / 1e9:.0f} GB/s, {of_bytes:.0%}"


def remarks(results: Iterable[Result]) -> Iterator[str]:
    for timed in (timed for result in results for timed in result.shapes):
        yield from (f"{name} was not timed on {timed.shape}: {why}" for name, why in timed.failed.items())
        yield from (f"{name} is outside the default bound on {timed.shape}: {why}" for name, why in timed.wrong.items())


def figures(name: str, results: Sequence[Result]) -> Iterator[Figure]:
    """Only a whole set has goals. A row that has no figure counts as the worst, and misses them."""

    def worst(what: str, values: Sequence[float], unit: str, goal: float) -> Figure:
        value, result = min(zip(values, results, strict=True), key=lambda x: -math.inf if math.isnan(x[0]) else x[0])
        return Figure(f"{name}, {what}", value, unit, str(result.row), least=goal if whole else -math.inf)

    whole = len(results) == len(SETS[name])
    if name != "contested":
        speeds = [result.speed_up(FIXED) for result in results]
        yield worst("the worst row", speeds, "of torch's speed", 0.8 if name == "models" else -math.inf)
        return
    shares, unit = [result.of_best() for result in results], "of the best public speed"
    yield Figure(
        f"{name}, geometric mean", _mean(shares), unit, f"{len(results)} rows", least=1 if whole else -math.inf
    )
    yield worst("the worst row", shares, unit, 0.85)
    yield worst("fixed at its worst", [x.speed_up(FIXED) / x.speed_up(TUNED) for x in results], "of tuned", 1 / 1.1)
