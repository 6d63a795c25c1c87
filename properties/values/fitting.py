"""Bring the values of a recipe inside a range.

Exact values are whole numbers of a quantum, and how many quanta they have is what keeps a sum exact. So they are
moved by a power of two, and those still outside are folded in, with no more quanta than they had.
"""

import math
from typing import NamedTuple

from ...oracles.formats import Format
from ..encodings import ENCODINGS
from .ranges import ValueRange
from .side import Recipe, power_of_two, unless_one

THINNING = frozenset({"thinned", "striped", "striped_groups"})
# Real values are lifted clear of an end that is within this factor of their size, or many would lie on it.
_NEAR = 64


class Fitted(NamedTuple):
    recipe: Recipe
    gain: float = 1.0  # the power of two that it has been multiplied by


class _Hull(NamedTuple):
    low: float
    high: float
    quantum: float  # meaningless for real values

    @property
    def size(self) -> float:
        return max(-self.low, self.high)


def fitted(
    recipe: Recipe, limits: ValueRange, form: Format, *, exact: bool, quanta: int = 1, coarse: bool = False
) -> Fitted:
    """A recipe that lies inside already is left as it is.

    Exact values that must avoid zero may grow to so many `quanta`. `coarse` ones keep their quantum if they can.
    """
    recipe = [
        (step, keywords)
        for step, keywords in recipe
        if step != "planted" or not (limits.is_bounded or (limits.no_nan and keywords["value"] == "nan"))
    ]
    gain, whole = 1.0, exact or form.integer
    if limits.is_bounded:
        low, high = limits.ends_in(form)
        if limits.power_of_two:  # rounding a staircase down would make neighbours alike
            recipe = [("powers", {"seed": x["seed"]}) if step == "staircase" else (step, x) for step, x in recipe]
        hull = _hull(recipe)
        if not low <= hull.low <= hull.high <= high:
            if whole:
                more, gain = _whole(hull, low, high, form, 1 if limits.holds_zero else quanta, coarse)
                recipe = recipe + more
            else:
                recipe, gain = _real(recipe, low, high)
        if limits.power_of_two and any(step not in ("ones", "powers", "spread") for step, _ in _unscaled(recipe)):
            recipe = [*recipe, ("to_powers_of_two", {})]
    if limits.no_subnormals and not form.integer and not (whole and _hull(recipe).quantum >= form.smallest_normal):
        recipe = [*recipe, ("flushed", {"below": form.smallest_normal})]
    return Fitted(recipe, gain)


def _unscaled(recipe: Recipe) -> Recipe:
    return [(step, x) for step, x in recipe if not (step == "scaled" and power_of_two(x["by"]) == x["by"])]


def _whole(hull: _Hull, low: float, high: float, form: Format, quanta: int, coarse: bool) -> Fitted:
    """With the quantum that leaves the most different values, and of those the nearest to its own."""
    most, own = max(round(hull.size / hull.quantum), quanta), math.frexp(hull.quantum)[1] - 1
    tiny = max(-low, high) < form.smallest_normal or 0 < min(abs(low), abs(high)) < form.smallest_normal
    finest = form.smallest_subnormal if tiny and not form.integer else form.smallest_normal
    signed = hull.low < 0 or low < 0
    while True:
        options = []
        for exponent in range(math.frexp(finest)[1] - 1, math.frexp(form.largest)[1] + form.integer):
            unit = 2.0**exponent
            first, last = max(math.ceil(low / unit), -most * signed), min(math.floor(high / unit), most)
            if first <= last and (first or last or low == high):
                kept = min(last - first, most if low >= 0 or high <= 0 else 2 * most)
                options.append((coarse and exponent >= own, kept, -abs(exponent - own), first, last, unit))
        if options:
            break
        # So narrow a range holds no number of so few bits.
        most, finest = 2 * most, finest if form.integer else max(finest / 2, form.smallest_subnormal)
    *_, first, last, unit = max(options)
    steps = unless_one(gain := unit / hull.quantum)
    if not first * unit <= hull.low * gain <= hull.high * gain <= last * unit:
        steps.append(("folded", {"unit": unit, "first": first, "last": last}))
    return Fitted(steps, gain)


def _real(recipe: Recipe, low: float, high: float) -> Fitted:
    near, far = (low, high) if low >= 0 else (-high, -low) if high <= 0 else (0, min(-low, high))
    if near:
        most = int(math.log2(far / near)) // 2
        recipe = [(step, x | {"binades": min(x["binades"], most)} if step == "spread" else x) for step, x in recipe]
    hull, sign = _hull(recipe), -1 if high <= 0 else 1
    steps: Recipe = [("positive", {})] if hull.low < 0 and not low < 0 < high else []
    room = far if far > _NEAR * near or far == near else far - near
    gain = power_of_two(min(max(hull.size, 4 * near), room) / hull.size) if room else 1.0
    steps += unless_one(sign * gain)
    if near * _NEAR > hull.size * gain:
        steps.append(("shifted", {"by": sign * near}))
    return Fitted([*recipe, *steps, ("clamped", {"low": low, "high": high})], gain)


_ROUNDING = {step: ends for encoding in ENCODINGS for step, *ends in encoding.rounding_steps}


def _hull(recipe: Recipe) -> _Hull:
    """Of the finite values."""
    low, high, quantum = 1.0, 1.0, 1.0
    for step, x in recipe:
        size = max(-low, high)
        match step:
            case "signs" | "integers" | "normal":
                high = x.get("limit", 3 if step == "normal" else 1)
                low = -high
            case "staircase" | "powers":
                high = x.get("steps", 4)
            case "shifted":
                low, high, quantum = low + x["by"], high + x["by"], min(quantum, _lowest_bit(x["by"]))
            case "scaled":
                low, high = sorted((low * x["by"], high * x["by"]))
                quantum *= _lowest_bit(x["by"])
            case _ if step in _ROUNDING:
                low, high = (min(max(round(end), _ROUNDING[step][0]), _ROUNDING[step][1]) for end in (low, high))
                quantum = 1
            case "lowest":
                low = -128
            case "positive":
                low, high = max(low, -high, 0), size
            case "mirrored":
                low, high = -size, size
            case "spread":
                by = 2.0 ** x["binades"]
                low, high = min(low * by, low / by), max(high * by, high / by)
            case "spiked" | "first_scaled":
                low, high = min(low, low * x["by"]), max(high, high * x["by"])
            case "quantised":
                low, high = low - 0.125, high + 0.125
            case "folded":
                low, high, quantum = x["first"] * x["unit"], x["last"] * x["unit"], x["unit"]
            case _ if step in THINNING:
                low, high = min(low, 0), max(high, 0)
            case _:
                assert step in ("ones", "planted", "to_powers_of_two"), step
    return _Hull(low, high, quantum)


def _lowest_bit(x: float) -> float:
    top, bottom = float(x).as_integer_ratio()
    return (top & -top) / bottom if x else math.inf
