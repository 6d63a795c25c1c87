"""Which recipe fills each operand of a case."""

from dataclasses import replace

from ..oracles.precision import EXACT_SUM, Liberties
from . import families
from .case import Case
from .families import Recipe, Side, Split
from .ops import Operand, Role


def recipe_for(case: Case, operand: Operand) -> Recipe:
    """Empty for an operand that keeps its poison: the output, and a `c` that must not be read."""
    if operand.role is Role.OUTPUT or (operand.argument == "c" and case.beta == 0):
        return []
    of_b = operand.argument.startswith("b")
    scaled = case.spec.scaled
    plain = (case.alpha, case.beta) == (1, 0)
    headroom = families.SCALE_STEPS**2 if scaled else 1 if plain else 8
    allowed = Liberties.of(case.precision, case.out_format)
    # Seeds of different steps, operands, cases and problems never meet.
    stream = 3 * (operand.problem or 0) + (Role.FACTOR, Role.SCALE, Role.ADDEND).index(operand.role)
    side = Side(
        form=allowed.kept(case.format(case.operands[of_b] if operand.role is Role.SCALE else operand)),
        out=case.out_format,
        k=case.sizes(operand.problem)["k"],
        k_axis=-2 if operand.dims[-2:] == ("k", "n") else -1,
        run=case.block_size[1] if scaled else 0,
        budget=(2**case.out_format.bits if allowed.split else EXACT_SUM) // headroom,
        plain=plain,
        flush=allowed.flush,
        split=_split(case, operand.problem, of_b) if allowed.split else None,
        case_seed=case.seed,
        first_seed=16 * (case.seed + 1009 * stream) + of_b,
        special=of_b == (case.seed % 2 == 1),
    )
    if operand.role is Role.FACTOR:
        return families.factor(case.values, side)
    return (families.scales if operand.role is Role.SCALE else families.addend)(case.values, side)


def _split(case: Case, problem: int | None, of_b: bool) -> Split:
    products = case.products if problem is None else [case.problems[problem]]
    m, n, _ = max(products, default=(0, 0, 0))
    lines = []
    for factor, dim, count in zip(case.spec.operands[:2], "mn", (m, n), strict=True):
        broadcast = {factor.dims[i] for i in case.layout(replace(factor, problem=problem).name).broadcast}
        lines.append(0 if "k" in broadcast else 1 if dim in broadcast else count)
    return Split(fewest_lines=min(lines), has_fewest=of_b == (lines[1] < lines[0]))
