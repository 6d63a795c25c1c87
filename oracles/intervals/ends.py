"""Intervals as plain tensors, and how to work on large ones."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..fusing import current_fuser

F = TypeVar("F", bound=Callable[..., Any])
PIECE = 2**24  # elements that are worked on at once


class Ends(NamedTuple):
    """NaN means unknown. Points may stay in a narrow dtype, with `lo is hi`, until `wide` is called."""

    lo: Tensor
    hi: Tensor
    terms: Tensor | None = None  # the sum of the terms' magnitudes, where that is more than the magnitude

    @classmethod
    def point(cls, x: Tensor) -> "Ends":
        return cls(x, x)

    def map(self, move: Callable[[Tensor], Tensor]) -> "Ends":
        lo = move(self.lo)
        return Ends(lo, lo if self.hi is self.lo else move(self.hi), None if self.terms is None else move(self.terms))

    def wide(self) -> "Ends":
        """Beneath autograd, even a cast that changes nothing takes as long as a launch."""
        return self.map(lambda part: part if part.dtype == torch.float64 else part.double())

    def on(self, device: torch.device) -> "Ends":
        return self if self.lo.device == device else self.map(lambda part: part.to(device))

    def magnitude(self) -> Tensor:
        return self.lo.abs() if self.lo is self.hi else self.hi.maximum(-self.lo)

    def size(self) -> Tensor:
        return self.magnitude() if self.terms is None else self.magnitude().maximum(self.terms)

    def negated(self) -> "Ends":
        lo = -self.hi
        return Ends(lo, lo if self.hi is self.lo else -self.lo, self.terms)

    def unknown_at(self, mask: Tensor) -> "Ends":
        known = ~mask
        return Ends(self.lo.where(known, math.nan), self.hi.where(known, math.nan), self.terms)


def fused(function: F) -> F:
    """As `fusing.elementwise`, but it takes ends too, and keeps torch's strides, on which a reference's views rely.

    So that one kernel serves all ends, points arrive as intervals, and `terms` may be read only through `size`.
    """

    @wraps(function)
    def run(*arguments: Any) -> Any:
        if fuser := current_fuser():
            alike = (Ends(x.lo, x.hi, x.hi) if type(x) is Ends and x.terms is None else x for x in arguments)
            if (found := fuser.map_with_strides(function, tuple(alike))) is not None:
                return found
        return function(*arguments)

    return run  # type: ignore[return-value]


def in_pieces(work: Callable[..., Sequence[Any]], operands: Sequence[Ends], whole: Collection[int] = ()) -> list[Any]:
    """`work` on operands that broadcast, in fp64. It returns tensors or None, and may reduce the `whole` axes to 1."""
    shapes = [x.lo.shape for x in operands]
    rank = max(map(len, shapes))
    shape = [max(s[axis] if len(s) >= -axis else 1 for s in shapes) for axis in range(-rank, 0)]
    free = [axis for axis in range(rank) if axis not in whole]
    if (count := math.prod(shape)) <= PIECE or not free:
        return list(work(*(x.wide() for x in operands)))
    axis = max(free, key=lambda axis: min(shape[axis], -(-count // PIECE))) - rank
    length = shape[axis]
    step = max(PIECE * length // count, 1)
    results: list[Any] = []
    for start in range(0, length, step):

        def cut(x: Tensor, start: int = start) -> Tensor:
            spans = x.ndim >= -axis and x.shape[axis] == length
            return x.narrow(axis, start, min(step, length - start)) if spans else x

        parts = work(*(x.map(cut).wide() for x in operands))
        results = results or [None if x is None else _lengthened(x, axis, length) for x in parts]
        for result, part in zip(results, parts, strict=True):
            if result is not None:
                cut(result).copy_(part)
    return results


def _lengthened(x: Tensor, axis: int, length: int) -> Tensor:
    shape = list(x.shape)
    shape[axis] = length
    return x.new_empty(shape)


def sliced(work: Callable[..., Ends], *operands: Ends, whole: Collection[int] = ()) -> Ends:
    def run(*parts: Ends) -> Ends:
        lo, hi, terms = work(*parts)
        return Ends(lo, hi, terms if terms is None or terms.shape == lo.shape else terms.expand_as(lo))

    return Ends(*in_pieces(run, operands, whole))


def either(surely: Tensor, maybe: Tensor, a: Ends, b: Ends) -> Ends:
    """`a` where a condition surely holds, `b` where it cannot, and the hull of both between."""
    has_terms = a.terms is not None or b.terms is not None
    if surely is maybe and not has_terms:
        return Ends(a.lo.where(maybe, b.lo), a.hi.where(maybe, b.hi))
    return Ends(*_either(surely, maybe, a, b, has_terms))


@fused
def _either(surely: Tensor, maybe: Tensor, a: Ends, b: Ends, has_terms: bool) -> tuple[Tensor, ...]:
    def chosen(x: Tensor, y: Tensor, *, low: bool = False) -> Tensor:
        if surely is maybe:
            return x.where(maybe, y)
        return x.where(surely, (x.minimum(y) if low else x.maximum(y)).where(maybe, y))

    found = chosen(a.lo, b.lo, low=True), chosen(a.hi, b.hi)
    return (*found, chosen(a.size(), b.size())) if has_terms else found
