"""Two kernels side by side, as text."""

from collections.abc import Iterator

from ..results import Comparison, Job

_LISTED = 6


def comparisons(jobs: list[Job]) -> list[str]:
    return [
        "\n".join([f"{job.title}, against {job.comparison.other}:", *(f"  {x}" for x in _lines(job.comparison))])
        for job in jobs
        if job.comparison and job.finished
    ]


def _lines(found: Comparison) -> Iterator[str]:
    for relation, count in sorted(found.cases.items(), key=lambda item: -item[1]):
        yield f"{count:>6} × {relation}"
        if text := found.examples.get(relation, {}).get("text"):
            yield f"         as in {text}"
    if not found.compared:
        yield "There is no case that both accept, so nothing was compared."
    if found.families:
        more = f" and {len(found.families) - _LISTED} more" * (len(found.families) > _LISTED)
        only = f", and only with {'; '.join(found.only_with)}" if found.only_with else ""
        yield f"They differ on the values {', '.join(found.families[:_LISTED])}{more}{only}."
        ratio = f" Its RMS error there is {found.error_ratio:#.4g} times the other's." if found.error_ratio else ""
        yield f"Nearer to fp64: this one in {found.nearer} cases, the other in {found.further}.{ratio}"
    yield from [f"Note: {found.note}."] if found.note else []
