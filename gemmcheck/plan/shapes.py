"""Shapes that the user asks for."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..properties.case import Case, smallest_case
from ..properties.checks import check_choice
from ..properties.moves.resizing import resized
from ..properties.moves.sizing import plainest, with_a_product
from ..properties.space import Space
from .leads import draw
from .rounds import Brief


def check_shape(sizes: Mapping[str, int], space: Space) -> None:
    for dim, size in sizes.items():
        check_choice(f"size of {space.op.name}", dim, space.op.dims)
        if size % space.multiple(dim):
            raise ValueError(f"the shape has {dim}={size}, but {dim} must be a multiple of {space.multiple(dim)}")
        if not space.allows(dim, size) and not (dim == "m" and space.op.most_rows):
            raise ValueError(f"the shape has {dim}={size}, which lies outside the range of {dim}")
    smallest = smallest_case(space.op, space.dtypes[0])
    resized(smallest, dict.fromkeys(space.op.dims, 1) | dict(sizes)).check_size()


def cases_of_shapes(brief: Brief) -> list[list[Case]]:
    """For each shape that was asked for."""
    drawn = draw(brief.space, brief.dtype, brief.settings.effort.extent, f"{brief.seed} shapes")
    return [list(cases_of_shape(sizes, brief.space, drawn)) for sizes in brief.settings.shapes]


def cases_of_shape(sizes: Mapping[str, int], space: Space, drawn: Iterator[Case]) -> Iterator[Case]:
    """Cases of this shape: three as plain as the domain allows, then three as drawn."""
    wanted: list[str | None] = ["signs", "integers", "normal", None, None, None]
    for _, case in zip(range(200), drawn, strict=False):
        if case.empty:
            continue
        case = resized(case, sizes, space.multiple("group"))
        if wanted[0]:
            case = with_a_product(plainest(replace(case, values=space.family(wanted[0])), space), space)
        if case in space and case.fits:
            yield case
            wanted.pop(0)
            if not wanted:
                return
