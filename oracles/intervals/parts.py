"""What a kernel may lose if it sends each part of a split K through an epilogue, and adds the parts in 16 bits."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..precision import Liberties, most_slices
from ..widening import holds_every_sum, split_error
from .arithmetic import plus, times
from .ends import Ends, in_pieces, sliced
from .rounding import grain


class Parts(NamedTuple):
    """Of each element of a product, or of what scales and addends have made of one. All are in fp64."""

    lo: Tensor  # had K not been split
    hi: Tensor
    size: Tensor  # the sum of the terms' magnitudes
    quantum: Tensor  # divides every term, if `lo` and `hi` are equal
    roundings: Tensor  # that one term may go through; zero for an element that is of no product

    @classmethod
    def of_whole(cls, x: Ends) -> "Parts":
        x = x.wide()
        return cls(x.lo, x.hi, x.magnitude(), grain(x), torch.zeros_like(x.lo))

    @classmethod
    def of_product(cls, a: Ends, b: Ends, unsplit: Ends) -> "Parts":
        a, b = a.wide(), b.wide()
        x, y = a.magnitude(), b.magnitude()
        terms = (x != 0).double() @ (y != 0).double()
        quantum = _finest(a, -1) * _finest(b, -2)
        return cls(unsplit.lo, unsplit.hi, x @ y, quantum, terms.clamp(max=most_slices(x.shape[-1])))

    def map(self, move: Callable[[Tensor], Tensor]) -> "Parts":
        return Parts(*map(move, self))

    def negated(self) -> "Parts":
        return self._replace(lo=-self.hi, hi=-self.lo)

    def packed(self) -> tuple[Ends, Ends]:
        """As `in_pieces` takes its operands."""
        return Ends(self.lo, self.hi, self.size), Ends(self.quantum, self.roundings)


def _finest(x: Ends, axis: int) -> Tensor:
    grains = grain(x)
    return grains.where(grains > 0, math.inf).amin(axis, keepdim=True)


def _unpacked(value: Ends, counts: Ends) -> Parts:
    assert value.terms is not None
    return Parts(value.lo, value.hi, value.terms, counts.lo, counts.hi)


def scaled(x: Parts, scale: Ends) -> Parts:
    def work(value: Ends, counts: Ends, scale: Ends) -> tuple[Tensor, ...]:
        x, (lo, hi, _) = _unpacked(value, counts), times(value, scale)
        quantum = (x.quantum * grain(scale)).nan_to_num(math.inf, math.inf)  # one of the two is zero
        roundings = x.roundings + x.roundings.sign()
        return tuple(torch.broadcast_tensors(lo, hi, x.size * scale.magnitude(), quantum, roundings))

    return Parts(*in_pieces(work, [*x.packed(), scale]))


def added(x: Parts, y: Parts, mask: float, *, same_parts: bool = False) -> Parts:
    """An element as low as `mask` is masked out, which a kernel does to the whole sum."""

    def work(*packed: Ends) -> tuple[Tensor, ...]:
        x, y, (lo, hi, _) = _unpacked(*packed[:2]), _unpacked(*packed[2:]), plus(packed[0], packed[2])
        roundings = x.roundings.maximum(y.roundings) if same_parts else x.roundings + y.roundings
        roundings = (roundings + roundings.sign()).masked_fill(x.lo.minimum(y.lo) <= mask, 0)
        return tuple(torch.broadcast_tensors(lo, hi, x.size + y.size, x.quantum.minimum(y.quantum), roundings))

    return Parts(*in_pieces(work, [*x.packed(), *y.packed()]))


def or_in_parts(found: Ends, parts: Parts, allowed: Liberties) -> Ends:
    """The hull of a step's ends, and of the sum of parts that have each been through that step."""

    def work(found: Ends, value: Ends, counts: Ends) -> Ends:
        x = _unpacked(value, counts)
        peak = (x.size + value.magnitude()) / 2  # no subset of the terms sums to more
        exact = (x.lo == x.hi) & holds_every_sum(peak, x.quantum, allowed)
        error, overflows = split_error(x.size + (x.hi - x.lo) / 2, peak, x.roundings, allowed)
        hull = Ends(found.lo.minimum(x.lo - error), found.hi.maximum(x.hi + error)).unknown_at(overflows)
        unchanged = exact | (x.roundings <= 1) | (x.size == 0)
        return Ends(found.lo.where(unchanged, hull.lo), found.hi.where(unchanged, hull.hi), found.terms)

    return sliced(work, found, *parts.packed())
