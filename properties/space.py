"""A space: the cases of one op that lie inside a domain."""

import math
from collections.abc import Mapping
from typing import Any

from ..oracles.formats import FORMATS
from .case import Case, smallest_case
from .checks import check_choice
from .contents import Contents
from .domain import LAYOUTS, Domain
from .encodings.floats import FLOATS
from .layout import Layout, round_up
from .ops import Op, Operand, Role
from .sizes import sizes_text

_MOST_IN_A_STEP = 32
_NO_LIMIT = 2**62
_SIDES = (128, 128, 128, 64, 64, 32, 32, 256)
# The plain value comes first, and each as often as it should be drawn.
_USUAL: dict[str, tuple[Any, ...]] = {
    "alpha": (1.0, 1.0, 1.0, 2.0, -0.5, -1.0, 0.1, 0.0),
    "beta": (0.0, 0.0, 0.0, 1.0, 1.0, -2.0, 0.5, 0.3),
    "block_size": tuple((bn, bk) for bn in _SIDES for bk in _SIDES),
    "group_size": (128, 128, 64, 32, 32),
    "scaling": (1.0, 1.0, 2.0, 0.5, 2.5, 0.3),
    "out_dtype": FLOATS[::-1],
}


class Space:
    """The cases of one op inside a domain. Raises ValueError if the two do not go together."""

    def __init__(self, op: Op, domain: Domain | None = None, pins: Mapping[str, tuple[Any, ...]] | None = None) -> None:
        """`pins` come on top of the op's own."""
        if domain is not None and not isinstance(domain, Domain):
            raise ValueError(f"domain is {domain!r}, but should be a gemmcheck.Domain")
        self.op, self.pins = op, op.pinned | dict(pins or {})
        self._domain = domain = domain or Domain()
        self.declared = domain._keywords()
        self.align, self.without = domain._align, frozenset(domain._without)
        self.dtypes = domain._dtypes or op.dtypes
        self.shapes = domain._shapes
        self._multiples = {
            dim: math.lcm(domain._multiples.get(dim, 1), op.grouping.multiple(op, dim)) for dim in op.dims
        }
        self._multiples["group"] = math.lcm(
            *(self._multiples[x] for x in op.dims if op.grouping.extent_of(x) == "group")
        )
        self._layouts: dict[str, frozenset[str]] = {}
        for dtype in self.dtypes:
            check_choice(f"dtype of {op.name}", dtype, op.dtypes, f"or say a_dtype={dtype} in the spec")
        self._contents = Contents(op, domain, self.dtypes, self.pins)
        self.families, self.value_ranges = self._contents.families, self._contents.ranges
        self.without |= frozenset(() if self._contents.may_alias else ("aliasing",))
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
        self._check_limits()
        self._constrained = [dim for dim in op.extents if self.multiple(dim) > 1 or self.limits(dim) != (0, _NO_LIMIT)]
        if op.most_rows:
            a = Layout(transposed="transposed" in self.layouts(op.operands[0]))
            step = self.step("m", smallest_case(op, self.dtypes[0]), {"a": a, "b": Layout()})
            if step > op.most_rows:
                raise ValueError(
                    f"this domain makes m a multiple of {step}, but {op.name} has at most {op.most_rows} rows"
                )

    def _check_limits(self) -> None:
        op = self.op
        for dim in self._domain._ranges:
            check_choice(f"size of {op.name}", dim, op.extents, "or name an operand")
            if self.least(dim) > self.limits(dim)[1]:
                step = f" that is a multiple of {self.multiple(dim)}" if self.multiple(dim) > 1 else ""
                raise ValueError(f"the range of {dim} holds no size above 0{step} that {op.name} can have; widen it")
        for shape in self.shapes:
            for dim, size in shape.items():
                if not self.allows(check_choice(f"size of {op.name}", dim, op.dims), size):
                    why = f", which comes in steps of {self.multiple(dim)}" * bool(size % self.multiple(dim))
                    raise ValueError(
                        f"the shape {sizes_text(shape)} lies outside the multiple or the range of {dim}{why}"
                    )
        op.grouping.check_space(self)

    @property
    def promises(self) -> bool:
        """Whether to refuse a case is a fault. Dtypes are how people choose rows; uses and values only take away."""
        return bool(self._domain._ranges or self.declared.keys() - {"dtypes", "without", "values", "ranges"})

    def family(self, wanted: str) -> str:
        """That family of values, or else the nearest that is allowed."""
        return self._contents.family(wanted)

    def smallest(self, dtype: str, **fields: Any) -> Case:
        """What every case of the space is made from. It has no sizes yet."""
        return smallest_case(self.op, dtype, values=self.family("signs"), ranges=self.value_ranges, **fields)

    def multiple(self, dim: str) -> int:
        """Of a size, or of "group": each group's own."""
        return self._multiples.get(dim, 1)

    @property
    def limited(self) -> bool:
        return bool(self.shapes or self._domain._ranges)

    def limits(self, dim: str) -> tuple[int, int]:
        least, usual = self.op.grouping.limits(dim)
        listed = max((shape.get(dim, 0) for shape in self.shapes), default=0)
        low, high = self._domain._ranges.get(dim, (0, usual and max(usual, listed)))
        most = (self.op.most_rows if dim == "m" else None) or _NO_LIMIT
        return max(low, least), most if high is None else min(high, most)

    def least(self, dim: str) -> int:
        """The smallest size but 0."""
        return round_up(max(self.limits(dim)[0], 1), self.multiple(dim))

    def allows(self, dim: str, size: int) -> bool:
        low, high = self.limits(dim)
        return low <= size <= high and size % self.multiple(dim) == 0

    def shapes_of(self, case: Case) -> list[dict[str, int]]:
        """The listed shapes that the case has; in a list of problems, that the first has."""
        sizes = (case.sizes_by_output or [case.sizes()])[0]
        return [shape for shape in self.shapes if all(sizes.get(dim, size) == size for dim, size in shape.items())]

    def choices(self, field: str, dtype: str) -> tuple[Any, ...]:
        """The values to draw for a field of a case that is no size."""
        op = self.op
        if field in self.pins:
            return tuple(None if field == "b_dtype" and x == dtype else x for x in self.pins[field])
        if field == "b_dtype":
            return (*[None] * 7, *(other for other in self.dtypes if other != dtype))
        whole = field in ("alpha", "beta") and any(FORMATS[x].integer for x in op.pinned.get("out_dtype", ()))
        return tuple(value for value in op.grouping.options.get(field) or _USUAL[field] if not (whole and value % 1))

    def layouts(self, operand: Operand) -> frozenset[str]:
        """The kinds of layout that an operand may have and combine."""
        if operand.argument not in self._layouts:
            self._layouts[operand.argument] = self._layouts_of(operand)
        return self._layouts[operand.argument]

    def _layouts_of(self, operand: Operand) -> frozenset[str]:
        if operand.described and (operand.described.contiguous or not operand.described.lengths):
            return frozenset({"contiguous"})
        kinds = set(self._domain._layouts.get(operand.argument, LAYOUTS))
        if "transposed" not in kinds:
            kinds.add("contiguous")
        if len(operand.dims) < 3:
            kinds.discard("interleaved")
        if len(operand.dims) < 2:
            kinds = kinds - {"transposed", "padded"} | {"contiguous"}
        if operand.role is Role.INDEX or operand.role is Role.OUTPUT:
            kinds.discard("broadcast")
        elif operand.role is Role.FACTOR and self.align:
            kinds -= {"stepped", "misaligned"} if self.align >= 16 else {"stepped"}
            if len(operand.dims) < 3:
                kinds.discard("broadcast")
        return frozenset(kinds)

    def step(self, dim: str, case: Case, layouts: Mapping[str, Layout]) -> int:
        """What a size must be a multiple of in these layouts."""
        group = case.group_size if "whole_groups" in self.pins and dim in self.op.grouped_dims else 1
        return math.lcm(self.multiple(dim), group, self.aligned_by(dim, case, layouts) or 1)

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
            and (case.b_dtype or case.dtype) in self.pins.get("b_dtype", self.dtypes)
            and all(getattr(case, name) in values for name, values in self.pins.items() if name != "b_dtype")
            and all(self.allows(dim, size) for dim in self._constrained for size in case.extents(dim))
            and (not self.shapes or self._holds_shapes(case))
            and all(self._holds_operand(case, operand) for operand in case.operands)
            and not (self.without and self.without & uses(case))
            and (case.fence != "close_after" or self._takes_offsets)
            and self._contents.hold(case)
            and all(earlier in self for earlier in case.before)
        )

    def _holds_shapes(self, case: Case) -> bool:
        each = case.sizes_by_output or [case.sizes()]
        return all(any(sizes.items() >= shape.items() for shape in self.shapes) for sizes in each)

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
        case.calls: case.way.on_gpu,
    }
    return {name for name, present in holds.items() if present}
