"""What a run has lost since an earlier one."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from .blocks import grouped
from .results import Job, Results, Status

MORE_ERROR = 1.25  # times the RMS error, on the same inputs
# Two seeds draw different cases. An edge that was reached so often is missed by chance once in 20,000 runs.
OFTEN = 10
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
    accuracy, coverage, measured = [], [], 0
    for row, before in then.items():
        for card, old in grouped(before, lambda job: job.card).items():
            # Another card may stand in for one that this run did not use, but a CPU never for a GPU.
            new = [job for job in rows.get(row, ()) if job.card in (card, "") or card not in cards]
            title = old[0].title + f" on {card}" * (len(cards) > 1)
            coverage += [f"{title}: {loss}" for loss in _coverage(old, new)]
            ratios = list(_ratios(old, [job for job in new if job.card == card]))
            measured += bool(ratios)
            if ratios and (worst := max(ratios))[0] > MORE_ERROR:
                accuracy.append(f"{title}: {worst[0]:.3g} times the RMS error, {worst[1]}")
    return Losses(accuracy, coverage, sum(len({job.card for job in jobs}) for jobs in then.values()), measured)


def _row(job: Job) -> tuple[str, ...]:
    """A kernel is the same row whether pytest or the command line asked for it."""
    return job.target, job.op, job.path, job.mode, job.dtype


def _coverage(old: list[Job], rows: list[Job]) -> Iterator[str]:
    if not (new := [job for job in rows if job.status in _SEARCHED]):
        yield f"it was verified, and now is {f'{rows[0].status} ({rows[0].reason})' if rows else 'missing'}"
        return
    if any(job.faults for job in new):  # which stands for itself, and cuts a search short
        return
    if _on_a_gpu(old) > _on_a_gpu(new):
        yield "it ran on a GPU, and now on a CPU"
    before, after = (sum(job.cases for job in jobs) for jobs in (old, new))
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


def _on_a_gpu(jobs: list[Job]) -> bool:
    return any(job.machine.get("device") == "cuda" for job in jobs)


def _ratios(old: list[Job], new: list[Job]) -> Iterator[tuple[float, str]]:
    """Only the survey's cases are the same in both runs."""
    then = {(cell.key, cell.longest): cell for job in old for cell in job.accuracy if cell.survey}
    for cell in (cell for job in new for cell in job.accuracy):
        if (before := then.get((cell.key, cell.longest))) and before.kernel.rms > 0:
            yield cell.kernel.rms / before.kernel.rms, f"on {cell.values} values at K={cell.longest}"
