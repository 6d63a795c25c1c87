"""A case: the plain data from which one call's operands are built, the same on any machine."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from ..oracles.formats import FP32, Format, format_of
from .checks import check_choice, check_integer
from .families import families_of
from .layout import PLAIN, Layout, Placement
from .ops import BLOCK_ROWS, FLOATS, Grouping, Op, Operand, Role, op_named

# Judging takes about 100 bytes for each element of the operands and the output.
MAX_ELEMENTS = 2**27
MAX_SPAN = 2**30
MAX_GROUPS = 2**16

CALLS = ("once", "twice")
_COMMON = ("op", "dtype", "layouts", "values", "seed", "calls")


@dataclass(frozen=True, kw_only=True, repr=False)
class Case:
    """One call of an op. Draw it from `cases` or read it with `from_dict`, and build it with `tensors`.

    docs/formats.md says which fields each op has.
    """

    op: str
    dtype: str
    m: int = 0
    n: int = 0
    k: int = 0
    batch: int = 1
    rank: int = 2  # of `a`, where leading dimensions are optional
    groups: tuple[int, ...] = ()  # each group's rows; the rest of `m` is unused
    g: int = 0
    blocks: tuple[tuple[int, int], ...] = ()  # each block's group, and its rows before the padding
    problems: tuple[tuple[int, int, int], ...] = ()  # each m, n, k
    alpha: float = 1.0
    beta: float = 0.0
    block_size: tuple[int, int] = (128, 128)
    out_dtype: str = "bf16"
    b_dtype: str | None = None  # if it is not `dtype`
    layouts: tuple[tuple[str, Layout], ...] = ()  # of the operands that are not plain
    values: str = "signs"
    seed: int = 0
    calls: str = "once"
    precision: tuple[str, ...] = ()  # the declarations that its exact values are cut to fit

    def __post_init__(self) -> None:
        self._check_fields()
        self._check_sizes()
        operands = {operand.name: operand for operand in self.operands}
        for name, layout in self.layouts:
            operand = operands[check_choice("operand", name, operands)]
            dims = 0 if operand.role in (Role.INDEX, Role.OUTPUT) else len(operand.dims)
            if any(dim >= dims for dim in layout.broadcast):
                raise ValueError(f"{name} cannot broadcast along {list(layout.broadcast)}")
        unusual = sorted(item for item in dict(self.layouts).items() if item[1] != PLAIN)
        object.__setattr__(self, "layouts", tuple(unusual))

    def _check_fields(self) -> None:
        spec = self.spec
        for field in fields(self):
            if field.name not in (*_COMMON, "precision", *spec.fields) and getattr(self, field.name) != field.default:
                raise ValueError(f"{self.op} has no {field.name}, only {', '.join(spec.fields)}")
        check_choice("dtype", self.dtype, spec.dtypes)
        check_choice("b_dtype", self.b_dtype or self.dtype, spec.dtypes)
        check_choice("out_dtype", self.out_dtype, FLOATS)
        check_choice("value family", self.values, families_of(spec))
        check_choice("way to call", self.calls, CALLS)
        for name in ("m", "n", "k", "batch", "rank", "g", "seed"):
            check_integer(name, getattr(self, name))
        for name in ("alpha", "beta"):
            if type(factor := getattr(self, name)) not in (int, float) or not math.isfinite(factor):
                raise ValueError(f"{name} is {factor!r}, but should be a finite number")
        for name, width, rows in (
            ("groups", len(self.groups), [self.groups]),
            ("blocks", 2, self.blocks),
            ("problems", 3, self.problems),
            ("block_size", 2, [self.block_size]),
        ):
            for row in rows:
                if not isinstance(row, tuple) or len(row) != width:
                    raise ValueError(f"{name} holds {row!r}, but should hold {width} numbers there")
                for number in row:
                    check_integer(f"a number in {name}", number)

    def _check_sizes(self) -> None:
        if sum(self.groups) > self.m:
            raise ValueError(f"the groups hold {sum(self.groups)} rows, but m is {self.m}")
        if any(rows > BLOCK_ROWS or (rows and group >= self.g) for group, rows in self.blocks):
            raise ValueError(f"each block needs a group below g={self.g}, and at most {BLOCK_ROWS} rows")
        if any(side < 32 or side & (side - 1) for side in self.block_size):
            raise ValueError(f"block_size is {self.block_size}, but each side should be a power of two from 32")
        if self.spec.most_rows and not 1 <= self.m <= self.spec.most_rows:
            raise ValueError(f"m is {self.m}, but {self.op} takes 1 to {self.spec.most_rows} rows")
        if not 1 <= self.rank <= 3 or any(size != 1 for size in (self.batch, self.m)[: self._dropped_dims]):
            raise ValueError(f"a cannot have rank {self.rank} with batch={self.batch} and m={self.m}")

    def __repr__(self) -> str:
        names = ("op", "dtype", *self.spec.fields, *_COMMON[2:])
        return f"Case({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @property
    def spec(self) -> Op:
        return op_named(self.op)

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        """Every tensor of the call."""
        if not self.spec.listed:
            return self.spec.operands
        return tuple(replace(each, problem=i) for i in range(len(self.problems)) for each in self.spec.operands)

    def sizes(self, problem: int | None = None) -> dict[str, int]:
        """The sizes by name. A list of problems has only `g`, unless one of them is chosen."""
        if self.spec.listed:
            own = {} if problem is None else dict(zip("mnk", self.problems[problem], strict=True))
            return {"g": len(self.problems)} | own
        derived = {"g": len(self.groups)} if self.spec.ragged else {}
        derived |= {"m": BLOCK_ROWS * len(self.blocks)} if self.spec.indexed else {}
        return {dim: derived.get(dim, getattr(self, dim)) for dim in self.spec.dims}

    def extents(self, dim: str) -> list[int]:
        """The size of that name, or each problem's."""
        if self.spec.listed and dim != "g":
            return [problem["mnk".index(dim)] for problem in self.problems]
        return [self.sizes()[dim]]

    @property
    def products(self) -> list[tuple[int, int, int]]:
        """The m, n and k of each product in one matrix of the batch."""
        if self.spec.listed:
            return list(self.problems)
        grouped = self.spec.ragged or self.spec.indexed
        rows = [*self.groups, *(live for _, live in self.blocks)] if grouped else [self.m]
        return [(m, self.n, self.k) for m in rows]

    @property
    def empty(self) -> bool:
        """Whether there is nothing to multiply."""
        return not self.batch or not any(map(all, self.products))

    @property
    def index_values(self) -> list[int]:
        """Each group's end, or each row's group."""
        rows = [group if row < live else -1 for group, live in self.blocks for row in range(BLOCK_ROWS)]
        return rows or list(accumulate(self.groups))

    @property
    def out_format(self) -> Format:
        return format_of(self.out_dtype if "out_dtype" in self.spec.fields else self.dtype)

    @property
    def out_shapes(self) -> list[tuple[int, ...]]:
        each = [self.sizes(i) for i in range(len(self.problems))] if self.spec.listed else [self.sizes()]
        return [tuple(sizes[dim] for dim in self.spec.out_dims)[self._dropped_dims :] for sizes in each]

    @property
    def _dropped_dims(self) -> int:
        return 3 - self.rank if self.spec.grouping is Grouping.LEADING_DIMS else 0

    def format(self, operand: Operand) -> Format:
        """Of an operand that is not an index."""
        if operand.role is Role.FACTOR:
            return format_of((operand.argument == "b" and self.b_dtype) or self.dtype)
        return FP32 if operand.role is Role.SCALE else self.out_format

    def itemsize(self, operand: Operand) -> int:
        return 4 if operand.role is Role.INDEX else self.format(operand).itemsize

    def torch_dtype(self, operand: Operand) -> str:
        return "int32" if operand.role is Role.INDEX else self.format(operand).torch_name

    def layout(self, name: str) -> Layout:
        return dict(self.layouts).get(name, PLAIN)

    def layout_kinds(self, operand: Operand) -> tuple[str, ...]:
        return self.layout(operand.name).kinds(self.itemsize(operand))

    def placement(self, operand: Operand, *, all_dims: bool = False) -> Placement:
        """Where an operand lies. `all_dims` keeps the leading dimensions of size 1 that its rank leaves out."""
        sizes = self.sizes(operand.problem)
        sizes |= {f"{dim}_blocks": -(-sizes[dim] // side) for dim, side in zip("nk", self.block_size, strict=True)}
        place = self.layout(operand.name).place(tuple(sizes[dim] for dim in operand.dims), self.itemsize(operand))
        dropped = 0 if all_dims or operand.dims[0] != "batch" else self._dropped_dims
        return replace(place, shape=place.shape[dropped:], stride=place.stride[dropped:])

    def with_layout(self, name: str, layout: Layout) -> "Case":
        return replace(self, layouts=(*self.layouts, (name, layout)))

    @property
    def fits(self) -> bool:
        """Whether it is within the limits on size."""
        places = [self.placement(operand) for operand in self.operands]
        shapes = [*self.out_shapes, *(place.shape for place in places)]
        return (
            sum(math.prod(max(size, 1) for size in shape) for shape in shapes) <= MAX_ELEMENTS
            and all(max(place.span, *place.stride) <= MAX_SPAN for place in places)
            and self.sizes().get("g", 0) <= MAX_GROUPS
        )

    def check_size(self) -> None:
        if not self.fits:
            raise too_large(self.describe_sizes())

    def describe_sizes(self) -> str:
        if self.spec.listed and self.problems:
            shown = [f"m={m} n={n} k={k}" for m, n, k in self.problems[:4]]
            return "; ".join(shown + [f"and {len(self.problems) - 4} more"] * (len(self.problems) > 4))
        return " ".join(f"{dim}={size}" for dim, size in self.sizes().items())

    def to_dict(self) -> dict[str, Any]:
        """The JSON form."""
        data = {name: getattr(self, name) for name in ("op", "dtype", *self.spec.fields, *_COMMON[2:])}
        data["layouts"] = {name: layout.departures() for name, layout in self.layouts}
        return _nested(data, list)  # type: ignore[no-any-return]

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Case":
        """Read the JSON form. Raises ValueError, naming what is wrong with it."""
        given = _fields("the case", data, cls)
        sizes = op_named(given["op"]).grouping.value if "op" in given else ()
        if missing := [name for name in ("op", "dtype", *sizes) if name not in given]:
            raise ValueError(f"the case has no {', '.join(map(repr, missing))}")
        given |= {name: format_of(given[name]).name for name in ("dtype", "b_dtype", "out_dtype") if given.get(name)}
        layouts = _object("layouts", given.get("layouts", {})).items()
        given["layouts"] = tuple((name, Layout(**_fields(f"{name}'s layout", x, Layout))) for name, x in layouts)
        case = cls(**given)
        case.check_size()
        return case


def too_large(sizes: str) -> ValueError:
    return ValueError(
        f"{sizes} is too large: a case may have {MAX_ELEMENTS:,} elements in its operands and output, "
        f"{MAX_GROUPS:,} groups, and operands that span {MAX_SPAN:,} elements of memory"
    )


def _nested(value: Any, sequence: type) -> Any:
    """With every list or tuple within it as a `sequence`."""
    if isinstance(value, Mapping):
        return {key: _nested(item, sequence) for key, item in value.items()}
    return sequence(_nested(item, sequence) for item in value) if isinstance(value, list | tuple) else value


def _object(what: str, data: object) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        raise ValueError(f"{what} is {data!r}, but should be an object")
    return dict(_nested(data, tuple))


def _fields(what: str, data: object, kind: type[Case] | type[Layout]) -> dict[str, Any]:
    given, known = _object(what, data), kind.__dataclass_fields__
    for name, value in given.items():
        default = known[check_choice("field", name, known)].default
        if name != "layouts" and isinstance(default, tuple) and not isinstance(value, tuple):
            raise ValueError(f"{name} is {value!r}, but should be a list")
    return given
