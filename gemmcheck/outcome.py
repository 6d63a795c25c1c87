"""What the kernel process sends back. Nothing here loads torch."""

from dataclasses import dataclass, field
from enum import StrEnum

from .elements import Elements
from .oracles.verdict import Measured, Verdict
from .properties.case import Case
from .properties.ways.base import Way

ALLOCATION = "an allocation"  # stands for any tensor that the kernel made
RESIZED = "the kernel resizes a tensor of its own, which one between guards does not allow"
TOO_MUCH_MEMORY = "it asks for more memory than the machine has"
UNDER_MPS = "under MPS, an illegal access kills the other processes on the card"
PARTLY_RUN = "too large to finish on a CPU: its grid and a few of its programs were checked"
_BAD_ADDRESSES = ("SIGSEGV", "illegal memory access", "not supported on global/shared address space")


def patience(case: Case, timeout: float, device: str, sanitized: bool) -> float:
    """On a CPU, a case of more work than the usual has more time. A sampled one is given up rather than blamed."""
    if sanitized:
        return 10 * timeout
    return timeout if device != "cpu" or case.sampled else timeout * max(case.work // 100, 1)


class Kind(StrEnum):
    PASS = "pass"
    REFUSAL = "refusal"
    SKIP = "skip"  # no fault of the kernel's, such as running out of memory
    # The rest are faults.
    WRONG_VALUE = "wrong value"
    WRONG_RESULT = "wrong kind of result"
    STRAY_WRITE = "stray write"
    STRAY_READ = "stray read"
    FALSE_HINT = "false hint"
    SANITIZER = "sanitizer error"
    CHANGED_INPUT = "changed input"
    CHANGED_VIEW = "changed shape or strides"
    OVERWRITTEN = "overwritten result"
    UNREPEATABLE = "unrepeatable result"
    REFUSAL_IN_DOMAIN = "refusal inside the domain"
    REFUSAL_OF_SAVED = "refusal of a saved case"
    EXCEPTION = "exception"
    CRASH = "crash"
    HANG = "hang"


@dataclass(frozen=True)
class Launched:
    kernel: str
    config: str
    tma: bool | None = None
    wgmma: bool | None = None
    interpreted: bool = False


@dataclass(frozen=True)
class Outcome:
    kind: Kind
    where: str = ""  # tells causes of one kind apart, and holds nothing that varies with the case
    detail: str = ""
    verdict: Verdict | None = None
    worded: str = field(default="", compare=False, kw_only=True)  # a refusal's `where`, with its numbers
    output: int = 0  # which one is wrong, where the op returns a list
    wanted: str = ""  # the count, shape or dtype that a reference has, where the kernel's is another
    hazard: str = ""
    unwritten: bool = False  # a wrong element still holds the poison that it was allocated with
    place: str = ""  # where the wrong elements lie, in words
    accepted_by: tuple[str, ...] = ()  # precision declarations, any one of which would make it right
    seen_exactly: bool = False  # a stray access that only the interpreter's check of addresses shows
    has_counters: bool = False  # the kernel allocated integers, in which poison does not show as NaN
    flushes: bool = False  # the kernel has set its thread to flush subnormals
    fallback: str = ""  # what shows that no kernel of the target's own made the result
    earlier: Case | None = None  # the fault is of this earlier call, after those before it; the case itself had none
    call: int = 0  # the first that went wrong, where there are several
    configs: int = 0  # the most that an autotuner had to choose from
    config: int = 0  # and the one that it took
    tuner: str = ""  # where a script finds that autotuner, as in "module:kernel.fn", if it can
    spoils: bool = False  # it has cost a process, or leaves its process of no further use
    launches: tuple[Launched, ...] = ()
    compilations: int = 0
    specialisations: frozenset[str] = frozenset()  # that it launched
    compiled_otherwise: bool = False  # something other than Triton's JIT built or loaded code for the call
    traced: bool = False  # `torch.compile` has been at work in this process
    branches: frozenset[str] = frozenset()  # of the kernel's own Python that it took, each as file:line
    passed_by: frozenset[str] = frozenset()  # and that it came to but did not take
    seconds: float = 0.0  # of the call, compilation aside
    repairs: frozenset[str] = frozenset()  # of the interpreter, that this process has relied on
    accuracy: tuple[Measured, Measured | None] | None = None  # the kernel's and torch's, where asked for
    elements: Elements | None = None  # of the first output, where kernels are compared

    @property
    def is_pass(self) -> bool:
        return self.kind is Kind.PASS

    @property
    def is_refusal(self) -> bool:
        return self.kind in (Kind.REFUSAL, Kind.REFUSAL_IN_DOMAIN)

    @property
    def interpreted(self) -> bool:
        return any(launch.interpreted for launch in self.launches)

    @property
    def is_fault(self) -> bool:
        return self.kind not in (Kind.PASS, Kind.REFUSAL, Kind.SKIP)

    @property
    def is_fatal(self) -> bool:
        return self.kind in (Kind.CRASH, Kind.HANG)

    @property
    def is_bad_address(self) -> bool:
        return any(words in self.where for words in _BAD_ADDRESSES)

    @property
    def is_misaligned(self) -> bool:
        return self.kind is Kind.CRASH and "misaligned address" in self.where

    @property
    def may_have_strayed(self) -> bool:
        """An index that is read astray may also give TMA a box that it takes for an illegal instruction."""
        return self.is_bad_address or "illegal instruction" in self.where

    @property
    def cause(self) -> tuple[Kind, str]:
        return self.kind, self.where

    def repeats(self, first: "Outcome") -> bool:
        """Whether the very same calls have failed as before. On a GPU, one crash can go by several names."""
        return self.cause == first.cause or self.kind is first.kind is Kind.CRASH


@dataclass(frozen=True)
class ModuleUse:
    """How a kernel that is a Module was made and given its parameters."""

    parameters: tuple[tuple[str, int], ...]  # each of its own names, with the place among the reference's
    has_buffers: bool
    arguments: str | None = None  # as source, if it was made from its class
    instance: str = ""  # or else an expression for it, if it has no name to import it by
    lines: tuple[str, ...] = ()  # the statements that either needs


@dataclass(frozen=True)
class Loaded:
    machine: dict[str, str]
    unavailable: str | None
    cards: int = 0
    capability: tuple[int, int] = (0, 0)
    pid: int = 0
    mps: bool = False  # an illegal access would kill every other process on the card
    module: ModuleUse | None = None

    def why_not(self, way: Way) -> str:
        """Why this machine cannot call a kernel in that way, if it cannot."""
        if way.on_gpu and not self.cards:
            return "streams, graphs, dependent launches and other devices need a GPU"
        return way.needs if self.cards <= way.card or self.capability < way.capability else ""


class Phase(StrEnum):
    """Whose time is passing in the kernel process."""

    HARNESS = "building or judging a case"
    KERNEL = "calling the kernel"
    COMPILER = "compiling"


@dataclass(frozen=True)
class Pulse:
    phase: Phase
    restart: bool = False  # the kernel has made progress that its timeout does not cover
    repairs: frozenset[str] = frozenset()


class HarnessError(Exception):
    """A case could not be run or judged, through no fault that can be laid on the kernel."""


class NeedsAGpuError(HarnessError):
    """A case cannot run on a CPU. Others may."""
