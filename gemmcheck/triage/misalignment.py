"""Find what a crash at a misaligned address needs, with one more such crash.

Shrinking and explaining would make dozens, and a card's driver has stalled after some. So the trials go from an aligned
case towards the failing one, and end at the first that crashes.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

from ..outcome import Outcome
from ..properties.case import Case
from ..properties.formula import formula_of
from ..properties.layout import round_up
from ..properties.moves.relatives import alone
from ..properties.moves.resizing import mapped
from ..properties.moves.sizing import plainest
from ..properties.space import Space
from .condition import Clause, Condition
from .explain.candidates import Candidates
from .explain.table import Table

_ALIGNED = 16  # elements, which are 16 bytes or more

# Gives the outcome of a case, or None if it may not be tried.
Trial = Callable[[Case], Outcome | None]


def least_misalignment(failed: Case, space: Space, trial: Trial) -> tuple[Case, Outcome, Condition] | None:
    """A case that is aligned but for one layout or size, and fails. None if no such change makes it do so."""
    aligned = _aligned(failed, space)
    if not ((outcome := trial(aligned)) and outcome.is_pass):
        return None
    for case, formulas in _steps(aligned, failed, space):
        clause = _separating(formulas, aligned, case, space)
        if clause and (outcome := trial(case)) and outcome.is_misaligned:
            return case, outcome, Condition((clause,), is_rough=True)
    return None


def _aligned(failed: Case, space: Space) -> Case:
    """Its operands keep their order, which the kernel may insist on."""
    case = plainest(alone(failed), space)
    with suppress(ValueError):  # the space has no such case
        for operand in (x for x in failed.operands if failed.layout(x.name).transposed):
            case = case.with_order(operand.name, transposed=True)
        for dim in space.op.sides:
            case = mapped(case, dim, lambda size: round_up(size, _ALIGNED))
    return case


def _steps(aligned: Case, failed: Case, space: Space) -> Iterator[tuple[Case, list[str]]]:
    """Each with what may be said of it. The sizes come ever nearer to odd ones."""
    for name in dict.fromkeys(x.argument for x in failed.operands):
        own = {x.name: failed.layout(x.name) for x in failed.operands if x.argument == name}
        with suppress(ValueError):
            case = aligned.changed(
                layouts=[(x.name, own.get(x.name, aligned.layout(x.name))) for x in aligned.operands]
            )
            yield case, [f"not {name}.aligned", f"{name}.misaligned", f"not {name}.dense"]
    for tail in (8, 4, 2, 1):
        for dim in (x for x in space.op.sides if any(size % (2 * tail) for size in failed.extents(x))):
            with suppress(ValueError):
                yield mapped(aligned, dim, lambda size: size + tail), [f"{dim} % {2 * tail} != 0"]  # noqa: B023


def _separating(formulas: list[str], passed: Case, case: Case, space: Space) -> Clause | None:
    """The first that holds of the case, and not of the one that passed."""
    for formula in formulas:
        if [formula_of(formula, space.op).holds(x) for x in (passed, case)] == [False, True]:
            (table := Table(space.op)).add(case)
            candidates = Candidates(table, case, space, table.rows_of[case])
            return next((x.clause() for x in candidates if x.formula == formula), None)
    return None
