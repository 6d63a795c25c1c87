"""Add outcomes to a row's record."""

from dataclasses import dataclass, field
from weakref import finalize

from .oracles.verdict import Measured
from .outcome import Kind, Launched, Outcome
from .plan.fills.combinations import Combinations
from .plan.fills.factors import Level, levels
from .plan.rounds import Ran
from .plan.targeted.survey import SURVEY_SEED
from .properties.case import Case
from .properties.edges import edges
from .reports.measures import Accuracy, Errors, k_range
from .reports.results import Job, Launch

_MOST_REASONS = 50


@dataclass
class Reached:
    """What some cases add to a row's coverage."""

    levels: set[tuple[Level, ...]] = field(default_factory=set)
    largest: dict[str, int] = field(default_factory=dict)
    branches: set[str] = field(default_factory=set)
    passed_by: set[str] = field(default_factory=set)


@dataclass
class Counts(Job):
    """Of a batch. Only the row can tell which of its combinations are new."""

    reached: Reached = field(default_factory=Reached)


@dataclass
class Batch:
    """What came of the cases of a fill. Only those that failed are told one by one."""

    counts: Counts = field(default_factory=lambda: Counts("", "", ""))
    failures: list[Ran] = field(default_factory=list)
    passed: list[int] = field(default_factory=list)  # the places in the fill of those that did, and tell something
    undecided: list[int] = field(default_factory=list)  # of those that passed, and do not
    refused: list[int] = field(default_factory=list)
    firsts: list[Ran] = field(default_factory=list)  # those that passed and first reached a branch, kernel or config
    stopped: bool = False  # for its failures, before its end


# For each job that is being added to, by its id: what its coverage is counted from, which is too long for the results.
_SO_FAR: dict[int, tuple[Combinations, set[str]]] = {}


def merge(job: Job, part: Counts) -> None:
    """Add the counts of a batch."""
    _cover(job, part.reached)
    job.passed, job.exact_cases = job.passed + part.passed, job.exact_cases + part.exact_cases
    job.compilations, job.bound_used = job.compilations + part.compilations, max(job.bound_used, part.bound_used)
    for name in ("refusals", "hazards", "skips", "fallbacks", "elements", "edges"):
        for key, count in getattr(part, name).items():
            add(getattr(job, name), key, count)
    job.refusal_examples = part.refusal_examples | job.refusal_examples
    for launch in part.launches:
        _add_launch(job, launch, launch.exact_cases)


def record(job: Job, case: Case, outcome: Outcome) -> None:
    job.compilations += outcome.compilations
    if isinstance(job, Counts):
        _reach(job.reached, case, outcome)
    else:
        _cover(job, _reach(Reached(), case, outcome))
    if outcome.kind is Kind.REFUSAL:
        listed = outcome.where in job.refusals or len(job.refusals) < _MOST_REASONS
        add(job.refusals, outcome.where if listed else "other reasons")
        if listed and outcome.worded not in ("", outcome.where):
            job.refusal_examples.setdefault(outcome.where, outcome.worded)
    elif outcome.kind is Kind.SKIP:
        add(job.skips, outcome.where)
    else:
        for edge in sorted(edges(case)):
            add(job.edges, edge)
        job.failed += outcome.is_fault
        job.passed += not outcome.is_fault
    if outcome.hazard:
        add(job.hazards, outcome.hazard)

    exact = False
    if outcome.kind is Kind.PASS and (verdict := outcome.verdict):
        exact = verdict.exact_nonzero > 0
        job.exact_cases += exact
        if outcome.fallback:
            add(job.fallbacks, outcome.fallback)
        job.bound_used = max(job.bound_used, verdict.bound_used)
        for kind, count in verdict.counts.items():
            add(job.elements, kind, count)
        if outcome.accuracy:
            _add_accuracy(job, case, *outcome.accuracy)
    for launched in outcome.launches:
        _add_launch(job, launched, exact)


def _reach(reached: Reached, case: Case, outcome: Outcome) -> Reached:
    reached.branches |= outcome.branches
    reached.passed_by |= outcome.passed_by
    if outcome.kind not in (Kind.REFUSAL, Kind.SKIP) and not case.empty:
        reached.levels.add(levels(case))
        sizes = {dim: max(case.extents(dim)) for dim in case.spec.dims}
        sizes |= {} if case.spec.inputs else {"m*n*k": max(m * n * k for m, n, k in case.products)}
        _keep_the_largest(reached.largest, sizes)
    return reached


def _cover(job: Job, reached: Reached) -> None:
    if id(job) not in _SO_FAR:
        _SO_FAR[id(job)] = Combinations(), set()
        finalize(job, _SO_FAR.pop, id(job))
    (combinations, branches), own = _SO_FAR[id(job)], job.coverage
    for each in reached.levels:
        combinations.add(each)
    own.pairs, own.possible_pairs = combinations.pairs, combinations.possible_pairs
    own.triples, own.possible_triples = combinations.triples, combinations.possible_triples
    _keep_the_largest(own.largest, reached.largest)
    branches |= reached.branches
    own.branches, own.unreached = len(branches), sorted({*own.unreached, *reached.passed_by} - branches, key=_in_order)


def _keep_the_largest(largest: dict[str, int], sizes: dict[str, int]) -> None:
    largest.update({name: size for name, size in sizes.items() if size > largest.get(name, 0)})


def _in_order(place: str) -> tuple[str, int]:
    file, _, line = place.rpartition(":")
    return file, int(line)


def _add_launch(job: Job, launched: Launch | Launched, exact_cases: int) -> None:
    same = (x for x in job.launches if (x.kernel, x.config) == (launched.kernel, launched.config))
    if (launch := next(same, None)) is None:
        launch = Launch(launched.kernel, launched.config, launched.tma, launched.wgmma)
        job.launches.append(launch)
    launch.tma, launch.wgmma = launch.tma or launched.tma, launch.wgmma or launched.wgmma
    launch.exact_cases += exact_cases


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


def add(counts: dict[str, int], key: str, count: int = 1) -> None:
    counts[key] = counts.get(key, 0) + count
