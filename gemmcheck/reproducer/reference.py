"""The lines of a reproducer that compute the true result, in fp64 and apart from the oracle."""

from collections.abc import Iterator

from ..properties.case import Case
from ..properties.encodings import encoding_of
from ..properties.encodings.block_scales import scaled_source
from ..properties.ops import Role


def reference(case: Case, problem: int) -> Iterator[str]:
    op = case.spec
    own = {x.argument: x for x in case.operands if x.problem in (None, problem) and x.role is not Role.INDEX}
    value = {name: encoding_of(case.format(x)).decoded_source(x.name) for name, x in own.items()}
    for scale in (x for x in own.values() if x.role is Role.SCALE):
        statement, value[scale.argument[0]] = scaled_source(case, scale, value[scale.argument[0]])
        yield statement
    a, b = value["a"], value["b"] + ".mT" * (op.b_dims == ("n", "k"))

    *statements, result = op.grouping.reference_source(a, b, value.get("bias", ""))
    yield from statements
    if "c" in own:
        rows = f"[{kept}]" if (kept := op.grouping.slice_source(case)) else ""
        result = f"{case.alpha} * ({result})" + (f" + {case.beta} * {value['c']}{rows}" if case.beta else "")
    yield f"reference = {result}"
