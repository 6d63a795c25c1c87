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

F = TypeVar("F", bound=Callable[..., Any])
Arguments = tuple[Any, ...]
# Under the same rules, gives some tensors to add up, and some, never negative, to take the largest element of.
Summary = Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]]


class Fuser(Protocol):
    device: torch.device

    def map(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        """As the function would return: a tensor, or a tuple of them."""

    def map_with_strides(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        """With the strides that torch would give, for any number of dimensions. None if it has to be left to torch."""

    def reduce(self, summary: Summary, calls: Sequence[Arguments]) -> tuple[Tensor, int]:
        """Rows of partial sums and then maxima, and how many of the columns are sums."""

    def to_host(self, tensor: Tensor) -> Tensor:
        """A copy that a kernel writes, and so is whole once the device has been waited for."""


_fuser: ContextVar[Fuser | None] = ContextVar("fuser", default=None)


@contextmanager
def fused_by(fuser: Fuser | None) -> Iterator[None]:
    token = _fuser.set(fuser)
    try:
        yield
    finally:
        _fuser.reset(token)


def current_fuser() -> Fuser | None:
    return _fuser.get()


def fuser_on(device: torch.device) -> Fuser | None:
    fuser = _fuser.get()
    return fuser if fuser and fuser.device == device else None


def elementwise(function: F) -> F:
    @wraps(function)
    def run(*arguments: Any) -> Any:
        fuser = _fuser.get() and fuser_on(arguments[0].device)  # a fuser's own stand-ins have no device
        return fuser.map(function, arguments) if fuser else function(*arguments)

    return run  # type: ignore[return-value]
