"""What is judged of a call: its outputs, and then the gradients of some operands. Nothing here loads torch."""

from ..case import Case
from ..encodings.floats import FLOATS
from ..ops import Operand, Role


def valued(case: Case) -> list[Operand]:
    """All that a function takes, or that the value of an unscaled preset follows from."""
    return [x for x in case.operands if x.role in (Role.FACTOR, Role.ADDEND)]


def differentiated(case: Case) -> list[Operand]:
    """The operands whose gradients are judged, in order."""
    inputs = (x for x in valued(case) if x.argument not in case.frozen) if case.spec.backward else ()
    return [x for x in inputs if case.format(x).name in FLOATS and not (x.described and x.described.fixed)]


def freezable(case: Case) -> list[str]:
    """The arguments that have a gradient unless they are frozen."""
    return [*dict.fromkeys(x.argument for x in differentiated(case.changed(frozen=())))]


def result_name(case: Case, at: int) -> str:
    """As Python would have it."""
    count = len(case.out_shapes)
    if at >= count and case.spec.backward:
        return f"{differentiated(case)[at - count].name}.grad"
    return f"out[{at}]" if case.spec.inputs and count > 1 else "out"
