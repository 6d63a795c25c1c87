"""Hold a declaration against what a row has seen before it is advised, and search the domain that it leaves."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ...outcome import Kind
from ...plan.avoiding import Avoidance
from ...plan.explore import Exploration
from ...plan.leads import leads
from ...plan.rounds import Brief, Group, Ran
from ...properties.case import Case
from ...properties.declaring import Claims, combined
from ...properties.edges import edges
from ...properties.space import Space, uses
from ...reports.results import LeftOut
from ...triage.advice import narrowed, only_leaves_out_uses, to_declare
from ...triage.evidence import Evidence
from ...triage.finding import Finding
from ...triage.refusals import leaving_out
from .client import Client
from .faults import Faults
from .verdict import FEWEST_CASES

_MOST_GUESSES = 3
_LEAST_KEPT = 0.25  # of the cases that passed. Limits that keep fewer are not the kernel's own.


class _FailedError(Exception):
    pass


def advise(
    faults: Faults, passes_under: Callable[[Claims, tuple[str, ...]], bool], limits_beside: Callable[[Claims], Claims]
) -> list[Claims]:
    """`passes_under` searches under a declaration, and outside the conditions of the faults that it leaves.

    Advice that would make a fault of a refusal comes with the limits that leave the refusals out.
    """
    entries = [faults.listed[known.place] for known in faults.register.faults]
    advice = [to_declare(each.finding, faults.accepted, faults.evidence) for each in entries]
    left = tuple(x.finding.formula for x, own in zip(entries, advice, strict=True) if x.finding.formula and not own)
    promises = [bool(own) and narrowed(faults.accepted, own).promises for own in advice]
    claims = combined(*advice)
    limits: Claims | None = {}
    if not only_leaves_out_uses(claims):
        guess = partial(limits_beside, claims) if any(promises) else dict
        limits = limits_that_pass(guess, lambda limits: passes_under(combined(claims, limits), left))
    for each, own, promise in zip(entries, advice, promises, strict=True):
        if limits is not None:
            each.finding = replace(each.finding, advice=combined(own, limits) if promise else own)
        elif only_leaves_out_uses(own):
            each.finding = replace(each.finding, advice=own)
    return [each.finding.advice for each in entries]


def limits_that_pass(guess: Callable[[], Claims], passes: Callable[[Claims], bool]) -> Claims | None:
    """A refusal in one search corrects the next guess. None if no search passes."""
    tried: list[Claims] = []
    while len(tried) < _MOST_GUESSES and (limits := guess()) not in tried:
        if passes(limits):
            return limits
        tried.append(limits)
    return None


def limits_for_refusals(faults: Faults, advice: Claims) -> Claims:
    """That leave out the ordinary cases which were refused, beside the advice. No case is run for them.

    The whole row's refusals say most. Failing that, those that the advice leaves in are enough.
    """
    evidence, accepted = faults.evidence, faults.accepted
    refused = [x for x in evidence.refused if not uses(x)]
    findings = [faults.listed[known.place].finding for known in faults.register.faults]
    findings = [x for x in findings if "precision" not in x.advice]  # which mends a fault where it is
    for basis in [{}] * ("spec" not in advice) + [advice] * bool(advice) if refused else ():
        with suppress(ValueError):  # they do not go together
            space, advised = narrowed(accepted, basis), narrowed(accepted, advice)
            taken = [x for x in (*evidence.all_passed, *evidence.failures()) if x in space]
            if not (limits := leaving_out([x for x in refused if x in space], taken, space)):
                continue
            inside, passed = narrowed(advised, limits), [x for x in evidence.all_passed if x in advised]
            hides = any(_shows_in(advised, x, evidence) and not _shows_in(inside, x, evidence) for x in findings)
            least = max(FEWEST_CASES * (not advice), _LEAST_KEPT * len(passed))  # advice gets a search of its own
            if not hides and sum(x in inside for x in passed) >= least:
                return limits
    return {}


def _shows_in(space: Space, finding: Finding, evidence: Evidence) -> bool:
    own = (x for x in evidence.failures(finding.causes) if x in space)
    return any(not finding.either or any(condition.holds(x) for condition in finding.either) for x in own)


def left_out(whole: Space, inside: Space, evidence: Evidence) -> LeftOut:
    """How the cases of a row stand to a narrower domain."""
    passed, refused = ([x in inside for x in each if x in whole] for each in (evidence.all_passed, evidence.refused))
    return LeftOut(passed.count(False), len(passed), refused.count(False), len(refused))


def search_passes(brief: Brief, precision: tuple[str, ...], client: Client, evidence: Evidence) -> bool:
    """What the row has seen inside the domain counts. If that is less than a quick search would, one is made.

    Where the domain promises to take a case, to refuse it is to fail. The search goes on, for the next guess.
    """
    space, known, passed, refused = brief.space, Avoidance(brief.space, brief.known), 0, False

    def inside(cases: Iterable[Case]) -> list[Case]:
        return [x for x in cases if x.precision == precision and x in space and not known.covers(x)]

    def breaks_a_promise(refused: Case) -> bool:
        return space.promises and not uses(refused)

    def run(groups: list[Group]) -> list[list[Ran]]:
        nonlocal passed, refused
        cases = [[case.declaring(precision) for case in group.cases] for group in groups]
        ran = [list(map(Ran, *pair)) for pair in zip(cases, client.run_groups(cases, noted=False), strict=True)]
        for case, outcome in (x for each in ran for x in each):
            if outcome.kind is Kind.REFUSAL and breaks_a_promise(case):
                refused = True
                evidence.add(case, outcome)
            if outcome.is_fault:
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
            return passed >= FEWEST_CASES and not refused
        drawn = client.compute(partial(leads, quick, effort.extent, max(effort.cases // 4, FEWEST_CASES), 0)).cases
        run([Group((client.untuned(case),)) for case in _with_new_edges(drawn, seen)])
    except (_FailedError, ValueError):  # the latter if the domain holds no case
        return False
    return not refused


def _with_new_edges(cases: list[Case], seen: list[Case]) -> list[Case]:
    reached, found = set[str]().union(*map(edges, seen)), []
    for case in cases:
        if not edges(case) <= reached:
            reached |= edges(case)
            found.append(case)
    return found
