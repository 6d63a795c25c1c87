"""A domain: the cases that a kernel claims to accept."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ..oracles.formats import format_of
from .checks import check_choice, check_integer
from .sizes import Range, dim_named, parse_range, parse_shapes
from .values.choosing import KINDS, NO, SYNONYMS, parse_values
from .values.ranges import ValueRange, operand_named, parse_value_range
from .ways import GPU_WAYS

LAYOUTS = (
    "contiguous",
    "transposed",
    "interleaved",
    "padded",
    "stepped",
    "broadcast",
    "offset",
    "misaligned",
)
# What a kernel may be excused from.
USES = ("aliasing", "past_65535", "past_int32", "sizes_past_int32", *GPU_WAYS)
_SYNONYMS = {"row_major": "contiguous", "column_major": "transposed", "col_major": "transposed"}


class Domain:
    """What a kernel accepts. Strategies build inside it. Given sizes or layouts, to refuse is a fault.

    dtypes: names or torch dtypes.
    layouts: the layouts that each operand may have, as `{"a": "contiguous", "b": ["transposed", "padded"]}`.
        An operand that is not named may have any.
    multiples: sizes that come in steps, as `{"k": 16}`. Where offsets cut that size, it holds for each group too.
    ranges: the least and the most of a size, as `{"m": (1, 16), "k": "64.."}`. "group" is each group's own size.
        Or of an operand's values, as `{"a": (0, None), "scales": "2^-10..2^10,power_of_two", "bias": "positive"}`.
    values: the only families of values that it takes, as "finite"; or those that it does not, as "no_nan".
    shapes: the only sizes that it takes, as `["n=256,k=7168", {"n": 512, "k": 2048}]`. Those left out are free.
    align: the bytes that the addresses and strides of `a` and `b` are multiples of. Their rows or columns
        are then dense, as TMA requires.
    without: the uses that the kernel is not made for: "aliasing", "past_65535" (any such size), "past_int32" (a
        tensor that spans 2³¹ elements), "sizes_past_int32" (one dimension that long), and each way of calling on a
        GPU, by its name in docs/search.md.
    """

    def __init__(
        self,
        *,
        dtypes: object = (),
        layouts: Mapping[str, str | Iterable[str]] | None = None,
        multiples: Mapping[str, int] | None = None,
        align: int = 0,
        without: str | Iterable[str] = (),
        ranges: Mapping[str, object] | None = None,
        shapes: Iterable[str | Mapping[str, int]] = (),
        values: str | Iterable[str] = (),
    ) -> None:
        for name, value in (("layouts", layouts), ("multiples", multiples), ("ranges", ranges)):
            if value is not None and not isinstance(value, Mapping):
                raise ValueError(f"{name} is {value!r}, but should map each name to its value")
        self._ranges: dict[str, Range] = {}
        self._value_ranges: dict[str, ValueRange] = {}
        self._b_as_a_size: Range | None = None  # if it reads as one too
        for name, ends in (ranges or {}).items():
            self._add_range(name, ends)
        self._shapes = parse_shapes(shapes)
        kinds = [word for word in _words(without) if SYNONYMS.get(word, word) in KINDS]
        self._values = parse_values([*_words(values), *(NO + word for word in kinds)])
        self._without = sorted({check_choice("use", word, USES) for word in _words(without) if word not in kinds})
        self._dtypes = dtype_names(dtypes)
        self._layouts = {name.strip().lower(): _layout_kinds(name, kinds) for name, kinds in (layouts or {}).items()}
        self._multiples = {
            dim_named(dim): check_integer(f"the multiple of {dim}", step, 1) for dim, step in (multiples or {}).items()
        }
        self._align = check_integer("align", align)
        if align and (align & (align - 1) or not 4 <= align <= 256):
            raise ValueError(f"align is {align}, but should be a power of two from 4 to 256 (bytes)")

    def _add_range(self, name: str, ends: object) -> None:
        if not (operand := operand_named(name)):
            if dim_named(name) in ("alpha", "beta"):
                raise ValueError(f"{name} has no range; list its values in the spec, as in {dim_named(name)}=0/1")
            self._ranges[dim_named(name)] = parse_range(name, ends)
            return
        if operand == "b":
            with suppress(ValueError):
                self._b_as_a_size = parse_range(name, ends)
        self._value_ranges[operand] = self._value_ranges.get(operand, ValueRange()) & parse_value_range(name, ends)

    def _keywords(self) -> dict[str, Any]:
        layouts = {name: list(kinds) for name, kinds in self._layouts.items()}
        given = {"dtypes": list(self._dtypes), "layouts": layouts, "multiples": self._multiples}
        more: dict[str, Any] = {"align": self._align, "without": self._without}
        ranges = {dim: list(ends) for dim, ends in self._ranges.items()}
        more["ranges"] = ranges | {name: str(limits) for name, limits in self._value_ranges.items()}
        more |= {"shapes": list(self._shapes), "values": list(self._values)}
        return {name: value for name, value in (given | more).items() if value}

    def __repr__(self) -> str:
        return f"Domain({', '.join(f'{name}={value!r}' for name, value in self._keywords().items())})"


def dtype_names(dtypes: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(format_of(dtype).name for dtype in _several(dtypes)))


def _several(value: object) -> list[object]:
    """One thing, several, or several in one string."""
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [word for item in items for word in re.split(r"[\s,+]+", str(item)) if word]


def _words(value: object) -> list[str]:
    return [str(word).lower().replace("-", "_") for word in _several(value)]


def _layout_kinds(name: str, kinds: object) -> tuple[str, ...]:
    words = _words(kinds)
    if not words:
        raise ValueError(f"no layout is given for {name}; choose from {', '.join(LAYOUTS)}")
    return tuple(check_choice("layout", _SYNONYMS.get(word, word), LAYOUTS) for word in words)
