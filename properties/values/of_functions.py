"""The values of a whole function's inputs, and of incoming gradients.

A function's first product is exact on all but the real families. Weights are scaled so that its sums come out near 1,
where activations bend, and a single misplaced term still shows through them.
"""

from ...oracles.formats import FORMATS, FP16, Format
from ...oracles.precision import Liberties
from ..case import Case
from ..encodings import encoding_of
from ..ops import Operand, Role
from .families import BOUNDED, EXACT, NON_FINITE
from .fitting import fitted
from .side import Recipe, balance, is_wide, seed_of, times, unless_one

# By the seed: the terms that are kept of each sum, and what they are multiplied by. With one term an activation's
# curve shows, with no sum over it. At 32 most activations are linear or constant, and so a second product is exact too.
_SPARSE = ((1, 0.5), (4, 32.0), (16, 0.125), (1, 1.0), (4, 0.25), (2, 2.0**-9))
_TINY = (2.0**-9, 2.0**-10, 2.0**-8, 2.0**-20)  # by the seed: near the roots of the epsilons that norms add
_UNSCALED_EVERY = 4  # seeds: such sums overflow an exponential


def recipe_for(case: Case, operand: Operand) -> Recipe:
    seed = seed_of(operand.name, [x.name for x in case.operands], case.seed)
    form, described = case.format(operand), operand.described
    if described and form.integer:
        below = case.sizes_by_output[0].get(described.below, int(form.largest) + 1)
        has_a_sign = form.bits == 8 * form.itemsize - 1
        least = {">0": 1, ">=0": 0}.get(described.least, -below if has_a_sign and not described.below else 0)
        if described.below or form.bits == 1:
            return _indices(case, seed, range(min(least, below - 1), max(below, 1)))
        return _codes(case, operand, seed, range(least, below))
    recipe = _incoming(case, seed) if operand.role is Role.GRADIENT else _of_an_input(case, operand, form, seed)
    recipe = within_its_range(recipe, case, operand)
    if described and described.least:
        return [
            *recipe,
            ("positive", {}),
            *[("clamped", {"low": 2.0**-9, "high": form.largest})] * (described.least == ">0"),
        ]
    return recipe


def within_its_range(recipe: Recipe, case: Case, operand: Operand) -> Recipe:
    """Such a range only leaves out subnormals or NaN."""
    return fitted(recipe, case.range_of(operand.argument), case.format(operand), exact=case.values in EXACT).recipe


def _any_of(numbers: range, seed: int) -> Recipe:
    return [("noise", {"seed": seed}), ("remainder", {"of": len(numbers), "plus": numbers[0]})]


def _indices(case: Case, seed: int, numbers: range) -> Recipe:
    """All alike in the simplest family, and in one seed of four only the last few."""
    if case.values == "ones":
        return [("ones", {}), times(numbers[-1])]
    return _any_of(numbers[-2:] if case.seed % 4 == 3 else numbers, seed)


def _codes(case: Case, operand: Operand, seed: int, numbers: range) -> Recipe:
    """Bytes with no limit are quantised numbers, or several packed ones. Small ones keep sums short of saturation."""
    if case.values == "ones":
        return [("ones", {})]
    axis = case.spec.grouping.summed_with_first(operand.name)

    def thinned(keep: int) -> Recipe:
        is_longer = axis is not None and case.placement(operand).shape[axis] > keep
        return [("thinned", {"seed": seed + 1, "axis": axis, "keep": keep})] * (is_longer and 0 in numbers)

    if case.values == "full_width":
        return _any_of(numbers, seed) + thinned(1)
    if case.values == "signs" and -1 in numbers:
        return [("signs", {"seed": seed})]
    least = max(numbers[0], 0) if case.values.startswith("positive") else numbers[0]
    whole = _any_of(range(least, numbers.stop), seed)
    small = _any_of(range(max(least, -3), 4), seed)
    if case.values == "integers":
        return small + thinned(_SPARSE[case.seed % len(_SPARSE)][0])
    return small if case.seed // 2 % 2 else whole


def _incoming(case: Case, seed: int) -> Recipe:
    if case.values in BOUNDED:
        return [("normal", {"seed": seed})]
    return [("ones", {})] if case.values == "ones" else [("signs", {"seed": seed})]


def _of_an_input(case: Case, operand: Operand, form: Format, seed: int) -> Recipe:
    summed = case.spec.grouping.summed
    axis = summed.get(operand.name)
    terms = 1 if axis is None else max(case.placement(operand).shape[axis], 1)
    near_one = max(balance(terms), form.smallest_normal)
    real = [x.name for x in case.operands if x.role is not Role.GRADIENT and not case.format(x).integer]
    is_tested, is_vector = operand.name == real[case.seed % len(real)], operand.role is not Role.FACTOR
    is_first = operand.name == real[0] and axis is None

    def thinned(keep: int) -> Recipe:
        return [("thinned", {"seed": seed + 1, "axis": axis, "keep": keep})] * (axis is not None and terms > keep)

    def integers(limit: int) -> Recipe:
        return [("integers", {"seed": seed, "limit": limit})]

    signs: Recipe = [("signs", {"seed": seed})]
    match case.values:
        case "ones":
            return [("ones", {})]
        case "signs":
            return signs + unless_one(near_one if (case.seed + 1) % _UNSCALED_EVERY else 1)
        case "integers":
            keep, unit = _SPARSE[case.seed % len(_SPARSE)]
            unit = min(unit, 4.0) if FORMATS[case.dtype] is FP16 and len(summed) > 1 else unit
            zero_rows: Recipe = [("planted", {"seed": seed + 2, "value": "0", "one_in": 4, "whole": (-1,)})]
            whole = integers(3) + thinned(keep) + zero_rows * (is_first and not is_vector and case.seed % 4 > 1)
            return whole + unless_one(1 if is_first and summed else unit)
        case "positive_integers":
            return [*integers(7), ("positive", {}), *unless_one(max(near_one**2 / 4, form.smallest_normal))]
        case "full_width" if is_tested:
            bits = Liberties.of(case.precision, form).kept(form).bits - 1
            return [*integers(2**bits), times(2.0**-bits), *thinned(1)]
        case "full_width":
            return signs + thinned(1)
    if case.values in NON_FINITE:
        value = encoding_of(form).non_finite(form, "nan" if case.values == "nan" else "inf")
        planted = {"seed": seed + 2, "value": value, "whole": ()}
        one_in = 4 * max(terms, case.placement(operand).shape[-1] if not is_vector else 2)
        return signs + unless_one(near_one) + [("planted", planted | {"one_in": one_in})] * is_tested
    if axis is None and case.values == "tiny":
        return [("normal", {"seed": seed}), times(max(_TINY[case.seed % len(_TINY)], 16 * form.smallest_normal))]
    if axis is None and case.values == "wide_range" and (is_first or not is_vector):
        return _far_from_zero(case, form, seed)
    normal: Recipe = [("normal", {"seed": seed})]
    if case.values == "positive" or (case.values == "wide_range" and _is_below_zero(case)):
        return [*normal, ("positive", {}), *unless_one(max(near_one**2, form.smallest_normal))]
    spiked: Recipe = [("spiked", {"seed": seed + 3, "one_in": 64, "by": 32})]
    return normal + spiked * (case.values == "outliers" and is_tested) + unless_one(near_one)


def _is_below_zero(case: Case) -> bool:
    return case.seed % 3 == 2


def _far_from_zero(case: Case, form: Format, seed: int) -> Recipe:
    """An exponential overflows. Or a whole row underflows, and lies under a number that stands in for -inf."""
    if not _is_below_zero(case):
        return [("normal", {"seed": seed}), times(128)]
    further = unless_one(2.0**10 if is_wide(form) and case.seed % 2 else 1)
    return [("normal", {"seed": seed}), times(256), ("clamped", {"low": -768, "high": -128}), *further]
