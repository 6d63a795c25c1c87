"""What many cases of an op have in common, worked out once. Each function takes the op's name."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from ...oracles.precision import DECLARATIONS
from ..checks import check_choice
from ..encodings.block_scales import check_block_size
from ..encodings.floats import FLOATS
from ..layout import PLAIN, Layout
from ..ops import Operand, Role
from ..values.families import families_of
from ..values.ranges import OPERANDS, read_range
from .spec import op_named


@lru_cache(maxsize=2**12)
def check_choices(
    op: str,
    dtype: str,
    b_dtype: str | None,
    out_dtype: str,
    values: str,
    block_size: tuple[int, int],
    precision: tuple[str, ...],
) -> None:
    spec = op_named(op)
    check_choice("dtype", dtype, spec.dtypes)
    check_choice("b_dtype", b_dtype or dtype, (*spec.dtypes, *spec.pinned.get("b_dtype", ())))
    check_choice("out_dtype", out_dtype, (*FLOATS, *spec.pinned.get("out_dtype", ())))
    check_choice("value family", values, families_of(spec))
    check_block_size(block_size)
    for name in precision:
        check_choice("precision", name, DECLARATIONS)


@lru_cache(maxsize=2**6)
def checked_ranges(op: str, ranges: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    """In order of name, each in its usual spelling."""
    own = [
        x.argument for x in op_named(op).operands if x.argument in OPERANDS or x.described or x.role is Role.GRADIENT
    ]
    return tuple(sorted((check_choice(f"operand of {op}", x, own), str(read_range(x, text))) for x, text in ranges))


@lru_cache(maxsize=2**6)
def operands_of(op: str, problems: Sequence[int | None]) -> tuple[Operand, ...]:
    return tuple(each for problem in problems for each in _of_one(op, problem))


@lru_cache(maxsize=2**10)
def _of_one(op: str, problem: int | None) -> tuple[Operand, ...]:
    return tuple(replace(each, problem=problem) for each in op_named(op).operands)


@lru_cache(maxsize=2**10)
def unusual_layouts(
    op: str, problems: Sequence[int | None], layouts: tuple[tuple[str, Layout], ...]
) -> tuple[tuple[str, Layout], ...]:
    """The last layout of each operand, in order of name, unless it is plain. Raises ValueError if one cannot be."""
    operands = {operand.name: operand for operand in operands_of(op, problems)}
    for name, layout in layouts:
        operand = operands.get(name) or operands[check_choice("operand", name, operands)]
        dims = 0 if operand.role in (Role.INDEX, Role.OUTPUT) else len(operand.dims)
        if any(dim >= dims for dim in layout.broadcast):
            raise ValueError(f"{name} cannot broadcast along {list(layout.broadcast)}")
    return tuple(sorted(item for item in dict(layouts).items() if item[1] != PLAIN))
