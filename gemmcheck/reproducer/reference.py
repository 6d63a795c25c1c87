"""The lines of a reproducer that compute the true result, in fp64 and apart from the oracle."""

from collections.abc import Iterator

from ..properties.case import Case
from ..properties.ops import Operand, Role


def specified(case: Case) -> str:
    """An index for the part of `out` that the op says anything of; empty if that is all of it."""
    if case.spec.indexed:
        return "m_indices >= 0"
    if case.spec.masked:
        return f"torch.arange({case.m}, device=DEVICE) < masked_m[:, None]"
    return f":{case.used}" if case.spec.cut == "m" else ""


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

    bias = value.get("bias", "")
    if op.ragged and not op.masked:
        yield "ends = offs.tolist()"
        yield "spans = enumerate(zip([0, *ends], ends))"
        part = f"{a}[:, start:end] @ {b}[start:end]" if op.cut == "k" else f"{a}[start:end] @ {b}[g]"
        part += f" + {bias}[g]" if bias else ""
        result = f"torch.{'stack' if op.cut == 'k' else 'cat'}([{part} for g, (start, end) in spans])"
    else:
        result = f"{a} @ {b}" + (f" + {bias}{'[:, None]' * (len(own['bias'].dims) > 1)}" if bias else "")
        result = f"({result})[m_indices.long(), torch.arange(len(a))]" if op.indexed else result
    if "c" in own:
        rows = f"[:{case.used}]" if op.cut == "m" and not op.masked else ""
        result = f"{case.alpha} * ({result})" + (f" + {case.beta} * {value['c']}{rows}" if case.beta else "")
    yield f"reference = {result}"


def _spread(case: Case, scale: Operand) -> Iterator[str]:
    """Calls that give each element of a block its scale."""
    for dim, side in case.sides(scale).items():
        axis = scale.dims.index(dim) - len(scale.dims)
        yield f".repeat_interleave({side}, {axis}).narrow({axis}, 0, {case.sizes(scale.problem)[dim[0]]})"
