"""What a kernel process runs, and what has been learned of how it starts."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from ...targets.builtin import is_built_in
from ...targets.target import Target
from .spawner import Surroundings


@dataclass(eq=False)
class Program:
    """What a kernel process runs. Work for the same one can share processes."""

    target: Target
    device: str
    tool: str = ""  # one of compute-sanitizer's, to run it under
    surroundings: Surroundings = field(default_factory=Surroundings.here)
    guards: bool = True  # around what the kernel allocates
    imports: tuple[str, ...] = ()  # what its processes had better start with
    asked_for_imports: set[str] = field(default_factory=set, init=False)  # once it was "loaded", and once "called"
    starts_slowly: bool = False  # as has been seen
    ended: bool = False  # it has no more work to come
    searched: bool = False  # it has work for many processes

    @property
    def slow_to_start(self) -> bool:
        return self.starts_slowly or self.device == "cuda"

    @property
    def is_worth_starting_ahead(self) -> bool:
        return self.searched and self.slow_to_start and not self.ended

    @cached_property
    def shares_processes(self) -> bool:
        """The built-in kernels are hundreds of targets in one library, and each new process costs a CUDA context."""
        return is_built_in(self.target) and not self.tool

    def may_follow(self, other: "Program") -> bool:
        """In the other's process."""
        same = (self.device, self.surroundings, self.guards) == (other.device, other.surroundings, other.guards)
        return same and self.shares_processes and other.shares_processes

    @cached_property
    def other(self) -> "Program":
        """That of the kernel which it is compared with."""
        return replace(self, target=self.target.other)
