"""Tell a reference that gives other results for the same inputs, as through Python's `random`, a counter or a clock.

Plain results that differ only raise the suspicion, since torch's own atomic sums do not repeat either.
"""

from collections.abc import Callable, Sequence

from torch import Tensor

from ..oracles.expectation import Expectation
from ..oracles.intervals import Result
from .caller import bits_of

_BY_CHANCE = 1000  # one element in so many, where the order of an fp64 sum has moved the end of an interval


def differ(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    """In their bits."""
    return len(first) != len(second) or not all(
        bits_of(x).equal(bits_of(y)) for x, y in zip(first, second, strict=True)
    )


def lies_outside(plain: Sequence[Tensor], results: Sequence[Result]) -> bool:
    return any(
        x.shape != own.reference.shape or bool((((x.double() - own.reference).abs() > own.slack) & _judged(own)).any())
        for x, (_, own) in zip(plain, results, strict=False)
    )


def contradict(first: Sequence[Result], second: Sequence[Result]) -> bool:
    """Whether no kernel could be right by both."""

    def apart(x: Expectation, y: Expectation) -> bool:
        return bool((((x.reference - y.reference).abs() > x.slack + y.slack) & _judged(x) & _judged(y)).any())

    return _in_any(first, second, apart)


def have_moved(first: Sequence[Result], second: Sequence[Result]) -> bool:
    """By however little."""
    return _in_any(first, second, lambda x, y: _BY_CHANCE * int((x.reference != y.reference).sum()) > x.slack.numel())


def _judged(expected: Expectation) -> Tensor:
    return expected.specified & ~expected.unjudged & ~expected.maybe_nan


def _in_any(
    first: Sequence[Result], second: Sequence[Result], holds: Callable[[Expectation, Expectation], bool]
) -> bool:
    pairs = ((x.expected, y.expected) for x, y in zip(first, second, strict=True))
    return len(first) != len(second) or any(x.slack.shape != y.slack.shape or holds(x, y) for x, y in pairs)
