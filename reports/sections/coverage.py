"""What a search covered, in a line each: its pairs and triples, the branches that it missed, and its largest sizes."""

from collections.abc import Iterator

from ..blocks import Text, grouped
from ..results import Job

_BRANCHES_LISTED = 5


def shares_covered(jobs: list[Job]) -> Iterator[Text]:
    if rows := [job.coverage for job in jobs if job.coverage.possible_triples and job.coverage.possible_pairs]:
        pairs = _span([100 * x.pairs // x.possible_pairs for x in rows])
        triples = _span([100 * x.triples // x.possible_triples for x in rows])
        each = ", by row" * (len(rows) > 1)
        yield Text(f"Of the edges reached, {pairs} of the pairs and {triples} of the triples ran together{each}.")


def branches_unreached(jobs: list[Job]) -> Iterator[Text]:
    """A branch that one dtype takes is reached, though the other rows of its target pass it by."""
    places: dict[str, None] = {}
    for first, *others in grouped((job for job in jobs if job.coverage.branches), lambda job: job.subject).values():
        places |= {x: None for x in first.coverage.unreached if all(x in job.coverage.unreached for job in others)}
    if places:
        more = f" and {len(places) - _BRANCHES_LISTED} more" * (len(places) > _BRANCHES_LISTED)
        yield Text(f"No case reached these branches of the kernel: {', '.join([*places][:_BRANCHES_LISTED])}{more}.")


def sizes_left_out(jobs: list[Job]) -> Iterator[Text]:
    """On a CPU, which cannot judge what a GPU can."""
    largest: dict[str, int] = {}
    for job in (job for job in jobs if job.machine.get("device") == "cpu"):
        largest |= {name: max(size, largest.get(name, 0)) for name, size in job.coverage.largest.items()}
    if largest:
        limits = ", ".join(f"{name} > {size:,}" for name, size in sorted(largest.items(), key=lambda x: "*" in x[0]))
        yield Text(f"Sizes left out on a CPU: {limits}.")


def _span(percents: list[int]) -> str:
    return f"{min(percents)}%" + f" to {max(percents)}%" * (max(percents) > min(percents))
