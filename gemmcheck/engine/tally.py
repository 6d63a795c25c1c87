"""Add outcomes to a job's record, and say what the record proves."""

import re

from ..oracles.verdict import Measured
from ..outcome import Kind, Outcome
from ..plan.survey import SURVEY_SEED
from ..properties.case import Case
from ..properties.edges import edges
from ..reports.measures import Accuracy, Errors, k_range
from ..reports.results import Job, Launch, Replayed, Status
from ..targets.target import Target

# A row that is out of time still runs so many cases.
FEWEST_CASES = 16
# A kernel must accept one case in so many.
_ONE_IN = 10
_FIRST_TRIES = 300
_MOST_REASONS = 50
AVOIDED = "cases inside a known fault"


def record(job: Job, case: Case, outcome: Outcome) -> None:
    if outcome.kind is Kind.REFUSAL:
        listed = outcome.where in job.refusals or len(job.refusals) < _MOST_REASONS
        _add(job.refusals, outcome.where if listed else "other reasons")
    elif outcome.kind is Kind.SKIP:
        _add(job.skips, outcome.where)
    else:
        for edge in sorted(edges(case)):
            _add(job.edges, edge)
        job.failed += outcome.is_fault
        job.passed += not outcome.is_fault
    if outcome.hazard:
        _add(job.hazards, outcome.hazard)

    exact = False
    if outcome.kind is Kind.PASS and (verdict := outcome.verdict):
        exact = verdict.exact_nonzero > 0
        job.exact_cases += exact
        if outcome.fallback:
            _add(job.fallbacks, outcome.fallback)
        job.bound_used = max(job.bound_used, verdict.bound_used)
        for kind, count in verdict.counts.items():
            _add(job.elements, kind, count)
        if outcome.accuracy:
            _add_accuracy(job, case, *outcome.accuracy)
    for launched in outcome.launches:
        same = (x for x in job.launches if (x.kernel, x.config) == (launched.kernel, launched.config))
        if (launch := next(same, None)) is None:
            launch = Launch(launched.kernel, launched.config, launched.tma, launched.wgmma)
            job.launches.append(launch)
        launch.tma, launch.wgmma = launch.tma or launched.tma, launch.wgmma or launched.wgmma
        launch.exact_cases += exact


def _add_accuracy(job: Job, case: Case, *measured: Measured | None) -> None:
    k = max(k for _, _, k in case.products)
    kernel, torch = (Errors(**vars(each)) if each else Errors() for each in measured)
    cell = Accuracy(_family(case), case.out_format.name, k_range(k), case.seed == SURVEY_SEED, 1, k, kernel, torch)
    if (at := next((at for at, other in enumerate(job.accuracy) if other.key == cell.key), None)) is None:
        job.accuracy.append(cell)
    else:
        job.accuracy[at] += cell


def _family(case: Case) -> str:
    """Tolerances are drawn from normal values, and assume that their terms cancel. Repeated ones do not."""
    repeated = case.aliased or case.sampled or any(layout.broadcast for _, layout in case.layouts)
    return "normal_repeated" if repeated and case.values == "normal" else case.values


def _add(counts: dict[str, int], key: str, count: int = 1) -> None:
    counts[key] = counts.get(key, 0) + count


def refuses_too_much(job: Job) -> bool:
    """Whether to stop trying. Refusals cost little, so they do not count toward the planned cases."""
    return job.refused - job.probing_refusals >= (
        max((_ONE_IN - 1) * job.planned, _FIRST_TRIES) if job.cases else _FIRST_TRIES
    )


def avoids_too_much(job: Job) -> bool:
    return job.untried.get(AVOIDED, 0) >= (_ONE_IN - 1) * (job.planned if job.cases else FEWEST_CASES)


def may_stop(job: Job) -> bool:
    """Whether a search that is out of time has done enough to prove something, or tried long enough to."""
    return job.cases >= FEWEST_CASES * (1 if job.exact_cases or job.faults else 4)


def conclude(job: Job, target: Target, device: str, cut_short: str, owed: str = "") -> tuple[Status, str]:
    """The status and its reason, for a search that has ended; early, if `cut_short` says why.

    `owed` names what a pass needs and was not tried.
    """
    stopped = f"stopped early: {cut_short}" if cut_short else ""
    if job.faults:
        return Status.FAULT, stopped
    if gone := [saved for saved in job.saved if saved.state is Replayed.GONE]:
        keep = f"`gemmcheck save {gone[0].file}` keeps it as a regression test"
        fix = keep if gone[0].note == "it passes" else f"Delete {gone[0].file}"
        return Status.UNVERIFIED, f"a known fault is gone: {gone[0].note} now. {fix}"
    if job.untried.get(AVOIDED, 0) > (_ONE_IN - 1) * job.cases and not job.exact_cases:
        return Status.KNOWN, "known faults leave no case to search"
    if job.refused - job.probing_refusals * bool(job.cases) > (_ONE_IN - 1) * job.cases and (
        job.cases or not cut_short
    ):
        if not job.cases:  # which leaves a pass to the other dtypes, unless this one was asked for
            return Status.UNVERIFIED if "dtypes" in job.domain else Status.REFUSED, "the kernel accepted no case"
        return Status.UNVERIFIED, f"the kernel accepted under one case in {_ONE_IN}; declare its domain"
    if job.cases < min(FEWEST_CASES, job.planned):
        return (
            Status.UNVERIFIED,
            f"too few cases ran{f': {cut_short}' if cut_short else ''}",
        )
    if cut_short and owed:
        return Status.UNVERIFIED, f"{cut_short} before it had tried {owed}"
    if sum(job.skips.values()) > job.cases:
        return Status.UNVERIFIED, "most cases were skipped"
    if not job.exact_cases:
        return Status.UNVERIFIED, "the kernel accepted no case whose result is exact and not zero"
    if job.learned and {edge for edge in job.edges if edge.startswith("k: ")} <= {"k: 0", "k: 1"}:
        return Status.UNVERIFIED, "the kernel accepted no sum of several terms"
    if target.uses_tma and device == "cuda" and not any(x.tma and x.exact_cases for x in job.launches):
        return Status.UNVERIFIED, "no exact case ran a kernel whose PTX uses TMA"
    configs = [set(re.findall(r"\w+=[\w']+", launch.config)) for launch in job.launches if launch.exact_cases]
    if target.launch_shows and not any(config >= set(target.launch_shows) for config in configs):
        return Status.UNVERIFIED, f"no exact case launched {' '.join(target.launch_shows)}"
    return Status.VERIFIED, stopped
