"""Shapes that the user asks for."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..properties.case import Case, smallest_case
from ..properties.checks import check_choice, check_integer
from ..properties.domain import Space
from ..properties.resizing import resized
from .sizing import plainest

_SYNONYMS = {"b": "batch", "groups": "g"}


def parse_sizes(given: str | Mapping[str, int]) -> dict[str, int]:
    """Sizes by name, from a mapping or from text such as `M=16, K=64`."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    elif isinstance(given, str) and re.fullmatch(r"[\s,;]*([a-zA-Z]+\s*[=:]\s*\d+(_\d+)*([\s,;]+|$))+", given):
        pairs = [(name, int(size)) for name, size in re.findall(r"([a-zA-Z]+)\s*[=:]\s*([\d_]+)", given)]
    else:
        raise ValueError(f"cannot read the sizes {given!r}; name each, in whole numbers, as in m=16,n=256,k=7168")
    sizes: dict[str, int] = {}
    for name, size in pairs:
        dim = _SYNONYMS.get(str(name).lower(), str(name).lower())
        if sizes.setdefault(dim, check_integer(dim, size)) != size:
            raise ValueError(f"{given!r} gives {dim} two values; keep one")
    return sizes


def check_shape(sizes: Mapping[str, int], space: Space) -> None:
    for dim, size in sizes.items():
        check_choice(f"size of {space.op.name}", dim, space.op.dims)
        if size % space.multiple(dim):
            raise ValueError(f"the shape has {dim}={size}, but {dim} must be a multiple of {space.multiple(dim)}")
    smallest = smallest_case(space.op, space.dtypes[0])
    resized(smallest, dict.fromkeys(space.op.dims, 1) | dict(sizes)).check_size()


def cases_of_shape(sizes: Mapping[str, int], space: Space, drawn: Iterator[Case]) -> Iterator[Case]:
    """Cases of this shape: three as plain as the domain allows, then three as drawn."""
    wanted: list[str | None] = ["signs", "integers", "normal", None, None, None]
    for _, case in zip(range(200), drawn, strict=False):
        if case.empty:
            continue
        case = resized(case, sizes, space.multiple("m"))
        if wanted[0]:
            case = plainest(replace(case, values=wanted[0]), space)
        if case in space and case.fits:
            yield case
            wanted.pop(0)
            if not wanted:
                return
