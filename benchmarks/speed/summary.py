"""Tables of the timings, and how they stand against the goals."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from statistics import geometric_mean

from tabulate import tabulate

from gemmcheck.reports.blocks import counted
from gemmcheck.reports.sections.notes import describe_machine

from ..figure import Figure
from .kinds import LARGE_FP8
from .results import DEEP_GEMM, FIXED, OURS, PEERS, TUNED, Run, Timed, Way

_WAYS: dict[Way, str] = {"card": "on the card", "eager": "eagerly"}
_GOALS = {"card": (1.15, 0.9), "eager": (1.05, 0.8)}  # for the geometric mean, and for the worst row
_Ratio = Callable[[Timed], float]


def summary(run: Run, rows: Sequence[Timed]) -> str:
    kinds: dict[str, list[Timed]] = defaultdict(list)
    for row in rows:
        kinds[row.kind].append(row)
    parts = [
        "This is a rehearsal on a CPU, so its figures mean nothing." * (run.machine.get("device") == "cpu"),
        "Times are in µs. Card and Eager say how many times as fast a fixed call is as the faster peer.\n"
        "Tuned says how many times as fast a tuned call is as a fixed one.",
        _table(
            ["Row", "Kind", "Call", *PEERS, FIXED, "TFLOP/s", "Card", "Tuned", "Eager peer", "Eager fixed", "Eager"],
            (_row_line(row) for own in kinds.values() for row in own),
        ),
        "\n".join(_remarks(rows)),
        _table(
            ["Kind", "Rows", "Card", "Worst", "Eager", "Worst", "Tuned at worst"],
            ([kind, str(len(own)), *_kind_cells(own)] for kind, own in kinds.items()),
        ),
        f"{len(rows)} of {run.rows} rows from seed {run.seed}, on {describe_machine(run.machine)}.",
        "\n".join(map(str, figures(run, rows))),
    ]
    return "\n\n".join(filter(None, parts))


def failed(run: Run, rows: Sequence[Timed]) -> bool:
    spoilt = any(name in row.left_out for row in rows for name in OURS)
    return spoilt or len(rows) < run.rows or any(figure.missed for figure in figures(run, rows))


def figures(run: Run, rows: Sequence[Timed]) -> Iterator[Figure]:
    """Only a whole run has goals. There a row that has no figure counts as the worst, and misses them."""
    whole = run.has_goals and len(rows) == run.rows

    def each(name: str, own: Sequence[Timed], ratio: _Ratio, unit: str, *goals: float | None) -> Iterator[Figure]:
        """The geometric mean and the worst row, or whichever has a goal."""
        if own := [row for row in own if whole or not math.isnan(ratio(row))]:
            worst = _worst(own, ratio)
            about = f"row {worst.number}, {worst.row}"
            found = (
                ("geometric mean", _mean(own, ratio), f"{counted(len(own), 'row')}; the worst is {ratio(worst):.2f}"),
                ("worst row", ratio(worst), about),
            )
            for (what, value, about), goal in zip(found, goals, strict=True):
                if goal is not None:
                    yield Figure(f"{name}, {what}", value, unit, about, least=goal if whole else -math.inf)

    for way, name in _WAYS.items():
        yield from each(name, rows, partial(Timed.speed_up, way=way), "of the faster peer's speed", *_GOALS[way])
    large, over_deep_gemm = [x for x in rows if x.kind == LARGE_FP8], lambda x: x.speed_up("card", over=[DEEP_GEMM])
    yield from each("large block FP8", large, over_deep_gemm, "of DeepGEMM's speed", 1.0, None)
    yield from each("tuned", rows, _tuning_gain, "of fixed's speed", None, 0.98)


def _tuning_gain(row: Timed) -> float:
    return row.speed_up("card", TUNED, over=[FIXED])


def _mean(rows: Iterable[Timed], ratio: _Ratio) -> float:
    ratios = list(map(ratio, rows))
    return math.nan if any(map(math.isnan, ratios)) else geometric_mean(ratios)


def _worst(rows: Iterable[Timed], ratio: _Ratio) -> Timed:
    return min(rows, key=lambda row: -math.inf if math.isnan(ratio(row)) else ratio(row))


def _row_line(row: Timed) -> list[str]:
    return [
        *(str(row.number), row.kind, row.row),
        *(f"{row.seconds('card', [name]) * 1e6:.1f}" for name in (*PEERS, FIXED)),
        f"{row.flops / row.seconds('card', [FIXED]) / 1e12:.0f}",
        *(f"{ratio:.2f}" for ratio in (row.speed_up("card"), _tuning_gain(row))),
        *(f"{row.seconds('eager', names) * 1e6:.1f}" for names in (PEERS, [FIXED])),
        f"{row.speed_up('eager'):.2f}",
    ]


def _kind_cells(rows: Sequence[Timed]) -> Iterator[str]:
    def worst(ratio: _Ratio) -> str:
        row = _worst(rows, ratio)
        return f"{ratio(row):.2f} (row {row.number})"

    for way in _WAYS:
        yield f"{_mean(rows, partial(Timed.speed_up, way=way)):.2f}"
        yield worst(partial(Timed.speed_up, way=way))
    yield worst(_tuning_gain)


def _table(heads: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    cells = [[cell.replace("nan", "-") for cell in line] for line in lines]
    return tabulate(cells, heads, "github", disable_numparse=True)


def _remarks(rows: Iterable[Timed]) -> Iterator[str]:
    numbers: dict[tuple[str, str], list[str]] = defaultdict(list)
    for row in rows:
        for name, why in row.left_out.items():
            numbers[name, why].append(str(row.number))
    for (name, why), own in sorted(numbers.items()):
        yield f"{name} does not count on row{'s' * (len(own) > 1)} {', '.join(own)}: {why}"
