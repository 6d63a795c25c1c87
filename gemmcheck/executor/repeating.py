"""Tell a reference that gives other results for the same inputs, as through Python's `random`, a counter or a clock.

Two calls in a row may agree, however far it has come since the first. So a few cases are run before any other, and
again from time to time: the anchors.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle, islice

import torch
from torch import Tensor

from ..oracles.expectation import Expectation
from ..oracles.intervals import Result
from ..outcome import HarnessError, Kind, Outcome
from ..properties.case import Case
from ..properties.memory.named import Named
from ..properties.memory.operands import build
from ..properties.moves.resizing import resized
from ..properties.space import Space
from .caller import bits_of
from .expecting import Early, Reference, by_reference
from .reference_skips import UNSTEADY
from .resource_errors import if_memory_allows
from .result_shapes import round_cases

_BY_CHANCE = 1000  # one element in so many, where the order of an fp64 sum has moved the end of an interval
_MOST_KEPT = 2**16  # elements of each result of an anchor
_LARGE = 2**20  # elements of a case that is too dear to run many times
_CASES_FOR_AN_ANCHOR = 32
_FIRST_REPEATS = 4  # since noise may come out the same twice
# A small factor shows where no terms cancel, and a small addend beside tiny values.
_FINE_FAMILIES = ("positive", "tiny")


class Anchors:
    """Cases, with what a reference allowed of them when this was made."""

    def __init__(self, reference: Reference, space: Space, like: Case, device: torch.device) -> None:
        """`like` gives a dtype, and sizes if the round ones are large."""
        self._reference, self._device = reference, device
        usual, fine = (round_cases(space, x)[0] for x in (like.dtype, "fp32" if "fp32" in space.dtypes else like.dtype))
        if usual.elements > max(_LARGE, like.elements):
            usual, fine = (resized(x, like.sizes()) for x in (usual, fine))
        cases = [usual.changed(values=space.family("normal"))]
        cases += [fine.changed(values=space.family(x)) for x in _FINE_FAMILIES if fine.elements <= _LARGE]
        self._first: dict[Case, list[Result]] = {}
        for case in dict.fromkeys(cases):
            with suppress(Early, HarnessError), if_memory_allows():  # it need not take them all
                self._first[case] = self._results(case)
        self._turns = cycle(self._first)

    def have_shifted(self, *, all_of_them: bool) -> bool:
        """Or else the next in turn."""
        try:
            with if_memory_allows():
                cases = islice(self._turns, len(self._first) if all_of_them else 1)
                return any(_have_shifted(self._first[case], self._results(case)) for case in cases)
        except Early:  # which it did not raise before
            return True
        return False

    def _results(self, case: Case) -> list[Result]:
        named = {operand.name: operand.tensor for operand in build(case, self._device)}
        found = by_reference(case, named, self._reference, ())
        return [Result(dtype, Expectation(*map(_sample, expected))) for dtype, expected in found]


class SteadyReference:
    """A user's reference in one process. Once it has been seen to change, it judges no more cases."""

    def __init__(self, function: Reference, space: Space) -> None:
        self.function, self._space = function, space
        self._anchors: Anchors | None = None
        self._cases, self._has_changed, self._has_blamed = 0, False, False

    def before(self, case: Case, device: torch.device) -> None:
        """Ends the case, if it has changed. One that has come to allow anything would cause no wrong value."""
        self._anchors = self._anchors or Anchors(self.function, self._space, case, device)
        self._cases += 1
        if not (self._has_changed or self._cases % _CASES_FOR_AN_ANCHOR):
            self._has_changed = self._anchors.have_shifted(all_of_them=False)
        if self._has_changed:
            raise Early(Outcome(Kind.SKIP, UNSTEADY))

    def stands_by(self, case: Case, named: Named, results: list[Result]) -> bool:
        """Whether the `results` that it gave may be held against the kernel. The first time decides the verdict."""
        assert self._anchors
        first = not self._has_blamed
        repeats = range(_FIRST_REPEATS if first and case.elements <= _LARGE else 1)
        try:
            with if_memory_allows():
                self._has_changed = self._anchors.have_shifted(all_of_them=first) or any(
                    have_moved(results, by_reference(case, named, self.function, case.precision)) for _ in repeats
                )
        except Early:
            self._has_changed = True
        self._has_blamed = True
        return not self._has_changed


def differ(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    """In their bits. That only raises the suspicion, since torch's own atomic sums do not repeat either."""
    return len(first) != len(second) or not all(
        bits_of(x).equal(bits_of(y)) for x, y in zip(first, second, strict=True)
    )


def have_moved(first: Sequence[Result], second: Sequence[Result]) -> bool:
    """By however little."""
    return _have_shifted(first, second) or any(
        _BY_CHANCE * int(((x.reference - y.reference).abs() > 0).sum()) > x.slack.numel()
        for (_, x), (_, y) in zip(first, second, strict=True)
    )


def _have_shifted(first: Sequence[Result], second: Sequence[Result]) -> bool:
    """Whether some element has two intervals of which neither holds the other.

    One may only grow, with no change to the reference: when a table that it keeps is made anew, on intervals.
    """

    def shifted(x: Expectation, y: Expectation) -> Tensor:
        return ((x.reference - y.reference).abs() > (x.slack - y.slack).abs()) | (x.unjudged != y.unjudged)

    return len(first) != len(second) or any(
        dtype != other or x.slack.shape != y.slack.shape or bool(shifted(x, y).any())
        for (dtype, x), (other, y) in zip(first, second, strict=True)
    )


def _sample(x: Tensor) -> Tensor:
    """The step is odd, so that it does not keep to a few columns of a round width."""
    return (x if x.numel() <= _MOST_KEPT else x.flatten()[:: x.numel() // _MOST_KEPT | 1]).to("cpu", copy=True)
