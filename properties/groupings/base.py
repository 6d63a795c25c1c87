"""What a grouping knows. The defaults are those of no grouping at all: one product, as in `mm`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

if TYPE_CHECKING:
    from random import Random

    from torch import Tensor

    from ...oracles.product import Product
    from ..case import Case
    from ..draws import Draws
    from ..moves.simpler import Move
    from ..ops import Op
    from ..outputs.lowering import Parts
    from ..space import Space
    from ..values.side import Recipe

COUNTS = ("g", "batch")  # the sizes that count groups or matrices
Sizes = Mapping[str, int]
Resize = Callable[["Case", Sizes], "Case"]


class Fact(NamedTuple):
    """Something in a case's groups that a fault may need."""

    text: str
    holds: Callable[[Case], bool]
    is_rare: bool = False  # so it is no edge of the search, and a condition names it only if nothing plainer fits


class Spelling(NamedTuple):
    """Templates for the arguments and outputs of a call."""

    argument: str = "{}"  # from the names of its operands
    outputs: str = "[{}]"  # a list of them all, from the result
    output: str = "out"  # from its place among them
    copies: str = "[out.clone()]"
    name: str = ""  # of an output in a message, from its place


@dataclass(frozen=True)
class Grouping:
    """It holds no state. A case has an extent named "group" if each of its groups has a size of its own."""

    # Its operands and sizes.

    fields: ClassVar[tuple[str, ...]] = ("m", "n", "k")  # those of a case that give its sizes
    dims: ClassVar[tuple[str, ...]] = ("m", "n", "k")  # the sizes that a user can name
    sides: ClassVar[tuple[str, ...]] = ("m", "n", "k")  # of those, the ones that a kernel cuts into tiles
    least_size: ClassVar[int] = 0
    a_dims: ClassVar[tuple[str, ...]] = ("m", "k")
    b_outer: ClassVar[tuple[str, ...]] = ()  # the dimensions of `b` before K and N
    bias_dims: ClassVar[tuple[str, ...]] = ("n",)
    out_dims: ClassVar[tuple[str, ...]] = ("m", "n")
    index: ClassVar[tuple[str, str] | None] = None  # its int32 argument, and the dimension of that
    index_names: ClassVar[str] = ""  # a pattern for what kernels call that
    group_dim: ClassVar[str] = ""  # along which each group has a size of its own
    free_dims: ClassVar[Sequence[str]] = "mnk"  # those of the sides that need not be whole tiles
    masks: ClassVar[bool] = False  # an index leaves out rows in the midst of those that count
    stacked: ClassVar[tuple[str, ...]] = ()  # the factors that hold several matrices, with nothing between them

    def check(self, case: Case) -> None:
        """Raise ValueError if its sizes do not go together."""

    def check_stored(self, case: Case) -> None:
        """The same for what a planner may break on its way to a case, but a file may not."""

    def check_space(self, space: Space) -> None:
        """The same for the limits of a domain."""

    def multiple(self, op: Op, dim: str) -> int:
        return 1

    def limits(self, dim: str) -> tuple[int, int | None]:
        """The least of a size, and the most that is tried unless a domain gives its own."""
        return self.least_size, None

    def spanned(self, dim: str) -> str:
        """The dimension that a scale has in place of one that it spans."""
        return "one"

    def extent_of(self, dim: str) -> str:
        """What a kernel sees of a size: "group" if that is only the sum of the groups'."""
        return dim

    def list_indices(self, case: Case) -> Sequence[int | None]:
        """The `problem` of each set of operands that has an output of its own."""
        return (None,)

    def sizes(self, case: Case, problem: int | None) -> dict[str, int]:
        return {dim: getattr(case, dim) for dim in self.dims}

    def lengths(self, case: Case, problem: int | None) -> dict[str, int]:
        """Its sizes, and whatever else the dimensions of its tensors are named by."""
        return self.sizes(case, problem)

    def out_shapes(self, case: Case) -> list[tuple[int, ...]]:
        dropped = self.dropped_dims(case)
        return [tuple([sizes[dim] for dim in self.out_dims[dropped:]]) for sizes in case.sizes_by_output]

    def shapes(self, op: Op) -> list[tuple[str, ...]]:
        """The sizes of each large tensor, the output too."""
        return [*(x.dims for x in op.operands[:2]), self.out_dims]

    @property
    def summed(self) -> dict[str, int]:
        """For each input that is taken for a weight, the axis of its sum. An op's own operands have their roles."""
        return {}

    def summed_with_first(self, name: str) -> int | None:
        """The axis of a later matrix that is as long as the first one's rows."""
        return None

    def playing(self, dim: str) -> str:
        """Its own name for a size of a product."""
        return dim

    def own_sizes(self, sizes: Sizes) -> Sizes:
        """By its own names, if they give a whole product."""
        return sizes

    def hinted(self, shapes: list[dict[str, int]]) -> list[dict[str, int]]:
        """What the shapes that a kernel's source names say of its own sizes."""
        return shapes

    def extents(self, case: Case, dim: str) -> list[int]:
        return [] if dim == "group" else [getattr(case, dim)]

    def products(self, case: Case) -> list[tuple[int, int, int]]:
        return [(case.m, case.n, case.k)]

    def padded_products(self, case: Case) -> list[tuple[int, int, int]]:
        """As a kernel computes them."""
        return self.products(case)

    def dropped_dims(self, case: Case) -> int:
        """How many leading dimensions `a` and the output go without."""
        return 0

    def used(self, case: Case) -> int:
        return 0

    def index_values(self, case: Case) -> list[int]:
        return []

    def index_recipe(self, case: Case, name: str) -> Recipe:
        """For an index that is not listed."""
        raise NotImplementedError

    def busy(self, case: Case) -> tuple[int, ...] | None:
        """The matrices of weights that some row is routed to, if others have none."""
        return None

    def hidden_elements(self, case: Case) -> int:
        """Those of unpacked weights, and of what lies between two stages."""
        return 0

    def lower(self, case: Case, whole: Product) -> Parts:
        """The parts of one output. The tensors of `whole` hold every group, with `b` as [..., K, N]."""
        return [((), whole)]

    # Real calls.

    ranks: ClassVar[tuple[int, ...]] = ()  # that `a` may have besides its own

    def as_list(self, value: Any) -> Any:
        """The tensors in an argument or a result."""
        return [value]

    def folded(self, tensor: Tensor) -> Tensor:
        """A recorded operand, with no more dimensions than a case's has."""
        return tensor

    def recorded(self, sizes: list[dict[str, int]], index: list[int]) -> dict[str, Any]:
        """At least its fields, from the sizes of each `a` and `b` of a real call, and the values of its index."""
        return sizes[0]

    def recorded_routing(self, sizes: Sizes, ids: Sequence[int], places: Sequence[int] | None) -> dict[str, Any]:
        """Its fields besides the sizes, from the ids of a real call, and any expert map."""
        return {}

    # Drawing, resizing and shrinking.

    # Its fields that are no size, and can be pinned. The plain value comes first, and each as often as it is drawn.
    options: ClassVar[Mapping[str, tuple[Any, ...]]] = {}

    def free_options(self, case: Case) -> dict[str, tuple[Any, ...]]:
        """Those that can change while its sizes stay, with the values to try. The plain one comes first."""
        return {}

    def sizes_for(self, field: str, value: Any) -> Sizes:
        """Those that a case must have before that field can take the value."""
        return {}

    def draw(self, draws: Draws) -> Case:
        return draws.case("nk").changed(m=draws.size("m"))

    def edges(self, case: Case) -> dict[str, bool]:
        """Of a case that is not empty."""
        return {}

    def resized(self, case: Case, sizes: Sizes, group_multiple: int) -> dict[str, Any]:
        """The fields that change when these sizes are set."""
        return {dim: size for dim, size in sizes.items() if dim in self.fields}

    def mapped(self, case: Case, dim: str, change: Callable[[int], int]) -> Case | None:
        """With a size changed in each group or problem. None if it is to be set like any other."""
        return None

    def sized(self, case: Case, sizes: Sizes, resize: Resize) -> Case:
        """Resized so that the last group has rows."""
        return resize(case, sizes)

    def with_groups(self, case: Case, groups: Sequence[int]) -> Case:
        """With these for the extents named "group", and as much unused as before."""
        return case

    def with_groups_inside(self, case: Case, space: Space, inside: Callable[[int], int]) -> Case:
        """`inside` brings one group's size into its range."""
        return case

    def with_sizes_of(self, case: Case, donor: Case) -> dict[str, Any]:
        """The fields that change when it takes another's sizes."""
        return {name: getattr(donor, name) for name in self.fields}

    def first_moves(self) -> list[Move]:
        """Those that come before layouts are made plain."""
        return []

    def moves(self, space: Space) -> tuple[list[Move], Sequence[str]]:
        """Its own moves, and the sizes that are then made smaller one by one."""
        return [], self.dims

    # Cases that are made for a purpose.

    most_groups: ClassVar[int] = 1100  # in a very large case

    def rows(self, rows: int, *, blocks: int) -> int:
        """The M of a probe: so many rows, or so many blocks if rows come in those."""
        return rows

    def mostly_idle(self, case: Case, space: Space, random: Random, busy: int) -> Case:
        """With work for few of its many groups, as when decoding; among them the last."""
        return case

    def dealt_out(self, case: Case) -> Case:
        """With rows for each group in turn, where resizing gives them all to one."""
        return case

    def with_edge(self, case: Case, edge: str, step: int, random: Random) -> Case:
        """With groups of random sizes in steps, that have one of its edges if there is room for that."""
        return case

    def regrouped(self, case: Case, random: Random) -> Iterator[Case]:
        """With the same sizes and other groups, where those can change alone."""
        return iter(())

    def with_live_rows(self, case: Case) -> Case:
        """Where a mask or an index says which rows count, the last group or block is full."""
        return case

    def with_an_empty_group(self, case: Case) -> Case | None:
        """And the same sizes, if it can have one."""
        return None

    def rotated(self, case: Case) -> dict[str, Any]:
        """The fields that put the groups in other places in the same tensors."""
        return {}

    # Messages and conditions.

    noun: ClassVar[str] = "group"  # for the rows from one of `row_starts` to the next
    group_name: ClassVar[str] = ""  # for the extent "group"
    unused_text: ClassVar[str] = ""  # says that its groups leave some of `group_dim` unused
    facts: ClassVar[Mapping[str, Fact]] = {}  # names for conditions

    def describe_sizes(self, case: Case) -> str:
        return " ".join(f"{dim}={size}" for dim, size in case.sizes().items())

    def describe_index(self, case: Case, some: Callable[[list[str]], str]) -> str:
        """`some` joins a list, and shortens a long one."""
        return f"[{some(list(map(str, case.index_values)))}]"

    def group_starts(self, case: Case) -> list[int]:
        """Where groups are packed one after another along `group_dim`, the start of each."""
        return []

    def row_starts(self, case: Case) -> list[int]:
        """Where products follow each other down one matrix of output, the first row of each."""
        return []

    # Lines of a reproducer.

    spelling: ClassVar[Spelling] = Spelling()

    def index_source(self, case: Case) -> str:
        return str(case.index_values)

    def reference_source(self, a: str, b: str, bias: str) -> list[str]:
        """Any statements, and last an expression for the product. `bias` is empty if there is none."""
        return [f"{a} @ {b}" + (f" + {bias}{'[:, None]' * (len(self.bias_dims) > 1)}" if bias else "")]

    def slice_source(self, case: Case) -> str:
        """The rows of the output that the reference has, if it may lack some."""
        return ""

    def mask_source(self, case: Case) -> str:
        """The rows of the output that count, if the reference may have others too."""
        return ""


def group_edges(sizes: Sequence[int]) -> dict[str, bool]:
    return {
        "groups: first empty": sizes[0] == 0,
        "groups: middle empty": 0 in sizes[1:-1],
        "groups: last empty": sizes[-1] == 0,
        "groups: one row": 1 in sizes,
        "groups: dominant": len(sizes) > 2 and 0.8 * sum(sizes) < max(sizes) < sum(sizes),
    }


def rows_of_groups(case: Case, whole: Product, owned: Iterable[tuple[int, slice]]) -> Parts:
    """Where each run of rows is multiplied by the `b` of one group."""

    def own(group: int, rows: slice) -> Product:
        return replace(
            whole,
            a=whole.a[rows],
            b=whole.b[group],
            a_scale=whole.a_scale and whole.a_scale.narrowed(-2, rows),
            b_scale=whole.b_scale and replace(whole.b_scale, values=whole.b_scale.values[group]),
            c=None if whole.c is None else whole.c[group if "bias" in case.spec.arguments else rows],
        )

    return [((rows,), own(group, rows)) for group, rows in owned if rows.stop > rows.start]
