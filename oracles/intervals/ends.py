"""Intervals as plain tensors, and how to work on large ones."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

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
        return self.map(Tensor.double)

    def magnitude(self) -> Tensor:
        return self.lo.abs() if self.lo is self.hi else self.hi.maximum(-self.lo)

    def size(self) -> Tensor:
        return self.magnitude() if self.terms is None else self.magnitude().maximum(self.terms)

    def negated(self) -> "Ends":
        lo = -self.hi
        return Ends(lo, lo if self.hi is self.lo else -self.lo, self.terms)

    def unknown_at(self, mask: Tensor) -> "Ends":
        return Ends(self.lo.where(~mask, math.nan), self.hi.where(~mask, math.nan), self.terms)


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

    def chosen(x: Tensor, y: Tensor, outer: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        return x.where(maybe, y) if surely is maybe else x.where(surely, outer(x, y).where(maybe, y))

    terms = None if a.terms is None and b.terms is None else chosen(a.size(), b.size(), torch.maximum)
    return Ends(chosen(a.lo, b.lo, torch.minimum), chosen(a.hi, b.hi, torch.maximum), terms)
