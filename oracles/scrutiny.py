"""Judge an output on values that nobody chose: by the default bound, and its furthest elements by their own terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .assembly import assemble
from .expectation import Expectation
from .floats import finite_part
from .formats import format_of
from .judge import count, distance, judge
from .precision import Liberties
from .product import Product
from .termwise import allowance, surely_allowed
from .verdict import Verdict

# Terms that are looked at together, and the most such lots in one output. A lot holds at least one element.
_LOT, _MOST_LOTS = 2**18, 16
_LEAST_SAMPLE = 8
# The declarations that `allowance` counts. Any other adds what it adds to the default bound.
_TERMWISE = ("fast_fp8", "tf32")

_Places = tuple[Tensor, ...]


@dataclass(frozen=True)
class Operands:
    """`a [..., M, K]` and `b [..., K, N]`, whose batches broadcast; or with `offs`, `[M, K]` and `[G, K, N]`."""

    a: Tensor
    b: Tensor
    offs: Tensor | None
    parts: Sequence[tuple[Any, Product]]  # the regions of the output, and their products

    def lines(self, at: _Places, shape: torch.Size) -> tuple[Tensor, Tensor]:
        """The row of `a` and the column of `b` of some elements of an output."""
        *batch, rows, columns = at
        if self.offs is None:
            a, b = (x.expand(*shape[:-2], -1, -1) for x in (self.a, self.b.mT))
            return _taken(a, *batch, rows), _taken(b, *batch, columns)
        groups = (rows[:, None] >= self.offs).sum(1)
        return _taken(self.a, rows), _taken(self.b.mT, groups, columns)


class Scrutiny:
    """Of one output under some declarations. `few_slices` allows cuBLAS's split of K in 16 bits."""

    def __init__(self, out: Tensor, operands: Operands, precision: tuple[str, ...], few_slices: bool) -> None:
        self._out, self._operands, self._few_slices = out.detach(), operands, few_slices
        self._allowed = Liberties.of(precision, format_of(out.dtype))
        self._k = operands.a.shape[-1]
        self._at_once = max(_LOT // max(self._k, 1), 1)
        self._wide = wide = self._expect(precision)
        self._bounded = wide.specified & ~wide.unjudged & (wide.slack > 0)
        counted = tuple(name for name in precision if name in _TERMWISE)
        self._declared = None if counted == precision else (wide.slack - self._expect(counted).slack).clamp(min=0)

    def verdict(self) -> tuple[Verdict, int]:
        """And how many elements were far enough out to be looked at, but were not. It stops at a lot with a fault."""
        suspects, left = self.suspects()
        expected = self._wide
        for lot in suspects.split(self._at_once) if left else ():
            got, narrowed = self.narrowed(lot)
            left -= len(lot)
            if count([(got, narrowed)])[0]:
                at = self._places(lot)
                expected = expected._replace(
                    reference=expected.reference.index_put(at, narrowed.reference),
                    slack=expected.slack.index_put(at, narrowed.slack),
                )
                break
        return judge(self._out, expected), left

    def suspects(self) -> tuple[Tensor, int]:
        """The flat indices of the furthest elements that are worth a look, and how many are."""
        if not self._bounded.any():
            return self._out.new_zeros(0, dtype=torch.int64), 0
        reference, got = self._wide.reference, self._out.double()
        norms = torch.zeros_like(reference)
        for region, product in self._operands.parts:
            a, b = (finite_part(x.double()).square() for x in (product.a, product.b))
            norms[region] = (a @ b).sqrt()
        least = surely_allowed(self._k, norms.maximum(reference.abs()))
        excess = distance(reference, got, self._allowed.out) - (0 if self._declared is None else self._declared)
        ratios = (excess / least).where(self._bounded & got.isfinite() & (excess > least), 0).flatten()
        found = int(ratios.count_nonzero())
        return ratios.topk(min(found, self._at_once * _MOST_LOTS)).indices, found

    def weak_share(self) -> float:
        """Of the elements that the default bound finds weak, about how many stay so when judged by their terms."""
        candidates = self._bounded.flatten().nonzero().squeeze(1)
        shuffled = torch.randperm(len(candidates), generator=torch.Generator().manual_seed(0), device="cpu")
        sample = candidates[shuffled[: max(self._at_once, _LEAST_SAMPLE)].to(candidates.device)]
        if not len(sample):
            return 0
        got, wide = self._at(self._places(sample))
        before, after = count([(got, wide)]), count([self.narrowed(lot) for lot in sample.split(self._at_once)])
        return min(after[1].weak / before[1].weak, 1) if before[1].weak else 0

    def narrowed(self, indices: Tensor) -> tuple[Tensor, Expectation]:
        """Some bounded elements, and what their terms allow. Its reference is the middle of that, not the true sum."""
        at = self._places(indices)
        got, wide = self._at(at)
        more = 0 if self._declared is None else self._declared[at]
        sides = allowance(*self._operands.lines(at, self._out.shape), self._allowed, self._few_slices)
        below, above = ((side + more).minimum(wide.slack) for side in sides)
        if self._allowed.flush:  # an interval that reaches a subnormal must reach zero
            tiny, reference = self._allowed.out.smallest_normal, wide.reference
            below, above = (
                side.maximum((to_zero * (to_zero - side < tiny)).minimum(wide.slack))
                for side, to_zero in ((below, reference), (above, -reference))
            )
        return got, wide._replace(reference=wide.reference + (above - below) / 2, slack=(above + below) / 2)

    def _expect(self, precision: tuple[str, ...]) -> Expectation:
        return assemble(self._out.shape, self._out.device, self._operands.parts, precision, self._allowed.out)

    def _places(self, indices: Tensor) -> _Places:
        shape = self._out.shape
        return tuple(indices // shape[axis + 1 :].numel() % size for axis, size in enumerate(shape))

    def _at(self, at: _Places) -> tuple[Tensor, Expectation]:
        return self._out[at], Expectation(*(field[at] for field in self._wide))


def _taken(x: Tensor, *at: Tensor) -> Tensor:
    """Not every device indexes FP8."""
    return x.view(torch.int8)[at].view(x.dtype) if x.element_size() == 1 else x[at]
