"""What a run has lost since an earlier one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from os.path import normpath
from typing import Any

from .blocks import grouped
from .results import Job, Results, Status

MORE_ERROR = 1.25  # times the RMS error, on the same inputs
# Two seeds draw different cases. An edge that was reached so often is missed by chance once in 20,000 runs.
OFTEN = 10
MORE_REFUSED = 0.25  # as a share of the cases; two seeds differ by less
_SEARCHED = (Status.VERIFIED, Status.FAULT)


@dataclass(frozen=True)
class Losses:
    accuracy: list[str] = field(default_factory=list)
    coverage: list[str] = field(default_factory=list)
    compared: int = 0  # rows
    measured: int = 0  # of those, the ones whose accuracy could be compared


def losses(now: Results, baseline: Results) -> Losses:
    """Raises ValueError if the baseline has verified nothing."""
    then = grouped((job for job in baseline.jobs if job.status is Status.VERIFIED), _row)
    if not then:
        raise ValueError("the baseline has no verified row, so nothing could be lost; choose a run that passed")
    rows, cards = grouped(now.jobs, _row), {job.card for job in now.jobs}
    added = cards - {job.card for job in baseline.jobs}
    accuracy, coverage, measured = [], [], 0
    for row, before in then.items():
        for card, old in grouped(before, lambda job: job.card).items():
            # A new card may stand in for one that this run did not use, but a CPU never for a GPU.
            new = [x for x in rows.get(row, ()) if x.card in (card, "") or (card not in cards and x.card in added)]
            title = old[0].title + f" on {card}" * (len(cards | {card}) > 1)
            coverage += [f"{title}: {loss}" for loss in _coverage(old, new)]
            ratios = list(_ratios(old, [job for job in new if job.card == card]))
            measured += bool(ratios)
            if ratios and (worst := max(ratios))[0] > MORE_ERROR:
                accuracy.append(f"{title}: {worst[0]:.3g} times the RMS error, {worst[1]}")
    return Losses(accuracy, coverage, sum(len({job.card for job in jobs}) for jobs in then.values()), measured)


def _row(job: Job) -> tuple[str, ...]:
    """A kernel is the same row whether pytest or the command line asked for it."""
    return normpath(job.target), job.op, job.path, job.mode, job.dtype


def _coverage(old: list[Job], rows: list[Job]) -> Iterator[str]:
    if not (new := [job for job in rows if job.status in _SEARCHED]):
        yield f"it was verified, and now is {f'{rows[0].status} ({rows[0].reason})' if rows else 'missing'}"
        return
    if any(job.faults for job in new):  # which stands for itself, and cuts a search short
        return
    if _on_a_gpu(old) > _on_a_gpu(new):
        yield "it ran on a GPU, and now on a CPU"
    before, after = (max(job.cases for job in jobs) for jobs in (old, new))
    if 2 * after < before:
        yield f"{after} cases, down from {before}"
    often = {edge for job in old for edge, count in job.edges.items() if count >= OFTEN}
    if missed := sorted(often - {edge for job in new for edge in job.edges}):
        yield f"no longer reaches {'; '.join(missed)}"
    for name in ("tma", "wgmma"):
        had, has = (any(getattr(x, name) for job in jobs for x in job.launches) for jobs in (old, new))
        yield from [f"its PTX no longer holds {name}"] * (had and not has and new[0].card == old[0].card)
    if declared := sorted({x for job in new for x in job.precision} - {x for job in old for x in job.precision}):
        yield f"it now declares {', '.join(declared)}"
    if narrower := [name for name in new[0].domain if all(_narrows(name, job.domain, new[0].domain) for job in old)]:
        yield f"its domain is narrower in {', '.join(narrower)}"
    was, now = (max(job.refused / max(job.refused + job.cases, 1) for job in jobs) for jobs in (old, new))
    if now > was + MORE_REFUSED:
        yield f"it refuses {now:.0%} of the cases, up from {was:.0%}"
    had, has = (any(cell.survey for job in jobs for cell in job.accuracy) for jobs in (old, new))
    yield from ["its accuracy is no longer surveyed"] * (had and not has)


def _narrows(name: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether this part of a domain leaves out something that it had. Each dtype has a row of its own."""
    then, now = old.get(name), new[name]
    if name == "dtypes" or then == now:
        return False
    if then is None:
        return True
    try:
        match name:
            case "align":
                return bool(then % now)
            case "multiples":
                return any(then.get(dim, 1) % step for dim, step in now.items())
            case "without":
                return not set(now) <= set(then)
            case "values":
                return any((word in now) == word.startswith("no_") for word in {*then} ^ {*now})
            case "layouts":
                return any(x not in then or not set(then[x]) <= {"contiguous", *kinds} for x, kinds in now.items())
            case "ranges" if any(isinstance(x, str) and x != then.get(of) for of, x in now.items()):
                return True  # an operand's values have another range
            case "ranges":
                spans = ((then.get(dim, (0, None)), span) for dim, span in now.items() if not isinstance(span, str))
                return any((b[0] or 0) > (a[0] or 0) or (b[1] or math.inf) < (a[1] or math.inf) for a, b in spans)
        return any(shape not in now for shape in then)
    except (TypeError, AttributeError, LookupError, ZeroDivisionError):
        raise ValueError(f"the results are damaged: {name} in a row's domain is {now!r}, and was {then!r}") from None


def _on_a_gpu(jobs: list[Job]) -> bool:
    return any(job.machine.get("device") == "cuda" for job in jobs)


def _ratios(old: list[Job], new: list[Job]) -> Iterator[tuple[float, str]]:
    """Only the survey's cases are the same in both runs."""
    then = {(cell.key, cell.longest): cell for job in old for cell in job.accuracy if cell.survey}
    for cell in (cell for job in new for cell in job.accuracy):
        if (before := then.get((cell.key, cell.longest))) and before.kernel.rms > 0:
            yield cell.kernel.rms / before.kernel.rms, f"on {cell.values} values at K={cell.longest}"
