"""The lines of a reproducer that compute the true result, in fp64 and apart from the oracle."""

from collections.abc import Iterator

from ..properties.case import Case
from ..properties.ops import Operand, Role


def reference(case: Case, problem: int) -> Iterator[str]:
    op = case.spec
    own = {x.argument: x for x in case.operands if x.problem in (None, problem)}
    value = {argument: f"{x.name}.double()" for argument, x in own.items()}
    for scale in (x for x in own.values() if x.role is Role.SCALE):
        factor = scale.argument[0]
        yield f"s{factor} = {value[scale.argument]}{''.join(_spread(case, scale))}"
        group = {"g": "[:, g, None]"}.get(scale.dims[-1], "[g]" if scale.dims[-2] == "g" else "")
        value[factor] = f"({value[factor]} * s{factor}{group})"
    a, b = value["a"], value["b"] + ".mT" * (op.b_dims == ("n", "k"))

    *statements, result = op.grouping.reference_source(a, b, value.get("bias", ""))
    yield from statements
    if "c" in own:
        rows = f"[{kept}]" if (kept := op.grouping.slice_source(case)) else ""
        result = f"{case.alpha} * ({result})" + (f" + {case.beta} * {value['c']}{rows}" if case.beta else "")
    yield f"reference = {result}"


def _spread(case: Case, scale: Operand) -> Iterator[str]:
    """Calls that give each element of a block its scale."""
    for dim, side in case.sides(scale).items():
        axis = scale.dims.index(dim) - len(scale.dims)
        yield f".repeat_interleave({side}, {axis}).narrow({axis}, 0, {case.sizes(scale.problem)[dim[0]]})"
