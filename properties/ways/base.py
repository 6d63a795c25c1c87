from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..memory.named import Named

if TYPE_CHECKING:
    from torch import Tensor

Call = Callable[[Named], list["Tensor"]]
Outputs = Iterator[list["Tensor"]]


@dataclass(frozen=True)
class Way:
    """`calls(call, mine, other)` yields one call's outputs after another, without end. Without it, calls are plain.

    `call(tensors)` calls the kernel and returns copies of its outputs. `mine` holds the case's operands by name, and
    `other` the same tensors with other contents. A right kernel gives the result for `mine` in every way.

    Reproducers carry the source of `calls`, so it imports torch and `streams` itself and refers to nothing else.
    """

    name: str
    phrase: str = ""  # follows "called" in a message
    calls: Callable[[Call, Named, Named], Outputs] | None = None
    repeats: int = 1  # one is enough, unless the host is slow at the wrong moment or two launches must meet
    results: int = 1  # of each repeat
    on_gpu: bool = True  # it needs one, and is a use that a domain may leave out
    card: int = 0  # that holds the operands
    capability: tuple[int, int] = (0, 0)
    needs: str = ""  # what to say of a machine without that card or capability
    refusal: str | None = None  # what `calls` raises if a kernel cannot be called so, which costs the process
    replays: bool = False  # what an earlier call did, and so is worth trying at far sizes too
    by_chance: bool = False  # a fault shows in only some calls
    poisons_allocations: bool = True  # which is a launch, and so may come just before the kernel's own
    leaves_garbage: bool = False  # whose memory only the collector frees
