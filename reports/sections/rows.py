"""A run's rows as a table and as a grid, and the table of the edges which they reached."""

import re
from collections.abc import Callable, Mapping
from functools import partial

from ..blocks import Grid, Table, grouped, of_the_first, printable, some
from ..results import Job, Status

_WORST_FIRST = ("FAULT", Status.UNVERIFIED, "unfinished", Status.VERIFIED, Status.KNOWN, Status.REFUSED, Status.SKIPPED)
_TAIL = "(under a tile|tiles and|multiple of 16)"
_EDGES = {
    "M tail": f"m: {_TAIL}|groups: padding rows",
    "N tail": f"n: {_TAIL}",
    "K tail": f"k: {_TAIL}",
    "long K": "k: long",
    "size 0": "(m|n|k|g|batch): 0",
    "empty group": r"groups: \w+ empty",
    **{kind: rf"layout of [ab]: {kind}" for kind in ("transposed", "padded", "stepped", "broadcast", "misaligned")},
    "past 65,535": "scale: a size past 65,535",
    "spans 2³¹": "scale: (a )?huge",
    "history": "calls: after others",
    "streams": r"calls: \w+_stream",
    "graph": "calls: graph",
}


def names(jobs: list[Job], *, without: tuple[str, ...] = ()) -> dict[str, Callable[[Job], object]]:
    """The columns that say which row it is: the later ones only where rows would otherwise look alike."""
    columns: dict[str, Callable[[Job], object]] = {
        "target": lambda job: "" if job.target == job.preset else job.target,
        "op": lambda job: job.brief_op,
        "path": lambda job: job.path,
        "mode": lambda job: job.mode,
        "dtype": lambda job: job.dtype,
    }
    more: dict[str, Callable[[Job], object]] = {
        "spec": lambda job: job.spec,
        "card": lambda job: job.card,
        "test": lambda job: job.test.rpartition("::")[2],
        "seed": lambda job: job.seed,
        "profile": lambda job: job.profile,
    }
    for name, cell in more.items():
        alike = grouped(jobs, partial(label, columns)).values()
        several_cards = name == "card" and len({job.card for job in jobs} - {""}) > 1
        columns |= {name: cell} if several_cards or any(len(set(map(cell, same))) > 1 for same in alike) else {}
    alike = grouped(jobs, partial(label, columns)).values()
    if len(alike) < len(jobs):
        turns = {id(job): turn for same in alike for turn, job in enumerate(same, 1)}
        columns["run"] = lambda job: turns[id(job)]
    return {name: cell for name, cell in columns.items() if name not in without}


def label(naming: Mapping[str, Callable[[Job], object]], job: Job) -> str:
    return " ".join(filter(None, (str(cell(job)) for cell in naming.values())))


def result_of(job: Job) -> str:
    return "FAULT" if job.faults else job.status if job.finished else "unfinished"


def grid(jobs: list[Job]) -> Table:
    """Of op by path. A kernel that has no paths has a column for each dtype."""
    naming = names(jobs, without=("path", "mode", "dtype", "test", "seed", "profile", "run"))

    def column_of(job: Job) -> str:
        return printable(job.path or job.dtype, "") or "result"

    def cell(own: list[Job], column: str) -> str:
        return _results_of([job for job in own if column_of(job) == column])

    columns: dict[str, Callable[[list[Job]], object]] = {"op": lambda own: label(naming, own[0])}
    columns |= {name: partial(cell, column=name) for name in sorted(set(map(column_of, jobs)))}
    return Grid.of(grouped(jobs, partial(label, naming)).values(), columns)


def _results_of(jobs: list[Job]) -> str:
    """The worst first. Unless they are all alike, each but a pass names its rows."""
    each = grouped(sorted(jobs, key=lambda job: _WORST_FIRST.index(result_of(job))), result_of)
    if len(each) < 2:
        return "".join(each)
    modes = len({job.mode for job in jobs}) > 1

    def which(own: list[Job]) -> str:
        whole = {x.dtype for x in own} - {x.dtype for x in jobs if result_of(x) != result_of(own[0])}
        return some([*dict.fromkeys(f"{x.mode} {x.dtype}" if modes and x.dtype not in whole else x.dtype for x in own)])

    return "; ".join(
        f"{'others ' * bool(at)}verified" if result == Status.VERIFIED else f"{result} in {which(own)}"
        for at, (result, own) in enumerate(each.items())
    )


def rows_table(jobs: list[Job], *, in_full: bool = False) -> Table:
    def ptx(job: Job) -> str:
        return " ".join(name for name in ("tma", "wgmma") if any(getattr(launch, name) for launch in job.launches))

    columns: dict[str, Callable[[Job], object]] = {
        "to": lambda job: " ".join(sorted(edge[8:] for edge in job.edges if edge.startswith("output: "))),
        "result": result_of,
        "cases": lambda job: job.cases,
        "exact cases": lambda job: job.exact_cases,
        "failed": lambda job: job.failed or "",
        "refused": lambda job: job.refused or "",
        "hazards": lambda job: sum(job.hazards.values()) * in_full or "",
        "skipped": lambda job: sum(job.skips.values()) * in_full or "",
        "weak": lambda job: share(job, "weak"),
        "unjudged": lambda job: share(job, "unjudged"),
        "error/limit": lambda job: f"{job.bound_used:.2f}" if job.passed >= max(job.failed, 1) else "",
        "variants": lambda job: sum(launch.exact_cases > 0 for launch in job.launches) or "",
        "PTX": ptx,
    }
    return Table.of(jobs, names(jobs) | columns)


def share(job: Job, kind: str) -> str:
    """Of the elements of the cases that passed. Where most failed, those are few, and no fair sample."""
    count = job.elements.get(kind, 0) * (job.passed >= job.failed)
    text = f"{count / sum(job.elements.values()):.1%}" if count else ""
    return "<0.1%" if text == "0.0%" else text


def edges_table(jobs: list[Job]) -> Table:
    """With the dtypes and modes of a path together."""
    naming = names(jobs, without=("dtype", "mode", "seed", "profile", "run"))
    paths = grouped((job for job in jobs if job.cases), partial(label, naming))

    def reached(own: list[Job], name: str) -> object:
        if name == "empty group" and not any(edge.startswith("g: ") for job in own for edge in job.edges):
            return ""
        pattern = _EDGES[name]
        if own[0].is_function or own[0].staged:  # its inputs and sizes have any names, and it has no empty case
            pattern = pattern.replace("[ab]", r"\w+")
            if name == "size 0" or (pattern[1] == ":" and pattern[0] not in own[0].coverage.largest):
                return ""
        counts = ((n for edge, n in job.edges.items() if re.match(pattern, edge)) for job in own)
        # A case may have several of the edges that share a column, so their sum would be too much.
        return sum(max(each, default=0) for each in counts) or "none"

    return Table.of(paths.values(), of_the_first(naming) | {name: partial(reached, name=name) for name in _EDGES})
