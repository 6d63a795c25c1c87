"""One operand of a case, as a value family sees it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...oracles.formats import FP16, FP32, Format

# A recipe names functions of `steps` with their keywords. The first takes a shape, the rest a tensor.
Step = tuple[str, dict[str, Any]]
Recipe = list[Step]

_SEEDS_APART = 32  # of two operands
_SEEDED = ("signs", "integers", "normal", "thinned", "spread", "spiked", "planted", "striped", "lowest")

# The exact families' scales run from 1 to this, so that each block's differs from its neighbours'.
SCALE_STEPS = 5


def times(factor: float) -> Step:
    return "scaled", {"by": factor}


def unless_one(factor: float) -> Recipe:
    return [] if factor == 1 else [times(factor)]


def power_of_two(x: float) -> float:
    """The largest that is no larger."""
    return 2.0 ** (math.frexp(x)[1] - 1)


def is_wide(form: Format) -> bool:
    """Whether its exponents reach as far as the accumulator's."""
    return form.largest > 2**16


@dataclass(frozen=True, kw_only=True)
class Traits:
    """Of `a` or `b`, with its scale."""

    form: Format  # as much of it as the kernel keeps
    scaled: bool
    per_tensor: bool  # one scale covers a whole matrix
    scale_run: int | None  # the terms that share a scale, unless all do
    scaled_bits: int | None  # that are sure to survive, if it may be rounded once it is scaled
    in_fp16: bool  # it may then have the range of fp16

    @property
    def wide(self) -> bool:
        return is_wide(self.form)

    @property
    def quantised(self) -> bool:
        """Whether it is stored in 8 bits, with a scale to give it its size."""
        return self.scaled and self.form.itemsize == 1

    @property
    def top(self) -> int:
        """Whole numbers up to this are multiplied unchanged, under any of the exact families' scales."""
        held: int = 2**self.form.bits
        return min(held, (1 << self.scaled_bits) // (SCALE_STEPS if self.scaled else 1)) if self.scaled_bits else held


class NarrowSum(NamedTuple):
    quanta: int  # that it holds exactly
    terms: int | None  # after which it is added to an fp32 sum, if it ever is


@dataclass(frozen=True, kw_only=True)
class Split:
    """How the two factors share the thinning that 16-bit sums need."""

    fewest_lines: int  # the rows of a or the columns of b that can differ; 0 if one cannot vary along K
    has_fewest: bool


@dataclass(frozen=True, kw_only=True)
class Side:
    factors: tuple[Traits, Traits]
    of_b: bool  # it is `b` or its scale
    tests_b: bool  # a family that treats a and b differently picks one
    out: Format
    k: int  # the longest sum
    k_groups: tuple[int, ...]  # the length of each sum, if groups lie along K
    k_axis: int
    narrow: NarrowSum | None  # `budget` allows for one that spans K
    budget: int  # the quanta that the factors' sum may reach, leaving room for scales and an addend
    scaled_budget: int  # the same, leaving room for an addend alone
    every_term: bool  # even ±1 is not thinned to fit the budget
    plain: bool  # there is no alpha and no addend
    flush: bool  # subnormals may be flushed
    divided: bool  # scales may be divided by each other
    split: Split | None  # if a sum may be held in the output's 16 bits before the end
    case_seed: int
    first_seed: int  # its own, unlike that of any other operand

    @property
    def own(self) -> Traits:
        return self.factors[self.of_b]

    @property
    def other(self) -> Traits:
        return self.factors[not self.of_b]

    @property
    def tested(self) -> Traits:
        return self.factors[self.tests_b]

    @property
    def untested(self) -> Traits:
        return self.factors[not self.tests_b]

    @property
    def special(self) -> bool:
        return self.of_b == self.tests_b

    @property
    def form(self) -> Format:
        return self.own.form

    @property
    def scales(self) -> int:
        return sum(factor.scaled for factor in self.factors)

    @property
    def has_integers(self) -> bool:
        return any(factor.form.integer for factor in self.factors)

    @property
    def terms(self) -> int:
        return max(self.k, 1)

    @property
    def few_terms(self) -> int:
        """Few terms leave room for many bits, and a single one for all 24. A narrow output would round that away."""
        return (1 if self.out is FP32 else 16, 4, 64)[self.case_seed // 2 % 3]

    @property
    def cramped(self) -> bool:
        """Whether a sum of up to 2²⁴ would overflow the output, which would hide any error."""
        return self.out is FP16 and not self.split

    def draw(self, name: str, /, **keywords: Any) -> Step:
        return name, {"seed": self.first_seed + 2 * _SEEDED.index(name.removesuffix("_groups")), **keywords}

    def in_range(self) -> Recipe:
        """Shrink a factor for a cramped output. Scales do that, if any, and beside an integer the budget does."""
        return [times(2.0**-5)] if self.cramped and not self.scales and not self.has_integers else []

    def at_most(self, terms: int) -> Recipe:
        """Zero all but so many terms of each sum."""
        terms = max(terms, 1)
        if self.k <= terms:
            return []
        if self.k_groups:
            return [self._striped([(1, max(-(-k // terms), 1)) for k in self.k_groups])]
        return [self.draw("thinned", axis=self.k_axis, keep=terms)]

    def fitted(self, size: int = 1) -> Recipe:
        """Thin the tested factor, if terms of this size are too many for the budget."""
        return self.at_most((self.budget - 1) // size) if self.special and not self.every_term else []

    def share_of(self, terms: int) -> Recipe:
        """With the other factor, zero all but so many terms of each sum.

        Each element keeps different ones, so that K / terms elements between them hold every place along K.
        """
        assert self.split
        stripes = []
        for k in self.k_groups or (self.k,):
            period = -(-max(k, 1) // terms)
            few = max(min(self.split.fewest_lines, math.isqrt(period - 1) + 1), 1)
            stripes.append((1, few) if self.split.has_fewest else (few, -(-period // few)))
        return [self._striped(stripes)] if any(period > 1 for _, period in stripes) else []

    def _striped(self, stripes: list[tuple[int, int]]) -> Step:
        width, period = zip(*stripes, strict=True)
        if self.k_groups:
            return self.draw("striped_groups", axis=self.k_axis, groups=self.k_groups, width=width, period=period)
        return self.draw("striped", axis=self.k_axis, width=width[0], period=period[0])


def balance(terms: int) -> float:
    """What brings a sum of so many random signs near 1."""
    return 1 / power_of_two(math.sqrt(max(terms, 1)))


def seed_of(name: str, names: Sequence[str], seed: int) -> int:
    """For one of the named operands of a case with that seed. The next few are that operand's too."""
    return _SEEDS_APART * (seed * len(names) + names.index(name))
