"""`lora`: each token's own pair of low-rank matrices, whose product is added to the caller's output."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ..encodings.floats import FLOATS
from ..encodings.weights import Matrix
from ..groupings.routed import Routed
from ..memory.named import Named
from ..ops import Op, Operand, Role
from ..specs.inputs import Described
from ..specs.terms import Terms, read_numbers
from .base import Reference, Stages, ids_operand, is_a_power_of_two, staged_op

if TYPE_CHECKING:
    from torch import Tensor

    from ..case import Case


class Adapters(Stages):
    def references(self, case: Case, named: Named) -> list[Reference]:
        from ..routing import Slots

        slots = Slots(named["ids"].long())

        def reference(named: Named, scaled_stage: int) -> Tensor:
            rows = named["x"]
            for stage, matrix in enumerate(self.matrices):
                rows = slots.product(rows, named[matrix.name])
                rows = rows * case.scaling if stage == scaled_stage and case.scaling != 1 else rows
            return named["out"] + rows

        return [partial(reference, scaled_stage=x) for x in (0, 1)[is_a_power_of_two(case.scaling) :]]


def lora(terms: Terms) -> Op:
    scalings, out = terms.several("scaling", partial(read_numbers, "scaling")), Described("out", ("t", "n"))
    return staged_op(
        terms,
        Adapters(Matrix("x", "t", "h"), (Matrix("a", "r", "h", outer=("l",)), Matrix("b", "n", "r", outer=("l",)))),
        partial(Routed, parts=(("m", "t"), ("n", "n"), ("k", "h"), ("g", "l")), counts=("l",), absent=True),
        [Operand.of(out, Role.OUTPUT), ids_operand(terms, "ids", ("t",))],
        out,
        (("x", "a", "b", "out", "ids", "scaling"), ()),
        FLOATS,
        {"scaling": scalings} if scalings else {},
        differentiable=False,
    )
