"""The fixed shapes of the usual test. A `Case` gives a trial's sizes and layouts, but not its values."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from gemmcheck.properties.case import Case
from gemmcheck.properties.groupings.row_indices import BLOCK_ROWS
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.ops import Op, Role
from gemmcheck.properties.space import Space

# M, N and K: one token, a square, a decoding step, nothing round, and several tiles each way.
SHAPES = ((1, 64, 32), (128, 128, 128), (16, 256, 512), (100, 90, 70), (256, 192, 256))


def trials(space: Space) -> Iterator[Case]:
    """Each shape in each dtype, where the domain holds it. Operands are contiguous, or transposed if they must be."""
    for shape, dtype in product(SHAPES, space.dtypes):
        case = Case(op=space.op.name, dtype=dtype, **_sizes(space.op, *shape))
        for operand in case.operands:
            column_major = space.op.name == "skinny_mm" and operand.name == "b"  # the weight of an nn.Linear
            allowed = space.layouts(operand)
            if "contiguous" not in allowed or (column_major and "transposed" in allowed):
                case = case.with_layout(operand.name, Layout(transposed=operand.role is not Role.INDEX))
        if case in space:
            yield case


def describe(case: Case) -> str:
    return f"{case.op} {case.dtype} {case.describe_sizes()}"


def _sizes(op: Op, m: int, n: int, k: int) -> dict[str, Any]:
    """A batch has two matrices. Groups and problems come in threes or twos, of unequal size."""
    if "problems" in op.fields:
        return {"problems": ((m, n, k), (64, 32, 48)), "alpha": 0.5, "beta": 2.0}
    if "groups" in op.fields:
        groups = (m, 2 * m // 3 + 1, m // 4 + 1)
        return {"m": sum(groups), "n": n, "k": k, "groups": groups}
    if "blocks" in op.fields:
        rows = [(group, min(m - top, BLOCK_ROWS)) for group in range(2) for top in range(0, m, BLOCK_ROWS)]
        return {"g": 2, "n": n, "k": k, "blocks": tuple(rows)}
    sizes = {"m": min(m, op.most_rows or m), "n": n, "k": k}
    return sizes | ({"batch": 2} if "batch" in op.fields and not op.scaled else {})
