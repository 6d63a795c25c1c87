"""The op of a whole function. Its name says all that a case needs: `function(x[m,k] w[n,k]; bias[64]) -> [m,n]`.

What follows the semicolon are a module's parameters.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..encodings.floats import FLOATS
from ..groupings.named_sizes import NamedSizes
from ..ops import Op, Operand, Role
from .inputs import UNKNOWN, Described, read_inputs, read_tensors

FUNCTION = "function"
_NAME = re.compile(rf"{FUNCTION}\(([^;()]*);?([^;()]*)\)(?: -> ([^+]*))?(\+backward)?")


def function_op(
    inputs: Sequence[Described],
    parameters: Sequence[Described] = (),
    outputs: Sequence[Described] = (),
    *,
    backward: bool = False,
) -> Op:
    """Raises ValueError if it can have no backward."""
    name = f"{FUNCTION}({'; '.join(' '.join(map(str, each)) for each in (inputs, parameters) if each)})"
    name += f" -> {' '.join(map(str, outputs))}" * bool(outputs) + "+backward" * backward
    every = (*inputs, *(replace(each, contiguous=True) for each in parameters))
    operands = [Operand.of(x, Role.FACTOR if len(x.lengths) > 1 and x.is_real else Role.ADDEND) for x in every]
    if backward:
        operands += _gradients(outputs, contiguous=all(each.contiguous for each in every))
    typed = [each.form.name for each in every if each.form and each.form.name in FLOATS]
    return Op(
        name,
        NamedSizes(every, tuple(outputs)),
        tuple(each.name for each in every),
        dtypes=FLOATS if any(not each.form for each in every) else (*typed, FLOATS[0])[:1],
        inputs=tuple(operands),
        parameters=len(parameters),
        backward=backward,
    )


def is_function(name: str) -> bool:
    return name.startswith(f"{FUNCTION}(")


def function_named(name: str) -> Op:
    """Raises ValueError."""
    if not (found := _NAME.fullmatch(name)):
        raise ValueError(f"cannot read the op {name!r}; a reference takes no spec")
    inputs, parameters, outputs, backward = found.groups("")
    return function_op(read_inputs(inputs), read_tensors(parameters), read_tensors(outputs), backward=bool(backward))


def _gradients(outputs: Sequence[Described], *, contiguous: bool) -> list[Operand]:
    real = [each for each in outputs if each.is_real]
    if not real:
        raise ValueError("the reference returns no floating-point tensor, so it has no backward")
    if any(UNKNOWN in each.lengths for each in real):
        raise ValueError(
            "the shape of the reference's result is no product of the inputs' sizes, so no gradient can be drawn "
            "for it; give those sizes as numbers, or limit them so that it is one, as in --multiple n=2"
        )
    names = ["grad", *(f"grad{number}" for number in range(2, len(real) + 1))]
    return [
        Operand.of(replace(x, name=name, contiguous=contiguous), Role.GRADIENT)
        for name, x in zip(names, real, strict=True)
    ]
