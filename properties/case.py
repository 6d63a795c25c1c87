"""A case: the plain data from which one call's operands are built, the same on any machine."""

import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from functools import cache
from operator import itemgetter
from typing import Annotated, Any

from msgspec import Meta

from ..oracles.formats import FORMATS, Format
from . import case_json, geometry
from .checks import check_choice
from .encodings.block_scales import SCALE_FORMAT
from .layout import PLAIN, Layout
from .limits import (
    MAX_REPEATS,
    check_earlier_calls,
    too_large,
)
from .ops import Op, Operand, Role
from .record import Flag, Name, Positive, Record, Whole, Wholes, cached, described
from .specs.per_op import check_choices, checked_ranges, operands_of, unusual_layouts
from .specs.spec import op_named
from .values.ranges import ValueRange, check_holds_a_number, read_range
from .ways import WAYS
from .ways.base import Way

# Where an unmapped page lies beside each operand. "close_after" keeps only 16 bytes of alignment to get nearer.
FENCES = ("", "before", "after", "close_after")
_COMMON = ("op", "dtype", "layouts", "values", "seed", "calls")
# The JSON form leaves these out where they are as by default.
_RARE = (
    *("repeats", "before", "aliased", "fence", "config", "sampled"),
    *("precision", "ranges", "frozen", "positive_poison"),
)

_Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Number = Annotated[_Int64 | _Finite, described("a finite number")]
_Pairs = Annotated[tuple[tuple[Whole, Whole], ...], described("a list of pairs of whole numbers")]
_Triples = Annotated[tuple[tuple[Whole, Whole, Whole], ...], described("a list of triples of whole numbers")]
_Ranges = Annotated[tuple[tuple[str, str], ...], described("pairs of an operand and a range, both as text")]
_ANY_VALUE = ValueRange()


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Case(Record):
    """One call of an op. Draw it from `cases` or read it with `from_dict`, and build it with `tensors`.

    docs/reports.md says which fields each op has.
    """

    op: Name
    dtype: Name
    m: Whole = 0
    n: Whole = 0
    k: Whole = 0
    batch: Whole = 1
    rank: Whole = 2  # of `a`, where leading dimensions are optional
    groups: Wholes = ()  # each group's rows, or its part of K; the rest is unused
    g: Whole = 0
    blocks: _Pairs = ()  # each block's group, and its rows before the padding
    problems: _Triples = ()  # each m, n, k
    dims: Annotated[tuple[tuple[str, Whole], ...], described("pairs of a name and a size")] = ()  # of a whole function
    alpha: _Number = 1.0
    beta: _Number = 0.0
    block_size: Annotated[tuple[Whole, Whole], described("a pair of whole numbers")] = (128, 128)
    group_size: Positive = 128  # the codes along K that share a scale
    scaling: _Number = 1.0
    zero_weights: Flag = False  # some routing weights are 0
    ep_rank: Whole = 0  # whose experts have weights here
    round_robin: Flag = False  # the ranks take turns at the experts, and do not each have a run of them
    out_dtype: Name = "bf16"
    b_dtype: Annotated[str | None, described("a name")] = None  # if it is not `dtype`
    # Of the operands that are not plain.
    layouts: Annotated[tuple[tuple[str, "Layout"], ...], described("pairs of a name and a Layout")] = ()
    values: Name = "signs"
    seed: Whole = 0
    calls: Name = "once"
    repeats: Positive = 1  # of the call, for a fault that comes and goes
    # Earlier calls, whose operands lie at the same addresses.
    before: Annotated[tuple["Case", ...], described("a list of cases")] = ()
    aliased: Flag = False  # `b` lies in the storage of `a`, whose values win where they meet
    fence: Name = ""
    # Which config each `triton.autotune` takes; otherwise it tunes afresh.
    config: Annotated[Whole | None, described("a whole number from 0 up")] = None
    sampled: Flag = False  # values repeat, and only parts of a large output are judged
    # The declarations that it is judged by, and its exact values cut to fit.
    precision: Annotated[tuple[str, ...], described("a list of names")] = ()
    ranges: _Ranges = ()  # that the values of some operands are brought inside
    frozen: Annotated[tuple[str, ...], described("a list of names")] = ()  # arguments that require no gradient
    # Fresh memory has its sign bit clear. An atomic maximum would overwrite the usual, negative poison.
    positive_poison: Flag = False

    block = geometry.block
    sides = geometry.sides
    placement = geometry.placement
    placements = cached(geometry.placements)
    work = cached(geometry.work)
    at_once = cached(geometry.at_once)
    elements = cached(geometry.elements)
    nbytes = cached(geometry.nbytes)
    peak_bytes = cached(geometry.peak_bytes)
    reach = cached(geometry.reach)
    vast = cached(geometry.vast)
    fits = cached(geometry.fits)
    to_dict = case_json.to_dict

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Case":
        """Read the JSON form. Raises ValueError, naming what is wrong with it."""
        return case_json.from_dict(cls, data)

    def _check(self, given: Collection[str]) -> None:
        spec = self.spec
        rules = _rules(self.op)
        if not rules.free.issuperset(given):
            self._apply_pins()
            if rules.foreign(self._fields) != rules.defaults:
                name = next(x for x in _DEFAULTS if x not in rules.own and self._fields[x] != _DEFAULTS[x])
                raise ValueError(f"{self.op} has no {name}, only {', '.join(spec.fields)}")
            check_choices(*_CHOICES(self._fields))
            self._check_calls()
            for name in self.frozen:
                check_choice("argument to freeze", name, spec.arguments * spec.backward)
            if self.ranges:
                self._set("ranges", checked_ranges(self.op, self.ranges))
        spec.grouping.check(self)
        if spec.most_rows and not 1 <= self.m <= spec.most_rows:
            raise ValueError(f"m is {self.m}, but {self.op} takes 1 to {spec.most_rows} rows")
        if self.layouts:
            self._set("layouts", unusual_layouts(self.op, spec.grouping.list_indices(self), self.layouts))

    def _apply_pins(self) -> None:
        """A field that is left at a default which its pin excludes takes the pin's first value."""
        for name, values in self.spec.pins:
            own = getattr(self, name)
            if name == "b_dtype":
                own = own or (self.dtype if self.dtype in values else values[0])
                self._set(name, None if own == self.dtype else own)
            elif name not in self.spec.grouping.options and own == _DEFAULTS.get(name) and own not in values:
                self._set(name, values[0])

    def _check_calls(self) -> None:
        if self.calls not in WAYS or self.fence not in FENCES:
            check_choice("way to call", self.calls, WAYS)
            check_choice("fence", self.fence, FENCES)
        if self.repeats > MAX_REPEATS:
            raise ValueError(f"repeats is {self.repeats}, but should be at most {MAX_REPEATS:,}")
        if self.aliased and self.b_dtype:
            raise ValueError("aliased operands have one dtype; drop b_dtype")
        check_earlier_calls(len(self.before))
        for earlier in self.before:
            if (
                earlier.op != self.op
                or earlier.before
                or earlier.fence
                or (earlier.calls, earlier.count) != ("once", 1)
            ):
                raise ValueError(f"each earlier call should be a single plain call of {self.op}")

    @property
    def shown(self) -> list[str]:
        """The fields that its JSON form and its repr have."""
        rare = (name for name in _RARE if getattr(self, name) != _DEFAULTS[name])
        return ["op", "dtype", *self.spec.fields, *_COMMON[2:], *rare]

    def __repr__(self) -> str:
        return f"Case({', '.join(f'{name}={getattr(self, name)!r}' for name in self.shown)})"

    @property
    def way(self) -> Way:
        return WAYS[self.calls]

    @property
    def count(self) -> int:
        """How many results are judged."""
        return self.repeats * self.way.results

    @cached
    def spec(self) -> Op:
        return _rules(self.op).spec

    @property
    def used(self) -> int:
        """How far the groups reach along the dimension in which they differ."""
        return self.spec.grouping.used(self)

    @property
    def unused(self) -> int:
        dim = self.spec.grouping.group_dim
        return int(getattr(self, dim)) - self.used if dim else 0

    def with_unused(self, unused: int) -> "Case":
        """Only where `spec.extents` has "group"."""
        return self.changed(**{self.spec.grouping.group_dim: self.used + unused})

    @cached
    def operands(self) -> tuple[Operand, ...]:
        """Every tensor of the call."""
        return operands_of(self.op, self.spec.grouping.list_indices(self))

    def sizes(self, problem: int | None = None) -> dict[str, int]:
        """The sizes by name. A list of problems has only `g`, unless one of them is chosen."""
        return self.spec.grouping.sizes(self, problem)

    @cached
    def sizes_by_output(self) -> list[dict[str, int]]:
        grouping = self.spec.grouping
        return [grouping.lengths(self, problem) for problem in grouping.list_indices(self)]

    def extents(self, dim: str) -> list[int]:
        """The size of that name, or each problem's. "group" names each group's."""
        return self.spec.grouping.extents(self, dim)

    @property
    def products(self) -> list[tuple[int, int, int]]:
        """The m, n and k of each product in one matrix of the batch."""
        return self.spec.grouping.products(self)

    @property
    def longest_sum(self) -> int:
        return max(self.extents(self.spec.grouping.playing("k")), default=0)

    @cached
    def empty(self) -> bool:
        """Whether there is nothing to multiply."""
        return not self.batch or not any(map(all, self.products))

    @property
    def index_values(self) -> list[int]:
        """What its index tensor holds, if it has one."""
        return self.spec.grouping.index_values(self)

    @cached
    def out_format(self) -> Format:
        return FORMATS[self.out_dtype if "out_dtype" in self.spec.fields else self.dtype]

    @cached
    def out_shapes(self) -> list[tuple[int, ...]]:
        return self.spec.grouping.out_shapes(self)

    def format(self, operand: Operand) -> Format:
        """Of an operand that is not a listed index."""
        if operand.described:
            return operand.described.form or FORMATS[self.dtype]
        if operand.role is Role.FACTOR:
            return FORMATS[(operand.argument == "b" and self.b_dtype) or self.dtype]
        return SCALE_FORMAT if operand.role is Role.SCALE else self.out_format

    def itemsize(self, operand: Operand) -> int:
        return 4 if operand.is_listed else self.format(operand).itemsize

    def torch_dtype(self, operand: Operand) -> str:
        return "int32" if operand.is_listed else self.format(operand).torch_name

    def range_of(self, argument: str) -> ValueRange:
        return next((read_range(name, text) for name, text in self.ranges if name == argument), _ANY_VALUE)

    def check_ranges(self) -> None:
        """Raises ValueError if a range holds no number of its operand's dtype."""
        for operand in (x for x in self.spec.operands if x.argument in dict(self.ranges)):
            check_holds_a_number(operand.argument, self.range_of(operand.argument), self.format(operand))

    def layout(self, name: str) -> Layout:
        return self._layout_by_name.get(name, PLAIN)

    @cached
    def _layout_by_name(self) -> dict[str, Layout]:
        return dict(self.layouts)

    def layout_kinds(self, operand: Operand) -> tuple[str, ...]:
        return self.layout(operand.name).kinds(self.itemsize(operand))

    def with_layout(self, name: str, layout: Layout) -> "Case":
        return self.changed(layouts=(*self.layouts, (name, layout)))

    def declaring(self, precision: tuple[str, ...]) -> "Case":
        """With its earlier calls too."""
        return self.changed(precision=precision, before=tuple(x.declaring(precision) for x in self.before))

    def with_order(self, name: str, *, transposed: bool) -> "Case":
        return self.with_layout(name, self.layout(name).changed(transposed=transposed))

    def lies_in_zeros(self, operand: Operand) -> bool:
        """The usual poison is an absent slot's id, so a routing that is read past its end would do no harm."""
        return self.positive_poison and operand.role is Role.INDEX and not operand.is_listed

    @property
    def whole_groups(self) -> bool:
        """Whether no group of codes is partial. It can be pinned, as a field can."""
        return all(size % self.group_size == 0 for dim, size in self.dims if dim in self.spec.grouped_dims)

    @property
    def judged_in_part(self) -> bool:
        """A reference is judged whole, even in a sampled case."""
        return self.sampled and not self.spec.inputs

    def check_size(self) -> None:
        if not self.fits:
            raise too_large(self.describe_sizes())

    def describe_sizes(self) -> str:
        return self.spec.grouping.describe_sizes(self)


_DEFAULTS = {field.name: field.default for field in fields(Case)}
_CHOICES = itemgetter("op", "dtype", "b_dtype", "out_dtype", "values", "block_size", "precision")


class _Rules:
    """What is the same for every case of an op."""

    def __init__(self, op: str) -> None:
        self.spec = op_named(op)
        self.own = {*_COMMON, *_RARE, *self.spec.fields}
        self.free = {*self.spec.grouping.fields, "layouts", "seed", "sampled", "config"}  # of the checks of the rest
        self.foreign: Callable[[dict[str, Any]], object] = itemgetter(*(x for x in _DEFAULTS if x not in self.own))
        self.defaults = self.foreign(_DEFAULTS)


_rules = cache(_Rules)


def smallest_case(op: Op, dtype: str, **fields: Any) -> Case:
    return Case(op=op.name, dtype=dtype, m=1 if op.most_rows else 0, **fields)
