"""Sums and maxima over whole tensors, for one wait."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .fetching import fetch
from .fusing import Arguments, Summary, fuser_on


def start_summarising(summary: Summary, calls: Sequence[Arguments]) -> Callable[[], list[float]]:
    """The sums and then the maxima over some calls, none of them empty. The result is as `fetch`'s."""
    fuser = fuser_on(calls[0][0].device)
    rows, sums = fuser.reduce(summary, calls) if fuser else _reduce(summary, calls)
    fetched = fetch([rows])

    def figures() -> list[float]:
        (table,) = fetched()
        return table[:, :sums].sum(0).tolist() + table[:, sums:].amax(0).tolist()

    return figures


def _reduce(summary: Summary, calls: Sequence[Arguments]) -> tuple[Tensor, int]:
    rows = []
    for arguments in calls:
        summed, peaked = summary(*arguments)
        totals = (x.count_nonzero().double() if x.dtype == torch.bool else x.sum() for x in summed)
        rows.append(torch.stack([*totals, *(x.max() for x in peaked)]))
    return torch.stack(rows), len(summed)
