"""Block scales: a factor of any encoding times an fp32 tensor, each element of which covers a block of it.

A scale for a row, a channel or a whole tensor is a block that spans a dimension. Their values are a matter of
the family, and are in `values/scale_values.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ...oracles.formats import FP32

if TYPE_CHECKING:
    from ..case import Case
    from ..ops import Operand

SCALE_FORMAT = FP32

# The sides of the part of an operand that one scale covers, in the operand's own order. None is a whole dimension.
Block = tuple[int | None, int | None]


def scale_dims(dims: tuple[str, ...], block: Block, spanned: Callable[[str], str]) -> tuple[str, ...]:
    """From those of its factor. `spanned` names what stands for a dimension that a block spans."""

    def counted(dim: str, side: int | None) -> str:
        return spanned(dim) if side is None else dim if side == 1 else f"{dim}_blocks"

    return (*dims[:-2], *map(counted, dims[-2:], block))


def check_block_size(block_size: tuple[int, int]) -> None:
    if any(side < 32 or side & (side - 1) for side in block_size):
        raise ValueError(f"block_size is {block_size}, but each side should be a power of two from 32")


def scale_sizes(case: Case, scale: Operand) -> dict[str, int]:
    """The case's, and those of the dimensions that only a scale has."""
    sizes = case.sizes(scale.problem)
    return sizes | {"one": 1} | {dim: -(-sizes[dim[0]] // side) for dim, side in case.sides(scale).items()}


def scale_edges(case: Case, scale: Operand) -> Iterator[str]:
    for blocks, side in case.sides(scale).items():
        yield f"scale block along {blocks[0]}: {side}"
        if any(size > side and size % side for size in case.extents(blocks[0])):
            yield f"scale block along {blocks[0]}: a partial one after others"


def scaled_source(case: Case, scale: Operand, factor: str) -> tuple[str, str]:
    """For a reproducer: a statement that gives each element its scale, and an expression for the scaled factor."""
    name, spread = f"s{scale.argument[0]}", f"{scale.name}.double()"
    for dim, side in case.sides(scale).items():
        axis = scale.dims.index(dim) - len(scale.dims)
        spread += f".repeat_interleave({side}, {axis}).narrow({axis}, 0, {case.sizes(scale.problem)[dim[0]]})"
    of_group = "[:, g, None]" if scale.dims[-1] == "g" else "[g]" if scale.dims[-2] == "g" else ""
    return f"{name} = {spread}", f"({factor} * {name}{of_group})"
