"""A target: a kernel, its op, and what it claims."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..properties.declaring import Medium
from ..properties.domain import Domain
from ..properties.space import Space
from ..properties.specs.spec import op_named
from .adapters import check_call
from .code import Code
from .fingerprint import check_same, fingerprint
from .operators import path_of


@dataclass(frozen=True, kw_only=True)
class Target:
    kernel: Code
    op: str  # empty while a reference is asked what its op is
    reference: Code | None = None  # in PyTorch, if the op is a whole function
    domain: Domain | None = None
    setup: Code | None = None
    # Another kernel of the same op, that gets the same cases.
    against: Code | None = None
    # What its saved cases know it by, and what a pyproject.toml calls it.
    name: str = ""
    alias: str = ""
    # Hints say what to declare in the same terms.
    medium: Medium = Medium.FLAGS
    # What the table shows beside the op.
    path: str = ""
    mode: str = ""
    # The kernel promises the same bits on every call, and to read only its operands, so a hazard is a fault.
    strict: bool = False
    # It promises to take every case and use in its domain, even one that names only dtypes.
    total: bool = False
    # The precision declarations by which it promises less than the default.
    precision: tuple[str, ...] = ()
    # On a GPU it is not verified unless its PTX holds TMA instructions.
    uses_tma: bool = False
    # Nor unless an exact case launched a kernel with each of these in its config, such as "num_warps=8".
    launch_shows: tuple[str, ...] = ()
    # Called with `device=`, it gives the reason why this machine cannot run the kernel, if there is one.
    unavailable: Code | None = None

    @cached_property
    def space(self) -> Space:
        return Space(op_named(self.op), self.domain)

    @property
    def other(self) -> "Target":
        """The kernel that it is compared with, under the same claims."""
        return replace(self, kernel=self.against or self.kernel)

    def load(self) -> Callable[..., Any]:
        """Load the kernel and run its setup. Raises ValueError if it is not the function that was meant."""
        kernel = self.kernel.load_before_setup() if self.setup else self.kernel.load()
        before = fingerprint(kernel) if self.kernel.facts else {}
        if self.setup:
            setup = self.setup.load()
            try:
                setup()
            except Exception as error:
                raise ValueError(f"setup {self.setup.label} raised {type(error).__name__}: {error}") from error
        if kernel is None or (self.setup and path_of(kernel)):  # the setup may have registered it, or done so anew
            kernel = self.kernel.load()
        if self.kernel.facts:
            check_same(self.kernel.facts, before, fingerprint(kernel))
        if self.op:
            check_call(kernel, self.kernel.label, op_named(self.op))
        return kernel
