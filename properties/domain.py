"""A domain: the cases that a kernel claims to accept."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..oracles.formats import format_of
from .case import GPU_CALLS, Case, smallest_case
from .checks import check_choice, check_integer
from .layout import Layout
from .ops import BLOCK_ROWS, Op, Operand, Role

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
USES = ("aliasing", "past_65535", "past_int32", "sizes_past_int32", *GPU_CALLS)
_MOST_IN_A_STEP = 32
_SYNONYMS = {"row_major": "contiguous", "column_major": "transposed", "col_major": "transposed"}


class Domain:
    """What a kernel accepts. Strategies build inside it. Given a layout, multiple or alignment, to refuse is a fault.

    dtypes: names or torch dtypes.
    layouts: the layouts that each operand may have, as `{"a": "contiguous", "b": ["transposed", "padded"]}`.
        An operand that is not named may have any.
    multiples: sizes that come in steps, as `{"k": 16}`. For `m` this holds for each group too.
    align: the bytes that the addresses and strides of `a` and `b` are multiples of. Their rows or columns
        are then dense, as TMA requires.
    without: the uses that the kernel is not made for: "aliasing", "past_65535" (any such size), "past_int32" (a
        tensor that spans 2³¹ elements), "sizes_past_int32" (one dimension that long), "side_stream", "two_streams",
        "graph", "producer" and "other_device".
    """

    def __init__(
        self,
        *,
        dtypes: object = (),
        layouts: Mapping[str, str | Iterable[str]] | None = None,
        multiples: Mapping[str, int] | None = None,
        align: int = 0,
        without: str | Iterable[str] = (),
    ) -> None:
        self._without = sorted({check_choice("use", word, USES) for word in _words(without)})
        self._dtypes = dtype_names(dtypes)
        self._layouts = {name.strip().lower(): _layout_kinds(name, kinds) for name, kinds in (layouts or {}).items()}
        self._multiples = {
            dim.strip().lower(): check_integer(f"the multiple of {dim}", step, 1)
            for dim, step in (multiples or {}).items()
        }
        self._align = check_integer("align", align)
        if align and (align & (align - 1) or not 4 <= align <= 256):
            raise ValueError(f"align is {align}, but should be a power of two from 4 to 256 (bytes)")

    def _keywords(self) -> dict[str, Any]:
        layouts = {name: list(kinds) for name, kinds in self._layouts.items()}
        given = {"dtypes": list(self._dtypes), "layouts": layouts, "multiples": self._multiples}
        more = {"align": self._align, "without": self._without}
        return {name: value for name, value in (given | more).items() if value}

    def __repr__(self) -> str:
        return f"Domain({', '.join(f'{name}={value!r}' for name, value in self._keywords().items())})"


class Space:
    """The cases of one op inside a domain. Raises ValueError if the two do not go together."""

    def __init__(self, op: Op, domain: Domain | None = None) -> None:
        if domain is not None and not isinstance(domain, Domain):
            raise ValueError(f"domain is {domain!r}, but should be a gemmcheck.Domain")
        self.op = op
        self._domain = domain = domain or Domain()
        self.declared = domain._keywords()
        self.align, self.without = domain._align, frozenset(domain._without)
        self.dtypes = domain._dtypes or op.dtypes
        for dtype in self.dtypes:
            check_choice(f"dtype of {op.name}", dtype, op.dtypes)
        for dim in domain._multiples:
            check_choice(f"size of {op.name}", dim, op.dims)
            if dim in ("g", "batch") and self.multiple(dim) > _MOST_IN_A_STEP:
                raise ValueError(f"{dim} cannot come in steps of {self.multiple(dim)}; the most is {_MOST_IN_A_STEP}")
        for name, kinds in domain._layouts.items():
            check_choice(f"operand of {op.name}", name, (operand.name for operand in op.operands))
            allowed = self.layouts(next(operand for operand in op.operands if operand.name == name))
            for kind in kinds:
                if kind not in allowed:
                    because = f" when it is aligned to {self.align} bytes" if self.align else ""
                    raise ValueError(f"{name} of {op.name} cannot be {kind}{because}; leave that layout out")
        if op.most_rows:
            a = Layout(transposed="transposed" in self.layouts(op.operands[0]))
            step = self.step("m", smallest_case(op, self.dtypes[0]), {"a": a, "b": Layout()})
            if step > op.most_rows:
                raise ValueError(
                    f"this domain makes m a multiple of {step}, but {op.name} has at most {op.most_rows} rows"
                )

    @property
    def promises(self) -> bool:
        """Whether to refuse a case is a fault. Dtypes are how people choose rows, and `without` only takes away."""
        return bool(self.declared.keys() - {"dtypes", "without"})

    def multiple(self, dim: str) -> int:
        return math.lcm(self._domain._multiples.get(dim, 1), BLOCK_ROWS if dim == "m" and self.op.indexed else 1)

    def layouts(self, operand: Operand) -> frozenset[str]:
        """The kinds of layout that an operand may have and combine."""
        kinds = set(self._domain._layouts.get(operand.argument, LAYOUTS))
        if "transposed" not in kinds:
            kinds.add("contiguous")
        if len(operand.dims) < 3:
            kinds.discard("interleaved")
        if operand.role is Role.INDEX:
            kinds -= {"transposed", "padded", "broadcast"}
        elif operand.role is Role.OUTPUT:
            kinds.discard("broadcast")
        elif operand.role is Role.FACTOR and self.align:
            kinds -= {"stepped", "misaligned"} if self.align >= 16 else {"stepped"}
            if len(operand.dims) < 3:
                kinds.discard("broadcast")
        return frozenset(kinds)

    def step(self, dim: str, case: Case, layouts: Mapping[str, Layout]) -> int:
        """What a size must be a multiple of in these layouts."""
        return math.lcm(self.multiple(dim), self.aligned_by(dim, case, layouts) or 1)

    def aligned_by(self, dim: str, case: Case, layouts: Mapping[str, Layout]) -> int:
        """Where a row of this size has no padding, the elements that it must come in to be aligned; otherwise 0."""
        for operand in self.op.operands:
            if self.align and operand.role is Role.FACTOR and "padded" not in self.layouts(operand):  # noqa: SIM102
                if operand.dims[-2 if layouts[operand.argument].transposed else -1] == dim:
                    return max(self.align // case.itemsize(operand), 1)
        return 0

    def __contains__(self, case: Case) -> bool:
        return (
            case.dtype in self.dtypes
            and (case.b_dtype or case.dtype) in self.dtypes
            and all(size % self.multiple(dim) == 0 for dim in self.op.dims for size in case.extents(dim))
            and all(rows % self.multiple("m") == 0 for rows in case.groups)
            and all(self._holds_operand(case, operand) for operand in case.operands)
            and not (self.without and self.without & uses(case))
            and (case.fence != "close_after" or self._takes_offsets)
            and all(earlier in self for earlier in case.before)
        )

    @property
    def _takes_offsets(self) -> bool:
        return self.align <= 16 and all("offset" in self.layouts(operand) for operand in self.op.operands)

    def plainest(self, case: Case, operand: Operand) -> Case:
        """With an operand in the plainest layout that is allowed."""
        layouts = (Layout(transposed=flag, align=align) for flag in (False, True) for align in (0, self.align))
        options = (case.with_layout(operand.name, layout) for layout in layouts)
        return next((option for option in options if self._holds_operand(option, operand)), case)

    def _holds_operand(self, case: Case, operand: Operand) -> bool:
        layout, allowed = case.layout(operand.name), self.layouts(operand)
        if not allowed >= {*case.layout_kinds(operand), "transposed" if layout.transposed else "contiguous"}:
            return False
        if not self.align or operand.role is not Role.FACTOR:
            return True
        if layout.transposed and len(case.placement(operand).shape) == 1:  # its one row is not dense
            return False
        place = case.placement(operand, all_dims=True)
        outer = list(place.stride)
        dense = outer.pop(-2 if layout.transposed else -1) == 1 and outer[-1] != 0
        return dense and all(n * place.itemsize % self.align == 0 for n in (place.offset, *outer))


def uses(case: Case) -> set[str]:
    longest = max((size for dim in case.spec.dims for size in case.extents(dim)), default=0)
    holds = {
        "aliasing": case.aliased,
        "past_int32": case.reach >= 2**31,
        "past_65535": longest > 65_535,
        "sizes_past_int32": longest >= 2**31,
        case.calls: case.calls in GPU_CALLS,
    }
    return {name for name, present in holds.items() if present}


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
