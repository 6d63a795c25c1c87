"""What a planner asks for: a round of groups to run, or a computation that is too long to wait for on one core."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..outcome import Loaded, Outcome
from ..properties.case import Case
from ..properties.space import Space
from ..settings import Settings
from ..targets.tables import Hint
from .fills.fill import Fill


@dataclass(frozen=True)
class Group:
    """Cases that run one after another in one process, since they share a compilation.

    The rest run only if the kernel takes the first.
    """

    cases: tuple[Case, ...]
    fill: Fill | None = None  # many more, that are judged together
    topic: str = ""  # what a pass needs it for, if anything
    instead: "Group | None" = None  # what to try if it is refused
    probing: bool = False  # it may lie outside what the kernel accepts, so its refusal is not held against that
    unrolled: int = field(default=0, kw_only=True)  # a long size that the kernel compiles for, and so may unroll along
    sampling: bool = False  # its first case helps to decide whether a domain is to be learned

    @property
    def size(self) -> int:
        return len(self.cases) + (self.fill.count if self.fill else 0)


class Ran(NamedTuple):
    case: Case
    outcome: Outcome


@dataclass(frozen=True)
class Brief:
    """All that the plan of a row follows from, besides outcomes."""

    space: Space
    dtype: str
    settings: Settings
    seed: str
    loaded: Loaded
    hints: list[list[Hint]]
    known: tuple[str, ...] = ()  # the conditions of known faults
    compares: bool = False  # each output goes to be compared with another kernel's, so none is judged in a batch
    checks_the_tuner: bool = False  # which is the kernel's own code, and so must meet every kind of case


@dataclass(frozen=True)
class Traits:
    """What the outcomes so far show of a kernel."""

    bases: tuple[Case, ...] = ()  # cases that it takes, for others to be made from
    configs: int = 0  # of its largest autotuner
    interpreted: bool = False
    compiles_for_layouts: bool = False
    held: frozenset[str] = frozenset()  # the sizes for each value of which it compiles anew
    banded: frozenset[str] = frozenset()  # the other sizes, if its compiler is slow and may choose its tiles by them
    traced: bool = False  # by `torch.compile`, which compiles anew for much that Triton does not
    compiles_nothing: bool = False  # that tells one case from another, as with plain torch

    def batches(self, brief: Brief) -> bool:
        return not (self.interpreted or brief.settings.sanitize or brief.compares)

    def takes_any_size(self, brief: Brief) -> bool:
        """In batches, for no more compilations than Triton's classes of size."""
        return self.batches(brief) and not self.traced and self.held.isdisjoint(brief.space.op.sides)


@dataclass(frozen=True)
class Together:
    """Computations that may run side by side."""

    parts: tuple[Callable[[], Any], ...]

    def __call__(self) -> list[Any]:
        return [part() for part in self.parts]


# For a round, a planner is sent what ran in each group, fills aside. For a computation, it is sent the result.
Planner = Generator[list[Group] | Callable[[], Any], Any, None]
