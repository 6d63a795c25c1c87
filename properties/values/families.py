"""The value families: which `steps` make each operand, for its dtype and the length of K."""

import math
from collections.abc import Callable

from ...oracles.formats import FP16
from ...oracles.precision import EXACT_SUM, most_slices
from ..encodings import encoding_of, shared_encoding
from ..ops import Op
from .side import SCALE_STEPS, Recipe, Side, power_of_two, times, unless_one

Family = Callable[[Side], Recipe]


def _ones(side: Side) -> Recipe:
    return [("ones", {}), *side.fitted(max(side.budget >> 14, 1) if side.cramped else 1)]


def _integers(side: Side) -> Recipe:
    product = (side.budget - 1) // side.terms
    if side.narrow and side.narrow.terms:
        product = min(product, (side.narrow.quanta - 1) // min(side.narrow.terms, side.terms))
    limit = max(min(math.isqrt(product), side.own.top), 1)
    return [side.draw("integers", limit=limit), *side.fitted(), *side.in_range()]


def _full_width(side: Side) -> Recipe:
    bits = (side.tested.top - 1).bit_length()
    terms = side.few_terms if bits > 16 else max(side.budget >> max(bits, 4), 1)
    if not side.special:
        return [side.draw("signs"), *side.at_most(terms), *side.in_range()]
    room = side.budget // min(terms, side.terms)
    extremes = encoding_of(side.form).extremes(side, room)
    return [side.draw("integers", limit=min(side.own.top, room) - 1), *extremes, *side.in_range()]


def _shows_subnormals(side: Side) -> bool:
    """Whether the other factor can bring the tested one's subnormals within the range of all that follows."""
    if not side.tested.wide:
        return not side.tested.form.integer
    in_fp16 = any(factor.wide and factor.in_fp16 for factor in side.factors)
    return not in_fp16 and (side.untested.wide or side.out is not FP16)


def _subnormal_steps(side: Side) -> int:
    """The quanta in the smallest normal number, which is what the oracle counts each subnormal as."""
    if side.tested.wide and (not side.untested.wide or side.tested.scaled_bits):
        return 4  # finer ones could not be lifted far enough, or would be rounded once they are scaled
    return 1 << min(side.tested.form.bits, 8) - 1


def _subnormal_limit(side: Side) -> int:
    return min(_subnormal_steps(side) - 1, side.tested.top)


def _subnormal_unit(side: Side) -> float:
    """Where subnormals may be flushed, the family holds the smallest numbers that may not, even when halved."""
    if side.flush:
        return side.tested.form.smallest_normal * (1 if side.plain else 2)
    return side.tested.form.smallest_normal / _subnormal_steps(side)


def _lift(side: Side) -> float:
    """The size of the other factor, which makes the products normal fp32 numbers that the output can show."""
    if not side.tested.wide:
        return 1
    if not side.untested.wide:
        return 64
    return 2.0**-13 / _subnormal_unit(side) * (1 if side.flush else 2.0**-6) if side.out is FP16 else 2.0**64


def subnormal_quantum(side: Side) -> float:
    """Of the products in the family `subnormals`."""
    return _subnormal_unit(side) * _lift(side)


def _subnormals(side: Side) -> Recipe:
    if side.special:
        return [side.draw("integers", limit=_subnormal_limit(side)), times(_subnormal_unit(side))]
    terms = side.budget // max(_subnormal_steps(side), 8) - 1
    return [side.draw("signs"), *side.at_most(terms), *unless_one(_lift(side))]


def _split_integers(side: Side) -> Recipe:
    limit = max(math.isqrt(side.budget // min(side.terms, math.isqrt(side.budget))), 2 if side.budget >= 4 else 1)
    return [side.draw("integers", limit=min(limit, side.own.top)), *side.share_of(side.budget // limit**2)]


def _split_full_width(side: Side) -> Recipe:
    """A lone term is exact however wide it is. Tripled, it needs rounding, which shows a truncating cast."""
    if side.special:
        lone = int(min(side.out.largest, EXACT_SUM)) // (3 * SCALE_STEPS**side.scales)
        limit = min(side.own.top, lone if side.plain else side.budget)
        return [side.draw("integers", limit=max(limit - 1, 1)), *side.share_of(1)]
    return [side.draw("signs"), *([times(3)] if side.plain else []), *side.share_of(1)]


def _split_subnormals(side: Side) -> Recipe:
    limit = math.isqrt(side.budget)
    if side.special:
        values = [side.draw("integers", limit=min(limit, _subnormal_limit(side))), times(_subnormal_unit(side))]
    else:
        values = [side.draw("signs"), *unless_one(_lift(side))]
    return [*values, *side.share_of(limit)]


def _split_full_width_scales(side: Side) -> Recipe:
    return [side.draw("signs"), *([times(3)] if side.plain and not side.special else []), *side.share_of(1)]


def _wide_range(side: Side) -> Recipe:
    roomy = side.own.wide and side.out is not FP16 and not side.own.in_fp16
    return [side.draw("normal"), side.draw("spread", binades=30 if roomy else 5)]


def _tiny(side: Side) -> Recipe:
    lift = _lift(side) if side.out is FP16 else 1
    return [side.draw("normal"), times(side.form.smallest_normal / 2 if side.special else lift)]


def _near_maximum(side: Side) -> Recipe:
    normal, largest = side.draw("normal"), power_of_two(side.form.largest)
    if side.own.quantised:
        return [normal, times(largest / 2)]
    if side.scales or side.has_integers or (side.tested.wide and (side.out is FP16 or not side.untested.wide)):
        # The other factor cannot make up for this one's maximum, so the output's is the aim.
        aim = power_of_two(side.out.largest / side.terms) / (16 if side.out is FP16 else 1024)
        return [normal, times(min(aim, 1024 if side.own.in_fp16 else largest / 4) if side.special else 1)]
    if side.special:
        return [normal, times(largest / (2 if side.plain else 4))]  # with room for an alpha of 2
    if side.split:  # no partial sum may overflow, however its roundings add up
        shrink = 1 / power_of_two(side.terms * (1 + most_slices(side.k) / 2**side.out.bits))
    else:  # some fp16 outputs overflow; wider ones stay just short, since their sums would overflow first
        shrink = 2 / power_of_two(side.terms if side.tested.wide else side.terms**0.5)
    return [normal, times(max(shrink, encoding_of(side.form).least_gain(side.form)))]


def _quantised(side: Side) -> Recipe:
    activations = [side.draw("normal"), side.draw("spiked", one_in=64, by=8)]
    return [*activations, times(side.form.largest / 24) if side.own.quantised else ("quantised", {})]


def _with_planted(value: str) -> Family:
    def recipe(side: Side) -> Recipe:
        # About one sum in four meets one. The small integers include zeros, for 0 × inf.
        held = encoding_of(side.form).non_finite(side.form, value)
        planted = side.draw("planted", value=held, one_in=4 * side.terms, whole=())
        return [side.draw("integers", limit=2), *([planted] if side.special else [])]

    return recipe


def _nan_slices(side: Side) -> Recipe:
    whole = (-2, -1) if side.case_seed & 2 else (side.k_axis,)
    planted = side.draw("planted", value="nan", one_in=2, whole=whole)
    return [side.draw("signs"), *([planted] if side.special else [])]


# Simplest first, within and across the three tables.
EXACT: dict[str, Family] = {
    "ones": _ones,
    "signs": lambda side: [side.draw("signs"), *side.fitted()],
    "integers": _integers,
    "positive_integers": lambda side: [*_integers(side), ("positive", {})],
    "full_width": _full_width,
    "subnormals": _subnormals,
    "full_width_scales": lambda side: [side.draw("signs"), *(side.at_most(side.few_terms) if side.special else [])],
}
# The same families where a sum may be held in 16 bits: so few terms that those hold every sum.
_EXACT_WHEN_SPLIT: dict[str, Family] = {
    "ones": lambda side: [("ones", {}), *side.share_of(side.budget)],
    "signs": lambda side: [side.draw("signs"), *side.share_of(side.budget)],
    "integers": _split_integers,
    "positive_integers": lambda side: [*_split_integers(side), ("positive", {})],
    "full_width": _split_full_width,
    "subnormals": _split_subnormals,
    "full_width_scales": _split_full_width_scales,
}
BOUNDED: dict[str, Family] = {
    "normal": lambda side: [side.draw("normal")],
    "positive": lambda side: [side.draw("normal"), ("positive", {})],
    "constant": lambda side: [("ones", {}), times(0.7 if side.special else 0.1)],
    "wide_range": _wide_range,
    "cancelling": lambda side: [
        side.draw("normal"),
        ("mirrored", {"axis": side.k_axis, "sign": -1 if side.special else 1}),
    ],
    "outliers": lambda side: [side.draw("normal"), side.draw("spiked", one_in=64, by=32)],
    "large_first": lambda side: [side.draw("normal"), ("first_scaled", {"axis": side.k_axis, "by": 64})],
    "quantised": _quantised,
    "tiny": _tiny,
    "near_maximum": _near_maximum,
    **{f"{kind}_scales": lambda side: [side.draw("normal")] for kind in ("tiny", "huge", "mixed", "power_of_two")},
}
NON_FINITE: dict[str, Family] = {
    "nan": _with_planted("nan"),
    "infinity": _with_planted("inf"),
    "nan_slices": _nan_slices,
    **dict.fromkeys(("nan_scales", "infinite_scales"), EXACT["signs"]),
}
# By default these leave a kernel nothing to round until the end.
SIMPLE = ("ones", "signs")
# In these, what is being tested lies in one operand alone.
ONE_SIDED = {"full_width", "subnormals", "full_width_scales", *NON_FINITE}
FAMILIES = {**EXACT, **BOUNDED, **NON_FINITE}

# In these, what is being tested is something that only a float can hold.
OF_FLOATS = {"subnormals", "tiny", "near_maximum", "nan", "infinity", "nan_slices"}


_OF_FUNCTIONS: tuple[str, ...] = ("ones", "signs", "integers", "positive_integers", "full_width")
_OF_FUNCTIONS += ("normal", "positive", "wide_range", "outliers", "tiny", "nan", "infinity")


def families_of(op: Op) -> list[str]:
    if op.stages:
        return op.stages.families
    if op.inputs:
        return list(_OF_FUNCTIONS)
    shared = shared_encoding((*op.dtypes, *op.pinned.get("b_dtype", ())))
    left_out = shared.left_out if shared else frozenset()
    return [name for name in FAMILIES if name not in left_out and (op.scaled or not name.endswith("_scales"))]


def stand_in(family: str, side: Side) -> str:
    """The family itself, or a plain one where the case's dtypes cannot hold what it tests."""
    if family in ("subnormals", "tiny"):
        return family if _shows_subnormals(side) else "signs" if family in EXACT else "normal"
    return "signs" if family in OF_FLOATS and family in NON_FINITE and side.tested.form.integer else family


def factor(family: str, side: Side) -> Recipe:
    """A family's `a` or `b`."""
    encoding, table = encoding_of(side.form), _EXACT_WHEN_SPLIT if side.split and family in EXACT else FAMILIES
    recipe = encoding.own_factor(family, side) or table[family](side)
    return encoding.finished(recipe, family, side, real=family in BOUNDED)
