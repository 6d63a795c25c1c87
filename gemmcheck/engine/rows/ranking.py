"""The order in which the groups of a round start."""

from collections.abc import Sequence

from ...plan.rounds import Group

_KEPT_FOR_THE_REST = 3  # executors, so that everyday cases still come soon


def ranks(groups: Sequence[Group], executors: int) -> list[tuple[int, ...]]:
    """That of the plan, except that those which may compile for minutes begin at once, and so overlap the rest."""
    slow = sorted((at for at, x in enumerate(groups) if x.unrolled), key=lambda at: -groups[at].unrolled)
    early = slow[: max(executors - _KEPT_FOR_THE_REST, 0)]
    return [(1, 0 if at in early else at + 1) for at in range(len(groups))]
