"""Try a declaration before it is advised: search the domain that it leaves."""

from dataclasses import replace

from ..outcome import Kind
from ..plan.explore import Exploration
from ..plan.rounds import Brief, Group, Ran
from ..properties.space import uses
from .client import Client
from .verdict import FEWEST_CASES


class _FailedError(Exception):
    pass


def search_passes(brief: Brief, precision: tuple[str, ...], client: Client) -> bool:
    """Under the quick profile. Where the domain promises to take a case, to refuse it is to fail."""
    passed = 0

    def run(groups: list[Group]) -> list[list[Ran]]:
        nonlocal passed
        cases = [[case.declaring(precision) for case in group.cases] for group in groups]
        ran = [list(map(Ran, *pair)) for pair in zip(cases, client.run_groups(cases, noted=False), strict=True)]
        for case, outcome in (x for each in ran for x in each):
            if outcome.is_fault or (outcome.kind is Kind.REFUSAL and brief.space.promises and not uses(case)):
                raise _FailedError
            passed += outcome.is_pass
        return ran

    # As where kernels are compared, no case is left to a batch.
    quick = replace(
        brief, settings=replace(brief.settings, profile="quick"), seed=f"{brief.seed} advice", compares=True
    )
    try:
        client.follow(Exploration(quick, may_learn=False).rounds(), run)
    except (_FailedError, ValueError):  # the latter if the domain holds no case
        return False
    return passed >= FEWEST_CASES
