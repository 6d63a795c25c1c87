"""A short way to a pass: an output that equals the rounded fp64 result, NaN for NaN, is right under any bound."""

from collections.abc import Callable, Sequence
from itertools import accumulate, chain, pairwise

import torch
from torch import Tensor
from torch._utils import _flatten_dense_tensors

from .fetching import fetch
from .verdict import Verdict

Pairs = Sequence[tuple[Tensor, Tensor]]  # each specified part of a call's outputs, and the fp64 result there


def start_matching(calls: Sequence[Pairs]) -> Callable[[], list[Verdict | None]]:
    """A verdict for each call that matches; only `judge` can fail the rest. The result is as `fetch`'s.

    Each call must have an element, and one dtype.
    """
    places: dict[torch.dtype, list[int]] = {}
    for at, pairs in enumerate(calls):
        places.setdefault(pairs[0][0].dtype, []).append(at)
    sizes = [sum([got.numel() for got, _ in pairs]) for pairs in calls]
    fetched = fetch([_totals([calls[at] for at in own], [sizes[at] for at in own]) for own in places.values()])

    def verdicts() -> list[Verdict | None]:
        found: list[Verdict | None] = [None] * len(calls)
        for own, totals in zip(places.values(), fetched(), strict=True):
            counts = [int(total - before) for before, total in pairwise([0, *totals.tolist()])]
            for at, differing, nonzero in zip(own, counts[: len(own)], counts[len(own) :], strict=True):
                found[at] = None if differing else Verdict(exact=sizes[at], exact_nonzero=nonzero)
        return found

    return verdicts


@torch.no_grad()
def _totals(calls: Sequence[Pairs], sizes: list[int]) -> Tensor:
    """One running count, at the end of each call: of elements that differ, and then of finite ones that are not 0."""
    got, true = map(_flatten_dense_tensors, zip(*chain(*calls), strict=True))
    true = true.to(got.dtype) if got.dtype == torch.int32 else true.float().to(got.dtype)
    differs = (got != true) & ~(got.isnan() & true.isnan())
    # A card spreads a running sum over all its processors only if it has a single row.
    totals = torch.cat([differs, (true != 0) & true.isfinite()]).cumsum(0, dtype=torch.int32)
    ends = torch.tensor([end - 1 for end in accumulate(2 * sizes)]).to(got.device, non_blocking=True)
    return totals[ends].double()
