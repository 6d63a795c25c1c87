"""Try a declaration before it is advised: search the domain that it leaves."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from ..outcome import Kind
from ..plan.avoiding import Avoidance
from ..plan.explore import Exploration
from ..plan.leads import leads
from ..plan.rounds import Brief, Group, Ran
from ..properties.case import Case
from ..properties.declaring import Claims, combined
from ..properties.edges import edges
from ..properties.space import uses
from ..triage.advice import only_leaves_out_uses, to_declare
from ..triage.evidence import Evidence
from .client import Client
from .faults import Faults
from .verdict import FEWEST_CASES


class _FailedError(Exception):
    pass


def advise(faults: Faults, passes_under: Callable[[Claims, tuple[str, ...]], bool]) -> list[Claims]:
    """`passes_under` searches under a declaration, and outside the conditions of the faults that it leaves."""
    entries = [faults.listed[known.place] for known in faults.register.faults]
    advice = [to_declare(each.finding, faults.accepted, faults.evidence) for each in entries]
    left = tuple(x.finding.formula for x, own in zip(entries, advice, strict=True) if x.finding.formula and not own)
    passes = only_leaves_out_uses(claims := combined(*advice)) or passes_under(claims, left)
    for each, own in zip(entries, advice, strict=True):
        each.finding = replace(each.finding, advice=own if passes or only_leaves_out_uses(own) else {})
    return [each.finding.advice for each in entries]


def search_passes(brief: Brief, precision: tuple[str, ...], client: Client, evidence: Evidence) -> bool:
    """What the row has seen inside the domain counts. If that is less than a quick search would, one is made.

    Where the domain promises to take a case, to refuse it is to fail.
    """
    space, known, passed = brief.space, Avoidance(brief.space, brief.known), 0

    def inside(cases: Iterable[Case]) -> list[Case]:
        return [x for x in cases if x.precision == precision and x in space and not known.covers(x)]

    def breaks_a_promise(refused: Case) -> bool:
        return space.promises and not uses(refused)

    def run(groups: list[Group]) -> list[list[Ran]]:
        nonlocal passed
        cases = [[case.declaring(precision) for case in group.cases] for group in groups]
        ran = [list(map(Ran, *pair)) for pair in zip(cases, client.run_groups(cases, noted=False), strict=True)]
        for case, outcome in (x for each in ran for x in each):
            if outcome.is_fault or (outcome.kind is Kind.REFUSAL and breaks_a_promise(case)):
                raise _FailedError
            passed += outcome.is_pass
        return ran

    if inside(evidence.failures()) or any(map(breaks_a_promise, inside(evidence.refused))):
        return False
    # As where kernels are compared, no case is left to a batch.
    settings = replace(brief.settings, profile="quick")
    quick, effort = replace(brief, settings=settings, seed=f"{brief.seed} advice", compares=True), settings.effort
    try:
        evidence.unpack(client.compute_each)
        if len(seen := inside(evidence.passed)) < effort.cases + effort.batched:
            client.follow(Exploration(quick, may_learn=False).rounds(), run)
            return passed >= FEWEST_CASES
        drawn = client.compute(partial(leads, quick, effort.extent, max(effort.cases // 4, FEWEST_CASES), 0)).cases
        run([Group((client.untuned(case),)) for case in _with_new_edges(drawn, seen)])
    except (_FailedError, ValueError):  # the latter if the domain holds no case
        return False
    return True


def _with_new_edges(cases: list[Case], seen: list[Case]) -> list[Case]:
    reached, found = set[str]().union(*map(edges, seen)), []
    for case in cases:
        if not edges(case) <= reached:
            reached |= edges(case)
            found.append(case)
    return found
