"""How accurate a kernel is, beside torch on the same inputs."""

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

from ..blocks import Block, Plots, Section, Table, Text, grouped
from ..measures import Accuracy, Errors, pooled
from ..plots import plot_of
from ..results import Job
from .rows import names

_PLOTTED = ("normal", "positive")
_LEGEND = [
    "error/limit: the largest error, over the most that a right sum may lose. Over 1 is a fault.",
    "ulps: the error of 99% of the elements, and the largest. Sums that cancel have small ulps, and so many.",
    "RMS: the error over that of the correctly rounded result, for which it is 1.",
    "bias: the mean error over the RMS error. Below 0 is toward zero, as when sums are truncated.",
    "torch: its matmul on the same inputs and device, in fp32 where there are scales or the dtypes differ. By default "
    "it may add partial sums in 16 bits, and so pass the bound.",
]
_FIGURES: dict[str, Callable[[Errors], str]] = {
    "error/limit": lambda errors: f"{errors.bound_used:.2f}",
    "ulps 99%": lambda errors: f"≤{errors.ulps_within(0.99):g}",
    "ulps most": lambda errors: _short(errors.most_ulps),
    "RMS": lambda errors: _short(errors.rms),
    "bias": lambda errors: f"{errors.bias:+z.2f}",
}


def accuracy(jobs: list[Job]) -> Iterator[Block]:
    measured = [job for job in jobs if job.accuracy]
    if not measured:
        yield Text("These results hold no figures of accuracy: no case of real values passed, or they predate them.")
        return
    yield Text("Of the passing cases with real values. None of these figures decides a verdict.", _LEGEND)
    naming = names(measured)
    normal = [
        ({name: cell(job) for name, cell in naming.items()} | {"to": _other(job, out)}, pooled(cells))
        for job in measured
        for out, cells in _by(job.accuracy, lambda cell: cell.out_dtype, "normal").items()
    ]
    yield Section("Each row, on normal values", [_table(normal)])

    kinds = grouped(measured, lambda job: (job.target, job.dtype, job.card))
    several = len({card for _, _, card in kinds}) > 1
    plots = (
        plot_of(" ".join(key[: 2 + several]), (x for job in own for x in job.accuracy if x.values in _PLOTTED))
        for key, own in kinds.items()
    )
    about = Text(
        "The worst error beyond the final rounding, and the bound, as shares of |a|·|b|; on normal and on positive "
        "values, with all paths together. A hollow mark is no error at all."
    )
    yield Section("Error against K", [about, Plots(list(filter(None, plots)))], page_only=True)
    yield Section("By K, on normal values, with all rows together", [_across(measured, "K up to", "k")], folded=True)
    yield Section("By family of values, with all rows together", [_across(measured, "values", "values")], folded=True)


def _across(jobs: list[Job], heading: str, field: str) -> Table:
    rows = []
    for dtype, own in grouped(jobs, lambda job: job.dtype).items():
        cells = [cell for job in own for cell in job.accuracy]
        parts = _by(cells, lambda cell: (cell.out_dtype, getattr(cell, field)), "normal" if field == "k" else "")
        rows += [({"dtype": dtype, "to": _other(own[0], out), heading: x}, pooled(parts[out, x])) for out, x in parts]
    return _table(rows)


def _by(cells: list[Accuracy], key: Callable[[Accuracy], Any], values: str) -> dict[Any, list[Accuracy]]:
    return grouped(sorted((cell for cell in cells if values in ("", cell.values)), key=key), key)


def _other(job: Job, out_dtype: str) -> str:
    return "" if out_dtype == job.dtype else out_dtype


def _table(rows: list[tuple[dict[str, object], Accuracy]]) -> Table:
    def cells(labels: dict[str, object], cell: Accuracy) -> dict[str, object]:
        ours = {name: figure(cell.kernel) for name, figure in _FIGURES.items()}
        theirs = {f"torch {name}": figure(cell.torch) * bool(cell.torch.elements) for name, figure in _FIGURES.items()}
        return labels | {"elements": f"{cell.kernel.elements:,}"} | ours | theirs

    filled = [cells(*row) for row in rows]
    return Table.of(filled, {name: itemgetter(name) for row in filled[:1] for name in row})


def _short(number: float) -> str:
    return f"{number:.2f}" if number < 100 else f"{number:.0f}" if number < 1e5 else f"{number:.0e}"
