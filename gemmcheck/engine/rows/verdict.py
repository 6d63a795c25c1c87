"""What a row's record proves."""

import re

from ...executor.reference_skips import NOT_FOLLOWED, RAISED, UNSTEADY
from ...plan.explore import AVOIDED
from ...reports.results import Job, Replayed, Status
from ...targets.target import Target

FEWEST_CASES = 16
_ONE_IN = 10  # a kernel must accept one case in so many, and its reference may raise on no more


def conclude(
    job: Job, target: Target, device: str, cut_short: str, owed: str = "", replayed: tuple[int, int] = (0, 0)
) -> tuple[Status, str]:
    """The status and its reason, for a search that has ended; early, if `cut_short` says why.

    `owed` names what a pass needs and was not tried. `replayed` counts the cases, and the exact ones, that were
    saved before and so are no search.
    """
    stopped = f"stopped early: {cut_short}" if cut_short else ""
    if job.faults:
        return Status.FAULT, stopped
    if gone := [saved for saved in job.saved if saved.state is Replayed.GONE]:
        keep = f"`gemmcheck save {gone[0].file}` keeps it as a regression test"
        fix = keep if gone[0].note == "it passes" else f"Delete {gone[0].file}"
        return Status.UNVERIFIED, f"a known fault is gone: {gone[0].note} now. {fix}"
    if job.untried.get(AVOIDED, 0) > (_ONE_IN - 1) * (job.cases - replayed[0]) and job.exact_cases <= replayed[1]:
        return Status.KNOWN, "known faults leave no case to search"
    if job.refused - job.probing_refusals * bool(job.cases) > (_ONE_IN - 1) * job.cases and (
        job.cases or not cut_short
    ):
        if not job.cases:  # which leaves a pass to the other dtypes, unless this one was asked for
            return Status.UNVERIFIED if "dtypes" in job.domain else Status.REFUSED, "the kernel accepted no case"
        return Status.UNVERIFIED, f"the kernel accepted under one case in {_ONE_IN}; declare its domain"
    if reason := _against_the_reference(job):
        return Status.UNVERIFIED, reason
    if job.cases < min(FEWEST_CASES, job.planned):
        return (
            Status.UNVERIFIED,
            f"too few cases ran{f': {cut_short}' if cut_short else ''}",
        )
    if cut_short and owed:
        return Status.UNVERIFIED, f"{cut_short} before it had tried {owed}"
    if sum(job.skips.values()) > job.cases:
        return Status.UNVERIFIED, "most cases were skipped"
    if target.space.op.inputs:
        if _ONE_IN * sum(job.elements.get(kind, 0) for kind in ("exact", "bounded")) < sum(job.elements.values()):
            return (
                Status.UNVERIFIED,
                "the reference leaves nearly every result too wide a range to tell right from wrong",
            )
        if not (job.exact_cases or job.elements.get("bounded")):
            return (
                Status.UNVERIFIED,
                "every result of the reference may be zero, so a kernel that did nothing would pass",
            )
    elif not job.exact_cases:
        return Status.UNVERIFIED, "the kernel accepted no case whose result is exact and not zero"
    if (
        job.learned
        and "k" in target.space.op.dims
        and {edge for edge in job.edges if edge.startswith("k: ")} <= {"k: 0", "k: 1"}
    ):
        return Status.UNVERIFIED, "the kernel accepted no sum of several terms"
    if target.uses_tma and device == "cuda" and not any(x.tma and x.exact_cases for x in job.launches):
        return Status.UNVERIFIED, "no case with an exact answer ran a kernel whose PTX uses TMA"
    configs = [set(re.findall(r"\w+=[\w']+", launch.config)) for launch in job.launches if launch.exact_cases]
    if target.launch_shows and not any(config >= set(target.launch_shows) for config in configs):
        return Status.UNVERIFIED, f"no case with an exact answer launched {' '.join(target.launch_shows)}"
    return Status.VERIFIED, stopped


def _against_the_reference(job: Job) -> str:
    """The cases that it could not judge may be just those in which the kernel is wrong."""
    if reason := next((x for x in job.skips if x.startswith((NOT_FOLLOWED, UNSTEADY))), ""):
        return reason
    raised = sum(count for reason, count in job.skips.items() if reason.startswith(RAISED))
    if _ONE_IN * raised > (tried := job.cases + raised):
        return f"{RAISED} on {raised:,} of {tried:,} cases; limit the sizes to those that it takes"
    return ""
