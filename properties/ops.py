"""The ops. Each is a preset of one spec, from which its operands and sizes follow."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

FLOATS = ("fp32", "fp16", "bf16")
FP8 = ("e4m3", "e5m2")
BLOCK_ROWS = 128  # under row indices, so many rows at a time belong to one group

# The sides of the part of an operand that one scale covers, in the operand's own order. None is a whole dimension.
Block = tuple[int | None, int | None]


class Grouping(Enum):
    """How one call is cut into products."""

    NONE = auto()
    BATCH = auto()
    LEADING_DIMS = auto()  # of `a`, which share one `b`
    ROW_OFFSETS = auto()
    ROW_INDICES = auto()
    PROBLEM_LIST = auto()
    MASKED_ROWS = auto()
    K_OFFSETS = auto()

    @property
    def fields(self) -> tuple[str, ...]:
        """Those of a case that give its sizes."""
        return _SIZE_FIELDS.get(self, ("m", "n", "k", "groups"))


_SIZE_FIELDS = {
    Grouping.NONE: ("m", "n", "k"),
    Grouping.BATCH: ("batch", "m", "n", "k"),
    Grouping.LEADING_DIMS: ("rank", "batch", "m", "n", "k"),
    Grouping.ROW_INDICES: ("g", "n", "k", "blocks"),
    Grouping.PROBLEM_LIST: ("problems",),
}


class Role(Enum):
    FACTOR = "factor"
    SCALE = "scale"
    ADDEND = "addend"
    OUTPUT = "output"
    INDEX = "index"  # int32 bookkeeping


@dataclass(frozen=True)
class Operand:
    argument: str
    dims: tuple[str, ...]  # a scale may have "k_blocks" and the like, and "one" for a dimension that it spans
    role: Role = Role.FACTOR
    problem: int | None = None  # its place, where the argument is a list

    @property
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

    @cached_property
    def arguments(self) -> tuple[str, ...]:
        return (*self.positional, *self.keywords)

    @cached_property
    def pinned(self) -> dict[str, tuple[Any, ...]]:
        return dict(self.pins)

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        """The arguments that are tensors, or lists of them."""
        along_k = self.grouping is Grouping.K_OFFSETS
        stack = ("batch",) if self.grouping is Grouping.BATCH else ("g",) if self.ragged or self.indexed else ()
        a_dims = ("m", "k") if along_k else (*self.out_dims[:-1], "k")
        b_dims = self.b_dims if along_k else (*stack, *self.b_dims)
        known = (
            Operand("a", a_dims),
            Operand("b", b_dims),
            Operand("a_scale", self._in_blocks(a_dims, self.a_block or (1, 128)), Role.SCALE),
            Operand("b_scale", self._in_blocks(b_dims, self.b_block or (128, 128)), Role.SCALE),
            Operand("c", self.out_dims, Role.ADDEND),
            Operand("bias", (*stack, "n"), Role.ADDEND),
            Operand("out", self.out_dims, Role.OUTPUT),
            Operand("offs", ("g",), Role.INDEX),
            Operand("masked_m", ("g",), Role.INDEX),
            Operand("m_indices", ("m",), Role.INDEX),
        )
        return tuple(operand for operand in known if operand.argument in self.arguments)

    def _in_blocks(self, dims: tuple[str, ...], block: Block) -> tuple[str, ...]:
        """Where groups lie along K, a scale that spans K spans one group's."""

        def counted(dim: str, side: int | None) -> str:
            if side is None:
                return "g" if dim == self.cut == "k" else "one"
            return dim if side == 1 else f"{dim}_blocks"

        return (*dims[:-2], *map(counted, dims[-2:], block))

    @property
    def out_dims(self) -> tuple[str, ...]:
        if self.grouping in (Grouping.MASKED_ROWS, Grouping.K_OFFSETS):
            return ("g", "m", "n")
        return ("batch", "m", "n") if "batch" in self.grouping.fields else ("m", "n")

    @cached_property
    def ragged(self) -> bool:
        """Whether a case has `groups`, each with its own size along `cut`."""
        return "groups" in self.grouping.fields

    @cached_property
    def cut(self) -> str:
        """The dimension in which groups differ, if there is one."""
        return "k" if self.grouping is Grouping.K_OFFSETS else "m" if self.ragged else ""

    @property
    def masked(self) -> bool:
        return self.grouping is Grouping.MASKED_ROWS

    @property
    def indexed(self) -> bool:
        return self.grouping is Grouping.ROW_INDICES

    @property
    def listed(self) -> bool:
        return self.grouping is Grouping.PROBLEM_LIST

    @property
    def scaled(self) -> bool:
        return "a_scale" in self.arguments or "b_scale" in self.arguments

    @property
    def mixes_formats(self) -> bool:
        """Whether `b` may have another of the op's dtypes than `a`, as FP8 tensor cores allow."""
        return self.scaled and set(self.dtypes) <= set(FP8) and "b_dtype" not in self.pinned

    @property
    def k_step(self) -> int:
        """Groups along K hold whole scale blocks."""
        sides = (self.a_block and self.a_block[1], self.b_block and self.b_block[self.b_dims.index("k")])
        return max(side or 1 for side in sides) if self.cut == "k" else 1

    @cached_property
    def dims(self) -> tuple[str, ...]:
        """The sizes that a user can name. `g` is the number of groups or problems."""
        grouped = self.ragged or self.indexed or self.listed
        return tuple(dict.fromkeys((*(("g",) if grouped else ()), *self.out_dims, "k")))

    @cached_property
    def scalars(self) -> tuple[str, ...]:
        """The fields of a case, other than sizes, that apply to this op alone."""
        own = {*self.arguments, *self.pinned, *["b_dtype"] * self.mixes_formats}
        return tuple(name for name in ("alpha", "beta", "block_size", "out_dtype", "b_dtype") if name in own)

    @cached_property
    def fields(self) -> tuple[str, ...]:
        return (*self.grouping.fields, *self.scalars)

    @property
    def preset(self) -> str:
        return self.name.partition("+")[0]

    @property
    def signature(self) -> str:
        return f"({', '.join([*self.positional, *(f'{name}=' for name in self.keywords)])})"


_SCALED: dict[str, Any] = {"dtypes": FP8, "a_block": (1, None), "b_block": (None, 1)}

OPS = {
    op.name: op
    for op in (
        Op("mm", Grouping.NONE, ("a", "b")),
        Op("bmm", Grouping.BATCH, ("a", "b")),
        Op("grouped_mm", Grouping.ROW_OFFSETS, ("a", "b", "offs")),
        Op("grouped_gemm", Grouping.PROBLEM_LIST, ("a", "b", "c", "alpha", "beta")),
        Op("m_grouped_mm", Grouping.ROW_INDICES, ("a", "b", "out", "m_indices"), b_dims=("n", "k")),
        Op(
            "block_fp8_matmul",
            Grouping.LEADING_DIMS,
            ("a", "b", "a_scale", "b_scale", "block_size", "out_dtype"),
            dtypes=FP8,
            b_dims=("n", "k"),
        ),
        Op("skinny_mm", Grouping.NONE, ("out", "a", "b"), dtypes=("bf16",), most_rows=16),
        Op("scaled_mm", Grouping.NONE, ("a", "b", "a_scale", "b_scale"), ("out_dtype",), **_SCALED),
        Op(
            "scaled_grouped_mm",
            Grouping.ROW_OFFSETS,
            ("a", "b", "a_scale", "b_scale", "offs"),
            ("out_dtype",),
            **_SCALED,
        ),
        Op("addmm", Grouping.NONE, ("c", "a", "b"), ("alpha", "beta")),
        Op("linear", Grouping.LEADING_DIMS, ("a", "b"), b_dims=("n", "k")),
        Op("int_mm", Grouping.NONE, ("a", "b"), dtypes=("int8",), pins=(("out_dtype", ("int32",)),)),
        Op("masked_grouped_mm", Grouping.MASKED_ROWS, ("a", "b", "masked_m")),
        Op("k_grouped_mm", Grouping.K_OFFSETS, ("a", "b", "offs")),
    )
}
