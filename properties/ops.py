"""The ops. Each is a preset of one spec, from which its operands and sizes follow."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .encodings import shared_encoding
from .encodings.block_scales import Block, scale_dims
from .encodings.floats import FLOATS
from .encodings.fp8 import FP8
from .groupings.base import Grouping
from .groupings.batch import Batch
from .groupings.k_offsets import KOffsets
from .groupings.leading_dims import LeadingDims
from .groupings.masked_rows import MaskedRows
from .groupings.problem_list import ProblemList
from .groupings.row_indices import RowIndices
from .groupings.row_offsets import RowOffsets
from .specs.inputs import Described

if TYPE_CHECKING:
    from .staged.base import Stages


class Role(Enum):
    FACTOR = "factor"
    SCALE = "scale"
    ADDEND = "addend"
    OUTPUT = "output"
    INDEX = "index"  # int32 bookkeeping
    GRADIENT = "gradient"  # of an output, which the backward is given


@dataclass(frozen=True)
class Operand:
    argument: str
    dims: tuple[str, ...]  # a scale may have "k_blocks" and the like, and "one" for a dimension that it spans
    role: Role = Role.FACTOR
    problem: int | None = None  # its place, where the argument is a list
    described: Described | None = None  # as it was written, if the op is a whole function

    @classmethod
    def of(cls, described: Described, role: Role = Role.ADDEND) -> "Operand":
        """A scalar lies in memory as a vector of one element."""
        return cls(described.name, described.lengths or ("1",), role, described=described)

    @property
    def is_listed(self) -> bool:
        """Whether the case's `index_values` fill it, and no recipe."""
        return self.role is Role.INDEX and not self.described

    @property
    def accumulates(self) -> bool:
        """Whether it is an output that the kernel adds to."""
        return self.role is Role.OUTPUT and bool(self.described)

    @cached_property
    def name(self) -> str:
        return self.argument if self.problem is None else f"{self.argument}{self.problem}"


@dataclass(frozen=True)
class Op:
    """The names of the arguments switch on the rest of the spec: scales, an addend, the caller's output."""

    name: str  # a preset's, with any terms that change it: "mm+bias"
    grouping: Grouping
    positional: tuple[str, ...]
    keywords: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = FLOATS  # of `a`
    b_dims: tuple[str, str] = ("k", "n")
    most_rows: int | None = None
    a_block: Block | None = None  # of its scales, unless the call gives a `block_size`
    b_block: Block | None = None
    pins: tuple[tuple[str, tuple[Any, ...]], ...] = ()  # the fields of a case that have only these values
    inputs: tuple[Operand, ...] = ()  # of a whole function, which a reference specifies
    stages: "Stages | None" = None  # if that reference is a preset's own
    parameters: int = 0  # how many of its last arguments are a module's
    backward: bool = False  # the gradients of its operands are judged too

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def arguments(self) -> tuple[str, ...]:
        return (*self.positional, *self.keywords)

    @cached_property
    def pinned(self) -> dict[str, tuple[Any, ...]]:
        return dict(self.pins)

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        """The arguments that are tensors, or lists of them."""
        if self.inputs:
            return self.inputs
        grouping = self.grouping
        a_dims, b_dims = grouping.a_dims, (*grouping.b_outer, *self.b_dims)
        known = (
            Operand("a", a_dims),
            Operand("b", b_dims),
            Operand("a_scale", scale_dims(a_dims, self.a_block or (1, 128), grouping.spanned), Role.SCALE),
            Operand("b_scale", scale_dims(b_dims, self.b_block or (128, 128), grouping.spanned), Role.SCALE),
            Operand("c", self.out_dims, Role.ADDEND),
            Operand("bias", grouping.bias_dims, Role.ADDEND),
            Operand("out", self.out_dims, Role.OUTPUT),
            *([Operand(grouping.index[0], grouping.index[1:], Role.INDEX)] if grouping.index else []),
        )
        own = [operand for operand in known if operand.argument in self.arguments]
        return (*own, *[Operand("grad", self.out_dims, Role.GRADIENT)] * self.backward)

    @property
    def is_function(self) -> bool:
        """Whether a user's own reference specifies it."""
        return bool(self.inputs) and not self.stages

    @property
    def has_groups(self) -> bool:
        return self.grouping.playing("g") in self.dims and not self.is_function

    @cached_property
    def grouped_dims(self) -> tuple[str, ...]:
        """The sizes along which each `group_size` codes share a scale."""
        return tuple(x.k for x in self.stages.matrices) if self.stages and "group_size" in self.fields else ()

    @property
    def by_intervals(self) -> bool:
        """Whether it takes the oracle for whole functions, which is the slower."""
        return bool(self.inputs) or self.backward

    @property
    def is_differentiable(self) -> bool:
        """Whether it can be asked for a backward."""
        writes = "out" in self.arguments
        dtypes = {*self.dtypes, *self.pinned.get("b_dtype", ()), *self.pinned.get("out_dtype", ())}
        mixed = bool({"b_dtype", "out_dtype"} & {*self.scalars})
        return bool(self.inputs) or not (writes or mixed or self.scaled or self.grouping.masks or dtypes - {*FLOATS})

    @property
    def sides(self) -> tuple[str, ...]:
        return self.grouping.sides

    @property
    def out_dims(self) -> tuple[str, ...]:
        return self.grouping.out_dims

    @property
    def scaled(self) -> bool:
        return not self.inputs and ("a_scale" in self.arguments or "b_scale" in self.arguments)

    @property
    def mixes_formats(self) -> bool:
        """Whether `b` may have another of the op's dtypes than `a`, as FP8 tensor cores allow."""
        shared = shared_encoding(self.dtypes)
        return self.scaled and bool(shared and shared.mixes) and "b_dtype" not in self.pinned

    @cached_property
    def dims(self) -> tuple[str, ...]:
        """The sizes that a user can name. `g` is the number of groups or problems."""
        return self.grouping.dims

    @cached_property
    def extents(self) -> tuple[str, ...]:
        """Those, and "group" if each group has a size of its own."""
        return (*self.dims, "group") if self.grouping.group_name else self.dims

    @cached_property
    def free_dims(self) -> tuple[str, ...]:
        """The sides that may be of any length."""
        return tuple(dim for dim in self.grouping.free_dims if not (dim == "m" and self.most_rows))

    @cached_property
    def scalars(self) -> tuple[str, ...]:
        """The fields of a case, other than sizes, that apply to this op alone."""
        own = set() if self.is_function else {*self.arguments, *self.pinned, *["b_dtype"] * self.mixes_formats}
        own -= {"out_dtype"} - self.pinned.keys() if self.stages else set()
        names = ("alpha", "beta", "block_size", "group_size", "scaling", "out_dtype", "b_dtype")
        return tuple(name for name in names if name in own)

    @cached_property
    def fields(self) -> tuple[str, ...]:
        return (*self.grouping.fields, *self.scalars)

    @property
    def preset(self) -> str:
        return self.name.partition("+")[0]

    @property
    def signature(self) -> str:
        given = self.positional[: len(self.positional) - self.parameters]
        return f"({', '.join([*given, *(f'{name}=' for name in self.keywords)])})"


_SCALED: dict[str, Any] = {"dtypes": FP8, "a_block": (1, None), "b_block": (None, 1)}

OPS = {
    op.name: op
    for op in (
        Op("mm", Grouping(), ("a", "b")),
        Op("bmm", Batch(), ("a", "b")),
        Op("grouped_mm", RowOffsets(), ("a", "b", "offs")),
        Op("grouped_gemm", ProblemList(), ("a", "b", "c", "alpha", "beta")),
        Op("m_grouped_mm", RowIndices(), ("a", "b", "out", "m_indices"), b_dims=("n", "k")),
        Op(
            "block_fp8_matmul",
            LeadingDims(),
            ("a", "b", "a_scale", "b_scale", "block_size", "out_dtype"),
            dtypes=FP8,
            b_dims=("n", "k"),
        ),
        Op("skinny_mm", Grouping(), ("out", "a", "b"), dtypes=("bf16",), most_rows=16),
        Op("scaled_mm", Grouping(), ("a", "b", "a_scale", "b_scale"), ("out_dtype",), **_SCALED),
        Op(
            "scaled_grouped_mm",
            RowOffsets(),
            ("a", "b", "a_scale", "b_scale", "offs"),
            ("out_dtype",),
            **_SCALED,
        ),
        Op("addmm", Grouping(), ("c", "a", "b"), ("alpha", "beta")),
        Op("linear", LeadingDims(), ("a", "b"), b_dims=("n", "k")),
        Op("int_mm", Grouping(), ("a", "b"), dtypes=("int8",), pins=(("out_dtype", ("int32",)),)),
        Op("masked_grouped_mm", MaskedRows(), ("a", "b", "masked_m")),
        Op("k_grouped_mm", KOffsets(), ("a", "b", "offs")),
    )
}
