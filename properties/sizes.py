"""Sizes and ranges of sizes, as people write them."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from .checks import check_integer

# The least and the most, both included. None is no limit.
Range = tuple[int, int | None]

_SYNONYMS = {"b": "batch", "groups": "g"}


def dim_named(name: object) -> str:
    word = str(name).strip().lower()
    return _SYNONYMS.get(word, word)


def parse_sizes(given: str | Mapping[str, int]) -> dict[str, int]:
    """Sizes by name, from a mapping or from text such as `M=16, K=64`."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    elif isinstance(given, str) and re.fullmatch(r"[\s,;]*([a-zA-Z][a-zA-Z_]*\s*[=:]\s*\d+(_\d+)*([\s,;]+|$))+", given):
        pairs = [(name, int(size)) for name, size in re.findall(r"([a-zA-Z][a-zA-Z_]*)\s*[=:]\s*([\d_]+)", given)]
    else:
        raise ValueError(f"cannot read the sizes {given!r}; name each, in whole numbers, as in m=16,n=256,k=7168")
    sizes: dict[str, int] = {}
    for name, size in pairs:
        dim = dim_named(name)
        if sizes.setdefault(dim, check_integer(dim, size)) != size:
            raise ValueError(f"{given!r} gives {dim} two values; keep one")
    return sizes


def parse_shapes(given: object) -> tuple[dict[str, int], ...]:
    """One shape or several."""
    several: Iterable[Any] = given if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]
    return tuple(map(parse_sizes, several))


def parse_range(dim: str, given: object) -> Range:
    """From one size, a pair, a `range`, or text such as `1..16`, `17..`, `..16` or `1-16`."""
    ends: list[object] = [given, given]
    if isinstance(given, range) and given.step == 1:
        ends = [given.start, given.stop - 1]
    elif isinstance(given, list | tuple):
        ends = list(given)
    elif isinstance(given, str) and (found := re.fullmatch(r"(\d*)(\.\.|[-–])?(\d*)", re.sub(r"[\s_]", "", given))):
        first, dash, last = found.groups()
        if first or (last and dash == ".."):  # -16 is a negative number
            ends = [int(end) if end else None for end in (first, last if dash else first)]
    if len(ends) != 2 or not all(end is None or type(end) is int for end in ends) or given is None:
        raise ValueError(f"the range of {dim} is {given!r}, but should be as 1..16, 17.., ..16 or 16")
    low = check_integer(f"the least {dim}", ends[0] or 0)
    return low, None if ends[1] is None else check_integer(f"the most {dim}", ends[1], low)


def length(text: str, sizes: Mapping[str, int]) -> int:
    """Of a preset's operand, as in `2*i` or `512 n/128 k/128`: a product of quotients, each rounded up."""

    def product(part: str) -> int:
        return math.prod([sizes[x] if x in sizes else int(x) for x in part.split("*")])

    quotients = (factor.partition("/") for factor in text.split())
    return math.prod([-(-product(whole) // product(per or "1")) for whole, _, per in quotients])


def names_in(text: str) -> list[str]:
    """Of the sizes in such a length."""
    return re.findall("[a-z_]+", text)


def range_text(limits: Range) -> str:
    low, high = limits
    return str(low) if low == high else f"{low or ''}..{'' if high is None else high}"


def sizes_text(sizes: Mapping[str, object]) -> str:
    return ",".join(f"{dim}={size}" for dim, size in sizes.items())
