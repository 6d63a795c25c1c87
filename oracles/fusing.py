"""Mark the functions that a card may run as one kernel each. By itself a mark changes nothing.

Such a function works element by element, on tensors that broadcast together and have at most three dimensions. Its
first argument is a tensor. It may not branch on a tensor, an int or a float, even one within a tuple; it may on
any other argument.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from .fetching import fetch

F = TypeVar("F", bound=Callable[..., Any])
Arguments = tuple[Any, ...]
# Gives some tensors to add up, and some, never negative, to take the largest element of.
Summary = Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]]


class Fuser(Protocol):
    device: torch.device

    def map(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        """As the function would return: a tensor, or a tuple of them."""

    def reduce(self, summary: Summary, calls: Sequence[Arguments]) -> tuple[Tensor, int]:
        """Rows of partial sums and then maxima, and how many of the columns are sums."""


_fuser: ContextVar[Fuser | None] = ContextVar("fuser", default=None)


@contextmanager
def fused_by(fuser: Fuser | None) -> Iterator[None]:
    token = _fuser.set(fuser)
    try:
        yield
    finally:
        _fuser.reset(token)


def fuser_on(device: torch.device) -> Fuser | None:
    fuser = _fuser.get()
    return fuser if fuser and fuser.device == device else None


def elementwise(function: F) -> F:
    @wraps(function)
    def run(*arguments: Any) -> Any:
        fuser = _fuser.get() and fuser_on(arguments[0].device)
        return fuser.map(function, arguments) if fuser else function(*arguments)

    return run  # type: ignore[return-value]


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
