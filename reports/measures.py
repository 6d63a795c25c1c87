"""The figures of accuracy that a row keeps. They add up, so their number does not grow with the cases."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate, zip_longest
from operator import add


def k_range(k: int) -> int:
    """The power of four that ends the range of a K."""
    return 1 << 2 * max(((k - 1).bit_length() + 1) // 2, 1)


@dataclass
class Errors:
    """Of one implementation, over some elements. `S` is an element's sum of the sizes of its terms."""

    elements: int = 0
    rms: float = 0.0  # its RMS error over that of the correctly rounded result
    bias: float = 0.0  # its mean error, away from zero, over its RMS error
    bound_used: float = 0.0
    error: float = 0.0  # the most, beyond the final rounding, as a share of S
    bound: float = 0.0  # the most that was allowed, likewise
    most_ulps: float = 0.0
    ulps: list[int] = field(default_factory=list)  # the elements that are off by at most ½, 1, 2, 4, … ulps

    def __add__(self, other: "Errors") -> "Errors":
        count = self.elements + other.elements
        ours, theirs = (each.elements / max(count, 1) for each in (self, other))
        return Errors(
            count,
            math.hypot(self.rms * math.sqrt(ours), other.rms * math.sqrt(theirs)),
            self.bias * ours + other.bias * theirs,
            *(max(getattr(self, x), getattr(other, x)) for x in ("bound_used", "error", "bound", "most_ulps")),
            ulps=[x + y for x, y in zip_longest(self.ulps, other.ulps, fillvalue=0)],  # type: ignore[misc]
        )

    def ulps_within(self, share: float) -> float:
        """A power of two that the error of so large a share of the elements does not exceed."""
        enough = (octave for octave, count in enumerate(accumulate(self.ulps)) if count >= share * self.elements)
        return 2.0 ** (next(enough, len(self.ulps)) - 1)


@dataclass
class Accuracy:
    """Of the passing cases with one family of real values, one output dtype, and a K from `k / 4` up to `k`."""

    values: str
    out_dtype: str
    k: int
    survey: bool  # the same inputs in every run
    cases: int
    longest: int  # K
    kernel: Errors
    torch: Errors

    @property
    def key(self) -> tuple[str, str, int, bool]:
        return self.values, self.out_dtype, self.k, self.survey

    def __add__(self, other: "Accuracy") -> "Accuracy":
        cases, longest = self.cases + other.cases, max(self.longest, other.longest)
        return Accuracy(*self.key, cases, longest, self.kernel + other.kernel, self.torch + other.torch)


def pooled(cells: Iterable[Accuracy]) -> Accuracy:
    """Only its figures mean anything, where the cells' keys differ."""
    return reduce(add, cells)


@dataclass
class WrongMap:
    """Where the wrong elements of one output lie. Its leading dimensions are stacked as rows."""

    sizes: str  # of the case
    origin: tuple[int, int]  # of the part that is shown
    shape: tuple[int, int]
    cell: tuple[int, int]  # the rows and columns that one character stands for
    grid: list[str]  # "#" all wrong, "+" some, "." none, " " not judged
    groups: list[int]  # the first row of each group or matrix but the first
    tile: tuple[int, int] | None  # of the launch, if its config names one
