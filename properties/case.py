"""A case: the plain data from which one call's operands are built, the same on any machine."""

import math
import reprlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from typing import Any

from ..oracles.formats import FP32, Format, format_of
from ..oracles.precision import DECLARATIONS
from .checks import check_choice, check_integer
from .extent import TILE
from .families import families_of
from .layout import PLAIN, Layout, Placement
from .ops import BLOCK_ROWS, FLOATS, Block, Grouping, Op, Operand, Role
from .spec import op_named

_BYTES_TO_JUDGE = 100  # each element of the operands and the output
MAX_ELEMENTS = 2**27
MAX_SPAN = 2**30
MAX_GROUPS = 2**16
# A sampled case or a far layout may go past the first two limits, up to this for operands and output together.
# On a CPU a far layout takes addresses and no memory, and may span more.
MAX_BYTES = 10 * 2**30
_MAX_ADDRESSES = 2**38
MAX_EARLIER_CALLS = 512
MAX_REPEATS = 10_000
_DEEPEST = 8  # of lists and objects within each other; an earlier call's layout has six

GPU_CALLS = ("side_stream", "two_streams", "graph", "producer", "other_device")
CALLS = ("once", "twice", *GPU_CALLS)
# Where an unmapped page lies beside each operand. "close_after" keeps only 16 bytes of alignment to get nearer.
FENCES = ("", "before", "after", "close_after")
_COMMON = ("op", "dtype", "layouts", "values", "seed", "calls")
# The JSON form leaves these out where they are as by default.
_RARE = ("repeats", "before", "aliased", "fence", "config", "sampled", "precision")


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
    groups: tuple[int, ...] = ()  # each group's rows, or its part of K; the rest is unused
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
    repeats: int = 1  # of the call, for a fault that comes and goes
    before: tuple["Case", ...] = ()  # earlier calls, whose operands lie at the same addresses
    aliased: bool = False  # `b` lies in the storage of `a`, whose values win where they meet
    fence: str = ""
    config: int | None = None  # which config each `triton.autotune` takes; otherwise it tunes afresh
    sampled: bool = False  # values repeat, and only parts of a large output are judged
    precision: tuple[str, ...] = ()  # the declarations that it is judged by, and its exact values cut to fit

    def __post_init__(self) -> None:
        self._apply_pins()
        self._check_fields()
        self._check_sizes()
        self._check_calls()
        operands = {operand.name: operand for operand in self.operands}
        for name, layout in self.layouts:
            operand = operands[check_choice("operand", name, operands)]
            dims = 0 if operand.role in (Role.INDEX, Role.OUTPUT) else len(operand.dims)
            if any(dim >= dims for dim in layout.broadcast):
                raise ValueError(f"{name} cannot broadcast along {list(layout.broadcast)}")
        unusual = sorted(item for item in dict(self.layouts).items() if item[1] != PLAIN)
        object.__setattr__(self, "layouts", tuple(unusual))

    def _apply_pins(self) -> None:
        """A field that is left at a default which its pin excludes takes the pin's first value."""
        for name, values in self.spec.pins:
            own = getattr(self, name)
            if name == "b_dtype":
                own = own or (self.dtype if self.dtype in values else values[0])
                object.__setattr__(self, name, None if own == self.dtype else own)
            elif name != "rank" and own == self.__dataclass_fields__[name].default and own not in values:
                object.__setattr__(self, name, values[0])

    def _check_fields(self) -> None:
        spec = self.spec
        for name, default in _foreign_fields(self.op).items():
            if getattr(self, name) != default:
                raise ValueError(f"{self.op} has no {name}, only {', '.join(spec.fields)}")
        check_choice("dtype", self.dtype, spec.dtypes)
        check_choice("b_dtype", self.b_dtype or self.dtype, (*spec.dtypes, *spec.pinned.get("b_dtype", ())))
        check_choice("out_dtype", self.out_dtype, (*FLOATS, *spec.pinned.get("out_dtype", ())))
        check_choice("value family", self.values, _families(self.op))
        for name in ("m", "n", "k", "batch", "rank", "g", "seed"):
            check_integer(name, getattr(self, name))
        for name in ("alpha", "beta"):
            if type(factor := getattr(self, name)) not in (int, float) or not abs(factor) <= sys.float_info.max:
                raise ValueError(f"{name} is {reprlib.repr(factor)}, but should be a finite number")
        for name, width, rows in (
            ("groups", len(self.groups), [self.groups]),
            ("blocks", 2, self.blocks),
            ("problems", 3, self.problems),
            ("block_size", 2, [self.block_size]),
        ):
            for row in rows:
                if not isinstance(row, tuple) or len(row) != width:
                    raise ValueError(f"{name} holds {reprlib.repr(row)}, but should hold {width} numbers there")
                for number in row:
                    check_integer(f"a number in {name}", number)

    def _check_sizes(self) -> None:
        if self.groups and self.unused < 0:
            cut = self.spec.cut
            noun = "rows" if cut == "m" else "terms"
            raise ValueError(f"the groups hold {self.used} {noun}, but {cut} is {getattr(self, cut)}")
        if any(rows > BLOCK_ROWS or (rows and group >= self.g) for group, rows in self.blocks):
            raise ValueError(f"each block needs a group below g={self.g}, and at most {BLOCK_ROWS} rows")
        if any(side < 32 or side & (side - 1) for side in self.block_size):
            raise ValueError(f"block_size is {self.block_size}, but each side should be a power of two from 32")
        if self.spec.most_rows and not 1 <= self.m <= self.spec.most_rows:
            raise ValueError(f"m is {self.m}, but {self.op} takes 1 to {self.spec.most_rows} rows")
        if not 1 <= self.rank <= 3 or any(size != 1 for size in (self.batch, self.m)[: self._dropped_dims]):
            raise ValueError(f"a cannot have rank {self.rank} with batch={self.batch} and m={self.m}")

    def _check_calls(self) -> None:
        check_choice("way to call", self.calls, CALLS)
        check_choice("fence", self.fence, FENCES)
        check_integer("config", self.config or 0)
        for name in self.precision:
            check_choice("precision", name, DECLARATIONS)
        if check_integer("repeats", self.repeats, 1) > MAX_REPEATS:
            raise ValueError(f"repeats is {self.repeats}, but should be at most {MAX_REPEATS:,}")
        for name in ("aliased", "sampled"):
            if not isinstance(getattr(self, name), bool):
                raise ValueError(f"{name} is {getattr(self, name)!r}, but should be true or false")
        if self.aliased and self.b_dtype:
            raise ValueError("aliased operands have one dtype; drop b_dtype")
        _check_earlier_calls(len(self.before))
        for earlier in self.before:
            if (
                earlier.op != self.op
                or earlier.before
                or earlier.fence
                or (earlier.calls, earlier.count) != ("once", 1)
            ):
                raise ValueError(f"each earlier call should be a single plain call of {self.op}")

    @property
    def _shown(self) -> list[str]:
        rare = (name for name in _RARE if getattr(self, name) != self.__dataclass_fields__[name].default)
        return ["op", "dtype", *self.spec.fields, *_COMMON[2:], *rare]

    def __repr__(self) -> str:
        return f"Case({', '.join(f'{name}={getattr(self, name)!r}' for name in self._shown)})"

    @property
    def count(self) -> int:
        """How many results are judged."""
        return self.repeats * (2 if self.calls == "twice" else 1)

    @property
    def at_once(self) -> int:
        """How many of its calls are made between two waits for the device. Each output is kept until then."""
        kept = sum(map(math.prod, self.out_shapes))
        return max(min(48, 2**24 // max(kept, 1), 2**18 // max(self.work, 1)), 1)

    @property
    def spec(self) -> Op:
        return op_named(self.op)

    @property
    def used(self) -> int:
        """How far the groups reach along the dimension that they cut."""
        return max(self.groups, default=0) if self.spec.masked else sum(self.groups)

    @property
    def unused(self) -> int:
        return int(getattr(self, self.spec.cut)) - self.used if self.spec.ragged else 0

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        """Every tensor of the call."""
        if not self.spec.listed:
            return self.spec.operands
        return tuple(each for i in range(len(self.problems)) for each in _operands_of(self.op, i))

    def sizes(self, problem: int | None = None) -> dict[str, int]:
        """The sizes by name. A list of problems has only `g`, unless one of them is chosen."""
        if self.spec.listed:
            own = {} if problem is None else dict(zip("mnk", self.problems[problem], strict=True))
            return {"g": len(self.problems)} | own
        derived = {"g": len(self.groups)} if self.spec.ragged else {}
        derived |= {"m": BLOCK_ROWS * len(self.blocks)} if self.spec.indexed else {}
        return {dim: derived.get(dim, getattr(self, dim)) for dim in self.spec.dims}

    def extents(self, dim: str) -> list[int]:
        """The size of that name, or each problem's. "group" names each group's."""
        if dim == "group":
            return list(self.groups)
        if self.spec.listed and dim != "g":
            return [problem["mnk".index(dim)] for problem in self.problems]
        return [self.sizes()[dim]]

    @property
    def products(self) -> list[tuple[int, int, int]]:
        """The m, n and k of each product in one matrix of the batch."""
        if self.spec.listed:
            return list(self.problems)
        if self.spec.cut == "k":
            return [(self.m, self.n, k) for k in self.groups]
        grouped = self.spec.ragged or self.spec.indexed
        rows = [*self.groups, *(live for _, live in self.blocks)] if grouped else [self.m]
        return [(m, self.n, self.k) for m in rows]

    @property
    def empty(self) -> bool:
        """Whether there is nothing to multiply."""
        return not self.batch or not any(map(all, self.products))

    @property
    def work(self) -> int:
        """In products of 64×64×64."""
        products = [(BLOCK_ROWS, self.n, self.k)] * len(self.blocks) or self.products
        return self.batch * sum(math.prod(-(-size // TILE) for size in product) for product in products)

    @property
    def index_values(self) -> list[int]:
        """Each group's end or its live rows, or each row's group."""
        rows = [group if row < live else -1 for group, live in self.blocks for row in range(BLOCK_ROWS)]
        return rows or list(self.groups if self.spec.masked else accumulate(self.groups))

    @property
    def out_format(self) -> Format:
        return format_of(self.out_dtype if "out_dtype" in self.spec.fields else self.dtype)

    @cached_property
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

    def block(self, scale: str) -> Block | None:
        """What one element of "a_scale" or "b_scale" covers, if the op has it."""
        if "block_size" not in self.spec.arguments:
            return self.spec.a_block if scale == "a_scale" else self.spec.b_block
        bn, bk = self.block_size
        return (1, bk) if scale == "a_scale" else (bn, bk) if self.spec.b_dims == ("n", "k") else (bk, bn)

    def sides(self, scale: Operand) -> dict[str, int]:
        """The length of a block, for each dimension of a scale that counts blocks."""
        pairs = zip(scale.dims[-2:], self.block(scale.argument) or (), strict=False)
        return {dim: side for dim, side in pairs if side and dim.endswith("_blocks")}

    def itemsize(self, operand: Operand) -> int:
        return 4 if operand.role is Role.INDEX else self.format(operand).itemsize

    def torch_dtype(self, operand: Operand) -> str:
        return "int32" if operand.role is Role.INDEX else self.format(operand).torch_name

    def layout(self, name: str) -> Layout:
        return self._layout_by_name.get(name, PLAIN)

    @cached_property
    def _layout_by_name(self) -> dict[str, Layout]:
        return dict(self.layouts)

    def layout_kinds(self, operand: Operand) -> tuple[str, ...]:
        return self.layout(operand.name).kinds(self.itemsize(operand))

    def placement(self, operand: Operand, *, all_dims: bool = False) -> Placement:
        """Where an operand lies. `all_dims` keeps the leading dimensions of size 1 that its rank leaves out."""
        sizes = self.sizes(operand.problem)
        if operand.role is Role.SCALE:
            sizes |= {"one": 1} | {dim: -(-sizes[dim[0]] // side) for dim, side in self.sides(operand).items()}
        place = self.layout(operand.name).place(tuple(sizes[dim] for dim in operand.dims), self.itemsize(operand))
        dropped = 0 if all_dims or operand.dims[0] != "batch" else self._dropped_dims
        return replace(place, shape=place.shape[dropped:], stride=place.stride[dropped:]) if dropped else place

    def with_layout(self, name: str, layout: Layout) -> "Case":
        return replace(self, layouts=(*self.layouts, (name, layout)))

    def declaring(self, precision: tuple[str, ...]) -> "Case":
        """With its earlier calls too."""
        return replace(self, precision=precision, before=tuple(x.declaring(precision) for x in self.before))

    def with_order(self, name: str, *, transposed: bool) -> "Case":
        return self.with_layout(name, replace(self.layout(name), transposed=transposed))

    @cached_property
    def placements(self) -> tuple[Placement, ...]:
        return tuple(map(self.placement, self.operands))

    @cached_property
    def elements(self) -> int:
        """In the operands and the output."""
        shapes = [*self.out_shapes, *(place.shape for place in self.placements)]
        return sum(math.prod(max(size, 1) for size in shape) for shape in shapes)

    @cached_property
    def nbytes(self) -> int:
        """The memory that the operands span, and the output."""
        returned = 0 if "out" in self.spec.arguments else sum(map(math.prod, self.out_shapes))
        return returned * self.out_format.itemsize + sum(place.nbytes for place in self.placements)

    @property
    def peak_bytes(self) -> int:
        """About the most memory that it takes to run and to judge."""
        earlier = max((call.nbytes for call in self.before), default=0)
        return earlier + self.nbytes + (0 if self.sampled else _BYTES_TO_JUDGE * self.elements)

    @cached_property
    def reach(self) -> int:
        """The elements that the widest operand or output spans."""
        return max([*map(math.prod, self.out_shapes), *(place.span for place in self.placements)], default=0)

    @property
    def vast(self) -> bool:
        """Whether it takes gigabytes, or would on a GPU."""
        return self.elements > MAX_ELEMENTS or self.reach > MAX_SPAN

    @property
    def fits(self) -> bool:
        """Whether it is within the limits on size."""
        places = zip(self.operands, self.placements, strict=True)
        if not self.sampled and (
            self.elements > MAX_ELEMENTS
            or any(max(at.span, *at.stride) > MAX_SPAN and not self.layout(x.name).far for x, at in places)
        ):
            return False
        if self.vast and (self.before or self.aliased or self.fence or self.calls in GPU_CALLS):
            return False
        if self.nbytes > (MAX_BYTES if self.sampled else _MAX_ADDRESSES):
            return False
        return self.sizes().get("g", 0) <= MAX_GROUPS and all(x.fits and not x.vast for x in self.before)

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
        data = {name: getattr(self, name) for name in self._shown}
        data |= {"before": [earlier.to_dict() for earlier in self.before]} if self.before else {}
        data["layouts"] = {name: layout.departures() for name, layout in self.layouts}
        return _nested(data, list)  # type: ignore[no-any-return]

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Case":
        """Read the JSON form. Raises ValueError, naming what is wrong with it."""
        _check_lengths(data)
        given = _fields("the case", data, cls)
        sizes = op_named(given["op"]).grouping.fields if "op" in given else ()
        if missing := [name for name in ("op", "dtype", *sizes) if name not in given]:
            raise ValueError(f"the case has no {', '.join(map(repr, missing))}")
        given["op"] = op_named(given["op"]).name
        given |= {name: format_of(given[name]).name for name in ("dtype", "b_dtype", "out_dtype") if given.get(name)}
        layouts = _object("layouts", given.get("layouts", {})).items()
        given["layouts"] = tuple((name, Layout(**_fields(f"{name}'s layout", x, Layout))) for name, x in layouts)
        given["before"] = tuple(map(cls.from_dict, given.get("before", ())))
        case = cls(**given)
        case.check_size()
        if any(size % case.spec.k_step for size in case.groups):
            raise ValueError(f"the groups are {list(case.groups)}, but each should be whole scale blocks along K")
        return case


# A search makes ten cases for each that it runs.
@cache
def _foreign_fields(op: str) -> dict[str, Any]:
    own = (*_COMMON, *_RARE, *op_named(op).fields)
    return {field.name: field.default for field in fields(Case) if field.name not in own}


@cache
def _families(op: str) -> list[str]:
    return families_of(op_named(op))


@lru_cache(maxsize=2**10)
def _operands_of(op: str, problem: int) -> tuple[Operand, ...]:
    return tuple(replace(each, problem=problem) for each in op_named(op).operands)


def smallest_case(op: Op, dtype: str, **fields: Any) -> Case:
    return Case(op=op.name, dtype=dtype, m=1 if op.most_rows else 0, **fields)


def too_large(sizes: str) -> ValueError:
    return ValueError(
        f"{sizes} is too large: a case may have {MAX_ELEMENTS:,} elements in its operands and output, "
        f"{MAX_GROUPS:,} groups, and operands that span {MAX_SPAN:,} elements of memory; "
        f"a single plain call that is sampled may take {MAX_BYTES >> 30} GiB"
    )


def _check_earlier_calls(count: int) -> None:
    if count > MAX_EARLIER_CALLS:
        raise ValueError(f"there are {count} earlier calls, but the most is {MAX_EARLIER_CALLS}")


def _check_lengths(data: object) -> None:
    """Of a case's JSON form, before time goes into each item."""
    lists = {k: x for k, x in data.items() if isinstance(x, list | tuple)} if isinstance(data, Mapping) else {}
    _check_earlier_calls(len(before := lists.get("before", ())))
    if any(isinstance(earlier, Mapping) and earlier.get("before") for earlier in before):
        raise ValueError("an earlier call has earlier calls of its own; list them all in one `before`")
    for name in ("groups", "problems"):
        if len(lists.get(name, ())) > MAX_GROUPS:
            raise too_large(f"g={len(lists[name])}")


def _nested(value: Any, sequence: type, depth: int = 0) -> Any:
    """With every list or tuple within it as a `sequence`."""
    if depth > _DEEPEST:
        raise ValueError(f"the case has lists or objects nested over {_DEEPEST} deep, which no field takes")
    if isinstance(value, Mapping):
        return {key: _nested(item, sequence, depth + 1) for key, item in value.items()}
    return sequence(_nested(x, sequence, depth + 1) for x in value) if isinstance(value, list | tuple) else value


def _object(what: str, data: object) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        raise ValueError(f"{what} is {reprlib.repr(data)}, but should be an object")
    return dict(_nested(data, tuple))


def _fields(what: str, data: object, kind: type[Case] | type[Layout]) -> dict[str, Any]:
    given, known = _object(what, data), kind.__dataclass_fields__
    for name, value in given.items():
        default = known[check_choice("field", name, known)].default
        if name != "layouts" and isinstance(default, tuple) and not isinstance(value, tuple):
            raise ValueError(f"{name} is {reprlib.repr(value)}, but should be a list")
    return given
