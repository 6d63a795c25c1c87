"""Which recipe fills each operand of a case."""

import math
from dataclasses import replace
from functools import lru_cache, partial

from ...oracles.formats import FP16, FP32, TF32
from ...oracles.precision import EXACT_SUM, Liberties
from ..case import Case
from ..encodings import encoding_of
from ..ops import Operand, Role
from . import families, of_functions, scale_values
from .fitting import THINNING, Fitted, fitted
from .side import SCALE_STEPS, Recipe, Side, Split, Traits, unless_one

# Saved cases of these keep their bits, so their ±1 is not thinned where K outgrows fp32, from about 700,000.
_UNTHINNED = ("mm", "bmm", "grouped_mm", "grouped_gemm", "m_grouped_mm", "block_fp8_matmul", "skinny_mm")
# These lie at an end of a format, where one operand makes up for another. So they cannot be moved into a range.
_AT_AN_END = {"subnormals": "signs", "tiny": "normal", "near_maximum": "normal"}


def recipe_for(case: Case, operand: Operand) -> Recipe:
    """Empty for an operand that keeps its poison: the output, and a `c` that must not be read."""
    if case.spec.stages and operand.role is not Role.GRADIENT:
        return of_functions.within_its_range(case.spec.stages.recipe(case, operand), case, operand)
    if operand.described or operand.role is Role.GRADIENT:
        return of_functions.recipe_for(case, operand)
    if operand.role is Role.OUTPUT or (operand.argument == "c" and case.beta == 0 and _may_hold_nan(case, "c")):
        return []
    return _within_ranges(case, operand) if case.ranges else _unlimited(case, operand)


def _may_hold_nan(case: Case, argument: str) -> bool:
    limits = case.range_of(argument)
    return not (limits.is_bounded or limits.no_nan)


def _within_ranges(case: Case, operand: Operand) -> Recipe:
    multiplied = [
        replace(x, problem=operand.problem) for x in case.spec.operands if x.role in (Role.FACTOR, Role.SCALE)
    ]
    case = _suited(case, multiplied)
    if operand.role is not Role.ADDEND:
        return _fitted(case, operand).recipe
    follows = case.values not in families.BOUNDED and not case.out_format.integer  # it has the products' quantum
    gain = math.prod(_fitted(case, x).gain for x in multiplied) if follows else 1
    limits = case.range_of(operand.argument)
    limits &= replace(limits, finite=gain > 1)
    recipe, exact = _unlimited(case, operand) + unless_one(gain), case.values not in families.BOUNDED
    return fitted(recipe, limits, case.out_format, exact=exact, coarse=True).recipe


def _suited(case: Case, multiplied: list[Operand]) -> Case:
    """With values that its ranges leave room for: with the factors' parts swapped, or else of a plain family."""
    if case.values in _AT_AN_END and any(_fitted(case, x).gain != 1 for x in multiplied):
        case = case.changed(values=_AT_AN_END[case.values])
    dense = [x for x in multiplied[:2] if not case.range_of(x.argument).holds_zero]
    if not dense or case.values not in families.EXACT:
        return case
    plain = case.changed(values="signs")
    options = (each.changed(seed=case.seed ^ swap) for each in (case, plain) for swap in (0, 1))
    return next((x for x in options if THINNING.isdisjoint(step for y in dense for step, _ in _unlimited(x, y))), plain)


def _fitted(case: Case, operand: Operand) -> Fitted:
    side = _side(case, operand)
    # Signs that must all be alike would hide a misplaced term, so they become 1 and 2.
    quanta = 2 if case.values == "signs" and 4 * side.terms < side.budget else 1
    exact, limits = case.values not in families.BOUNDED, case.range_of(operand.argument)
    return fitted(_unlimited(case, operand), limits, case.format(operand), exact=exact, quanta=quanta)


def _unlimited(case: Case, operand: Operand) -> Recipe:
    side = _side(case, operand)
    make = {Role.FACTOR: families.factor, Role.SCALE: scale_values.scales, Role.ADDEND: scale_values.addend}[
        operand.role
    ]
    return make(families.stand_in(case.values, side), side)


def _side(case: Case, operand: Operand) -> Side:
    shared, is_split = _of_every_side(case)
    of_b = operand.argument in ("b", "b_scale")
    # Seeds of different steps, operands, cases and problems never meet.
    stream = 3 * (operand.problem or 0) + (Role.FACTOR, Role.SCALE, Role.ADDEND).index(operand.role)
    return shared(
        of_b=of_b,
        k=max(shared.keywords["k_groups"], default=case.sizes(operand.problem)["k"]),
        k_axis=-2 if operand.dims[-2:] == ("k", "n") else -1,
        split=_split(case, operand.problem, of_b) if is_split else None,
        first_seed=16 * (case.seed + 1009 * stream) + of_b,
    )


@lru_cache(maxsize=4)
def _of_every_side(case: Case) -> tuple[partial[Side], bool]:
    """The fields that its operands share, and whether sums may be held in 16 bits."""
    op, out = case.spec, case.out_format
    allowed = Liberties.of(case.precision, out)
    a, b = _traits(case, allowed)
    plain = (case.alpha, case.beta) == (1, 0) and "bias" not in op.arguments
    in_16_bits = allowed.split or (allowed.cast and not plain)

    scale_room = SCALE_STEPS ** (a.scaled + b.scaled)
    held = 2**out.bits if in_16_bits or out.integer else EXACT_SUM
    if out is FP16 and not op.scaled and (a.form.integer or b.form.integer):  # nothing can shrink the sum
        held = min(held, 2**15)
    scaled_budget = held // (1 if plain else _addend_room(case, allowed))
    budget = scaled_budget // scale_room

    scale_run = min(filter(None, (a.scale_run, b.scale_run)), default=None)
    encoding = encoding_of(a.form)
    narrow = encoding.narrow_sum(allowed, scale_run) if encoding is encoding_of(b.form) else None
    unpromoted = narrow and not narrow.terms
    if narrow and unpromoted:
        budget = min(budget, narrow.quanta // (scale_room if scale_run else 1))

    shared = partial(
        Side,
        factors=(a, b),
        tests_b=_tests_b(case, a, b),
        out=out,
        k_groups=tuple(case.extents("group")) if op.grouping.extent_of("k") == "group" else (),
        narrow=narrow,
        budget=budget,
        scaled_budget=scaled_budget,
        every_term=op.name in _UNTHINNED and not unpromoted,
        plain=plain,
        flush=allowed.flush,
        divided=allowed.divided,
        case_seed=case.seed,
    )
    return shared, in_16_bits


def _traits(case: Case, allowed: Liberties) -> list[Traits]:
    op, traits = case.spec, []
    forms = [case.format(factor) for factor in op.operands[:2]]
    for factor, form in zip(op.operands, forms, strict=False):
        block = case.block(f"{factor.argument}_scale")
        rounded = allowed.dequantised_to(form, own_scale=bool(block)) if op.scaled else ()
        rounded += (TF32,) if block and allowed.tf32 and FP32 in forms else ()
        traits.append(
            Traits(
                form=allowed.kept(form),
                scaled=bool(block),
                per_tensor=block == (None, None),
                scale_run=block[factor.dims[-2:].index("k")] if block else None,
                scaled_bits=min((each.bits for each in rounded), default=None),
                in_fp16=FP16 in rounded,
            )
        )
    return traits


def _addend_room(case: Case, allowed: Liberties) -> int:
    """How many times the quanta of the product alone it may take to hold it with `alpha` and the addend."""
    if allowed.cast and not allowed.split:  # each part is cast alone, and a power of two costs no bits
        return 1 if all(abs(math.frexp(x)[0]) in (0, 0.5) for x in (case.alpha, case.beta)) else 8
    return 2 if "bias" in case.spec.arguments else 8


def _tests_b(case: Case, a: Traits, b: Traits) -> bool:
    """The seed picks the factor that a family tests, unless only one has what it tests."""
    if case.values.endswith("_scales") and a.scaled != b.scaled:
        return b.scaled
    if case.values in families.OF_FLOATS and a.form.integer != b.form.integer:
        return a.form.integer
    return case.seed % 2 == 1


def _split(case: Case, problem: int | None, of_b: bool) -> Split:
    products = case.products if problem is None else [case.products[problem]]
    m, n, _ = max(products, default=(0, 0, 0))
    lines = []
    for factor, dim, count in zip(case.spec.operands[:2], "mn", (m, n), strict=True):
        broadcast = {factor.dims[i] for i in case.layout(replace(factor, problem=problem).name).broadcast}
        dense = "k" in broadcast or not case.range_of(factor.argument).holds_zero
        lines.append(0 if dense else 1 if dim in broadcast else count)
    return Split(fewest_lines=min(lines), has_fewest=of_b == (lines[1] < lines[0]))
