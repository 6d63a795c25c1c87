"""The value families: which steps of `values` make each operand, for its dtype and the length of K."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..oracles.formats import E4M3, FP16, FP32, Format
from ..oracles.precision import EXACT_FP8_SUM, EXACT_SUM, most_slices
from .ops import Op

# A recipe names functions of `values` with their keywords. The first takes a shape, the rest a tensor.
Step = tuple[str, dict[str, Any]]
Recipe = list[Step]

_SEEDED = ("signs", "integers", "normal", "thinned", "spread", "spiked", "planted", "striped")
_LIFT = 2.0**64  # makes the products of subnormals normal fp32 numbers


@dataclass(frozen=True, kw_only=True)
class Split:
    """How the two factors share the thinning that 16-bit partial sums need."""

    fewest_lines: int  # the rows of a or the columns of b that can differ; 0 if one cannot vary along K
    has_fewest: bool


@dataclass(frozen=True, kw_only=True)
class Side:
    """One operand, as a family sees it."""

    form: Format  # as much of it as the kernel keeps; for a scale, that of its factor
    out: Format
    k: int
    k_axis: int
    run: int  # the terms that share their scales, or 0 if there are none
    budget: int  # the quanta that the factors' sum may reach, leaving room for scales and an addend
    plain: bool  # there is no alpha and no addend
    flush: bool  # subnormals may be flushed
    split: Split | None  # if partial sums may be held in the output's 16 bits
    case_seed: int
    first_seed: int  # its own, unlike that of any other operand
    special: bool  # a family that treats a and b differently picks one by the seed

    def draw(self, name: str, /, **keywords: Any) -> Step:
        return name, {"seed": self.first_seed + 2 * _SEEDED.index(name), **keywords}

    @property
    def terms(self) -> int:
        return max(self.k, 1)

    @property
    def wide(self) -> bool:
        """Whether its exponents reach as far as the accumulator's."""
        return self.form.largest > 2**16

    def in_range(self, *, as_scale: bool = False) -> Recipe:
        """Keep a sum of up to 2²⁴ below the output's overflow, which would hide any error. Scales do it, if any."""
        return [_times(2.0**-5)] if self.out is FP16 and not self.split and as_scale == bool(self.run) else []

    def at_most(self, terms: int) -> Recipe:
        """Zero all but so many terms of each sum."""
        return [self.draw("thinned", axis=self.k_axis, keep=terms)] if self.k > terms else []

    def share_of(self, terms: int) -> Recipe:
        """With the other factor, zero all but so many terms of each sum.

        Each element keeps different ones, so that K / terms elements between them hold every place along K.
        """
        assert self.split
        period = -(-self.terms // terms)
        few = max(min(self.split.fewest_lines, math.isqrt(period - 1) + 1), 1)
        width, own = (1, few) if self.split.has_fewest else (few, -(-period // few))
        return [self.draw("striped", axis=self.k_axis, width=width, period=own)] if own > 1 else []


Family = Callable[[Side], Recipe]


def _times(factor: float) -> Step:
    return "scaled", {"by": factor}


def _power_of_two(x: float) -> float:
    return 2.0 ** (math.frexp(x)[1] - 1)


def _integers(side: Side) -> Recipe:
    product = (side.budget - 1) // side.terms
    if side.run:
        product = min(product, (EXACT_FP8_SUM - 1) // min(side.run, side.terms))
    return [side.draw("integers", limit=max(min(math.isqrt(product), 2**side.form.bits), 1)), *side.in_range()]


def _few_terms(side: Side) -> int:
    """Few terms leave room for many bits, and a single one for all 24. A narrow output would round that away."""
    return (1 if side.out is FP32 else 16, 4, 64)[side.case_seed // 2 % 3]


def _full_width(side: Side) -> Recipe:
    terms = _few_terms(side) if side.form.bits > 16 else side.budget >> max(side.form.bits, 4)
    if not side.special:
        return [side.draw("signs"), *side.at_most(terms), *side.in_range()]
    limit = min(2**side.form.bits, side.budget // min(terms, side.terms)) - 1
    return [side.draw("integers", limit=limit), *side.in_range()]


def _subnormal_steps(side: Side) -> int:
    """The quanta in the smallest normal number, which is what the oracle counts each subnormal as."""
    return 1 << min(side.form.bits, 8) - 1


def _subnormal_unit(side: Side) -> float:
    """Where subnormals may be flushed, the family holds the smallest numbers that may not, even when halved."""
    if side.flush:
        return side.form.smallest_normal * (1 if side.plain else 2)
    return side.form.smallest_normal / _subnormal_steps(side)


def _subnormals(side: Side) -> Recipe:
    steps = _subnormal_steps(side)
    if side.special:
        return [side.draw("integers", limit=steps - 1), _times(_subnormal_unit(side))]
    lift = [_times(_LIFT)] if side.wide else []
    return [side.draw("signs"), *side.at_most(side.budget // max(steps, 8) - 1), *lift]


def _split_integers(side: Side) -> Recipe:
    limit = max(math.isqrt(side.budget // min(side.terms, math.isqrt(side.budget))), 2)
    return [side.draw("integers", limit=min(limit, 2**side.form.bits)), *side.share_of(side.budget // limit**2)]


def _split_full_width(side: Side) -> Recipe:
    """A lone term is exact however wide it is. Tripled, it needs rounding, which shows a truncating cast."""
    if side.special:
        limit = 2**side.form.bits if side.plain else side.budget
        return [side.draw("integers", limit=limit - 1), *side.share_of(1)]
    return [side.draw("signs"), *([_times(3)] if side.plain else []), *side.share_of(1)]


def _split_subnormals(side: Side) -> Recipe:
    limit = math.isqrt(side.budget)
    if side.special:
        values = [side.draw("integers", limit=min(limit, _subnormal_steps(side) - 1)), _times(_subnormal_unit(side))]
    else:
        values = [side.draw("signs"), *([_times(_LIFT)] if side.wide else [])]
    return [*values, *side.share_of(limit)]


def _near_maximum(side: Side) -> Recipe:
    if side.special or side.run:
        room = 2 if side.run or side.plain else 4  # for an alpha of 2
        return [side.draw("normal"), _times(_power_of_two(side.form.largest) / room)]
    if side.split:  # no partial sum may overflow, however its roundings add up
        growth = 1 + most_slices(side.k) / 2**side.out.bits
        return [side.draw("normal"), _times(1 / _power_of_two(side.terms * growth))]
    # Some fp16 outputs overflow. Wider ones stay just short, since their sums would overflow first.
    return [side.draw("normal"), _times(2 / _power_of_two(side.terms if side.wide else side.terms**0.5))]


def _quantised(side: Side) -> Recipe:
    activations = [side.draw("normal"), side.draw("spiked", one_in=64, by=8)]
    return [*activations, _times(side.form.largest / 24) if side.run else ("quantised", {})]


def _with_planted(value: str) -> Family:
    def recipe(side: Side) -> Recipe:
        # About one sum in four meets one. The small integers include zeros, for 0 × inf.
        held = "nan" if side.form is E4M3 else value  # e4m3 has no infinity
        planted = side.draw("planted", value=held, one_in=4 * side.terms, whole=())
        return [side.draw("integers", limit=2), *([planted] if side.special else [])]

    return recipe


def _nan_slices(side: Side) -> Recipe:
    whole = (-2, -1) if side.case_seed & 2 else (side.k_axis,)
    planted = side.draw("planted", value="nan", one_in=2, whole=whole)
    return [side.draw("signs"), *([planted] if side.special else [])]


# Simplest first, within and across the three tables.
EXACT: dict[str, Family] = {
    "ones": lambda side: [("ones", {})],
    "signs": lambda side: [side.draw("signs")],
    "integers": _integers,
    "positive_integers": lambda side: [*_integers(side), ("positive", {})],
    "full_width": _full_width,
    "subnormals": _subnormals,
    "full_width_scales": lambda side: [side.draw("signs"), *(side.at_most(_few_terms(side)) if side.special else [])],
}
# The same families where partial sums have 16 bits: so few terms that those hold every sum.
_EXACT_WHEN_SPLIT: dict[str, Family] = {
    "ones": lambda side: [("ones", {}), *side.share_of(side.budget)],
    "signs": lambda side: [side.draw("signs"), *side.share_of(side.budget)],
    "integers": _split_integers,
    "positive_integers": lambda side: [*_split_integers(side), ("positive", {})],
    "full_width": _split_full_width,
    "subnormals": _split_subnormals,
    "full_width_scales": lambda side: [side.draw("signs"), *([] if side.special else [_times(3)]), *side.share_of(1)],
}
BOUNDED: dict[str, Family] = {
    "normal": lambda side: [side.draw("normal")],
    "positive": lambda side: [side.draw("normal"), ("positive", {})],
    "constant": lambda side: [("ones", {}), _times(0.7 if side.special else 0.1)],
    "wide_range": lambda side: [side.draw("normal"), side.draw("spread", binades=30 if side.wide else 5)],
    "cancelling": lambda side: [
        side.draw("normal"),
        ("mirrored", {"axis": side.k_axis, "sign": -1 if side.special else 1}),
    ],
    "outliers": lambda side: [side.draw("normal"), side.draw("spiked", one_in=64, by=32)],
    "large_first": lambda side: [side.draw("normal"), ("first_scaled", {"axis": side.k_axis, "by": 64})],
    "quantised": _quantised,
    "tiny": lambda side: [side.draw("normal"), _times(side.form.smallest_normal / 2 if side.special else 1)],
    "near_maximum": _near_maximum,
    **{f"{kind}_scales": lambda side: [side.draw("normal")] for kind in ("tiny", "huge", "mixed", "power_of_two")},
}
NON_FINITE: dict[str, Family] = {
    "nan": _with_planted("nan"),
    "infinity": _with_planted("inf"),
    "nan_slices": _nan_slices,
    **dict.fromkeys(("nan_scales", "infinite_scales"), EXACT["signs"]),
}
# These leave a kernel nothing to round until the end.
SIMPLE = ("ones", "signs")
# In these, what is being tested lies in one operand alone.
ONE_SIDED = {"full_width", "subnormals", "full_width_scales", *NON_FINITE}
FAMILIES = {**EXACT, **BOUNDED, **NON_FINITE}

# The exact families' scales run from 1 to this, so that each block's differs from its neighbours'.
SCALE_STEPS = 5


def families_of(op: Op) -> list[str]:
    return [name for name in FAMILIES if op.scaled or not name.endswith("_scales")]


def factor(family: str, side: Side) -> Recipe:
    """A family's `a` or `b`."""
    return (_EXACT_WHEN_SPLIT if side.split and family in EXACT else FAMILIES)[family](side)


def scales(family: str, side: Side) -> Recipe:
    """The scales that go with a family's factors."""
    real = [side.draw("normal"), ("positive", {})]
    stepped = [("staircase", {"seed": side.first_seed, "steps": SCALE_STEPS}), *side.in_range(as_scale=True)]
    binades = 4 if side.out is FP16 else 25
    match family:
        case "ones":
            return [("ones", {})]
        case "subnormals":  # lifted, so that an fp16 output still shows them
            return stepped[:1]
        case "full_width_scales" if side.special:
            # Under a split the one term is tripled, and must stay within fp16.
            limit = (2**14 if side.split else EXACT_SUM // min(_few_terms(side), side.terms)) - 1
            return [side.draw("integers", limit=limit), ("positive", {}), *side.in_range(as_scale=True)]
        case "full_width_scales":
            return [("ones", {}), *side.in_range(as_scale=True)]
        case "nan_scales" | "infinite_scales" if side.special:
            one_in = 3 * -(-side.terms // side.run)
            return [*stepped, side.draw("planted", value=family[:3], one_in=one_in, whole=())]
        case "tiny_scales" | "huge_scales":
            # For an fp16 output, one side's scale makes up for the other's.
            up = (family == "huge_scales") != (side.out is FP16 and not side.special)
            return [*real, _times(2.0 ** (50 if up else -50))]
        case "mixed_scales":
            return [*real, side.draw("spread", binades=binades)]
        case "power_of_two_scales":
            return [("ones", {}), side.draw("spread", binades=binades)]
        case "quantised" | "near_maximum":
            return [*real, _times(4 / side.form.largest)]
    return real if family in BOUNDED else stepped


def addend(family: str, side: Side) -> Recipe:
    """The `c` that goes with a family's factors."""
    if family in NON_FINITE:
        return [side.draw("signs"), side.draw("planted", value=family[:3], one_in=16, whole=())]
    if family in BOUNDED:
        return [side.draw("normal")]
    integers = side.draw("integers", limit=min(100, side.budget))
    if family == "subnormals":  # as small as the products, or their sum would not be exact
        return [integers, _times(_subnormal_unit(side) * (_LIFT if side.wide else 1))]
    return [("ones", {})] if family == "ones" else [integers]
