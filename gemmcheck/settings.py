"""How hard to search, and where."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from .host.device import DEVICES, default_device
from .host.sanitizer import TOOLS
from .properties.checks import check_choice, check_integer
from .properties.extent import Extent


@dataclass(frozen=True)
class Probes:
    """How many very large cases there are of each kind."""

    far: int = 0  # huge strides over little data
    large: int = 0  # many tiles, many groups, or a very long K
    huge: int = 0  # too large to judge whole
    grid: int = 0  # past the limits of a grid, early in the search; with none, those take turns among the huge ones
    tiles: int = 0  # of 64×64, in the largest output that is judged whole
    lopsided: bool = False  # huge outputs of very few rows or columns, which keep a GPU busy for seconds


@dataclass(frozen=True)
class Specials:
    """Shapes from the kernel's source and from real models."""

    count: int = 0
    work: float = 0  # for them all, in products of 64×64×64 under the interpreter or on a GPU


class Large(NamedTuple):
    """Batched cases with room for several long sizes at once, or for a far one."""

    cases: int = 0
    elements: int = 0  # about the most in one


@dataclass(frozen=True, kw_only=True)
class Effort:
    """For one target in one dtype."""

    cases: int  # that are drawn; the rest come on top
    group: int = 1  # of those, how many share their layouts and alignments, and so a compilation
    batched: int = 0  # small, exact cases that fill the groups, unless the kernel is interpreted
    batched_elements: int = 2**20  # about the most in one of those
    varied: int = 0  # more of them, each with its own layouts and scalars, if the kernel compiles for none
    large: Large = field(default_factory=Large)  # more, like the latter if there are any, or else the former
    thresholds: int = 0  # more, that combine the thresholds in its source; with any, all classes of size are tried too
    steered: int = 0  # cases that earn neighbours, by reaching a new branch, kernel or config
    repeats: int = 0  # of a call of several tiles, for a rare race
    far_sizes: tuple[int, ...] = ()  # the powers of two that each size passes, with the others tiny
    extent: Extent
    probes: Probes
    specials: Specials
    survey: int  # the longest K of the cases that measure accuracy
    explaining: float  # seconds for varying a shrunk case
    begins_as: "Effort | None" = None  # small cases find most faults, and sooner

    def with_fewer_batches(self) -> "Effort":
        """For a whole function or a backward, where a batched case costs as much to judge as any other."""
        large = Large(self.large.cases // 8, self.large.elements // 4)
        return replace(self, batched=self.batched // 4, varied=self.varied // 8, large=large)


_QUICK = {
    "cpu": Effort(
        cases=32,
        extent=Extent(size=144, long_k=1400, count=5, tiles=24),
        probes=Probes(far=4, large=1, huge=1, grid=3, tiles=36),
        specials=Specials(2, work=180),
        survey=256,
        explaining=10,
    ),
    "cuda": Effort(
        cases=160,
        group=12,
        batched=640,
        extent=Extent(size=320, long_k=8192, count=8, tiles=2000),
        probes=Probes(far=4, large=2, huge=1, grid=3, tiles=1200),
        specials=Specials(4, work=3e6),
        survey=16384,
        explaining=30,
    ),
}
_DEFAULT = {
    "cpu": Effort(
        cases=150,
        batched=600,
        batched_elements=2**18,
        varied=2400,
        large=Large(120, 2**22),
        thresholds=400,
        steered=8,
        repeats=1000,
        far_sizes=(16, 21, 24),
        extent=Extent(size=200, long_k=4200, count=8, tiles=80),
        probes=Probes(far=48, large=6, huge=16, tiles=520, lopsided=True),
        specials=Specials(75, work=4500),
        survey=4096,
        explaining=40,
    ),
    "cuda": Effort(
        cases=600,
        group=16,
        batched=5400,
        varied=8000,
        large=Large(800, 2**23),
        thresholds=600,
        steered=12,
        repeats=1000,
        far_sizes=(16, 21),
        extent=Extent(size=700, long_k=16384, count=24, tiles=8000),
        probes=Probes(far=18, large=8, huge=3, grid=3, tiles=3000),
        specials=Specials(24, work=3e7),
        survey=16384,
        explaining=90,
    ),
}
_THOROUGH = {
    "cpu": Effort(
        cases=1000,
        batched=4000,
        varied=16_000,
        large=Large(1200, 2**23),
        thresholds=4000,
        steered=40,
        repeats=4000,
        far_sizes=(16, 17, 20, 21, 22, 23, 24),
        extent=Extent(size=320, long_k=8300, count=24, tiles=300),
        probes=Probes(far=200, large=40, huge=60, tiles=1200, lopsided=True),
        specials=Specials(500, work=120_000),
        survey=16384,
        explaining=120,
        begins_as=_DEFAULT["cpu"],
    ),
    "cuda": Effort(
        cases=8000,
        group=32,
        batched=72_000,
        varied=32_000,
        large=Large(6000, 2**23),
        thresholds=8000,
        steered=64,
        repeats=10_000,
        far_sizes=(16, 17, 20, 21, 22, 23, 24),
        extent=Extent(size=2100, long_k=32768, count=200, tiles=100_000),
        probes=Probes(far=160, large=80, huge=30, tiles=6000, lopsided=True),
        specials=Specials(1000, work=3e9),
        survey=65536,
        explaining=300,
        begins_as=_DEFAULT["cuda"],
    ),
}
# For the built-in ops alone: this much for each shipped config, with table entries beside them.
EVERY_CONFIG = "configs"
PROFILES = {
    "quick": _QUICK,
    "default": _DEFAULT,
    "thorough": _THOROUGH,
    EVERY_CONFIG: {
        "cpu": replace(_QUICK["cpu"], cases=16, survey=0, probes=Probes(), specials=Specials()),
        "cuda": replace(_QUICK["cuda"], cases=24, group=8, batched=96, survey=0, probes=Probes(), specials=Specials()),
    },
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    device: str = field(default_factory=default_device)
    profile: str = "default"
    seed: int = 0
    timeout: float = 30.0  # of one call, compilation aside
    budget: float | None = None
    shapes: tuple[Mapping[str, int], ...] = ()
    out: Path = Path("gemmcheck-out")
    root: Path = field(default_factory=Path.cwd)  # of the user's project
    cases: str = "gemmcheck-cases"  # its folder of saved cases
    stop_at_fault: bool = False
    in_process: bool = False
    sanitize: str = ""  # one of compute-sanitizer's tools
    processes: int = 0  # the most that call kernels at once, where the user has said

    def __post_init__(self) -> None:
        device = str(self.device).strip().lower()
        if device.startswith("cuda:") and device != "cuda:0":
            raise ValueError(f"device is {device!r}; say cuda, and choose the card with CUDA_VISIBLE_DEVICES")
        device = {"gpu": "cuda", "cuda:0": "cuda"}.get(device, device)
        object.__setattr__(self, "device", check_choice("device", device, DEVICES))
        object.__setattr__(self, "out", Path(self.out).expanduser())
        check_choice("profile", self.profile, PROFILES)
        check_integer("seed", self.seed)
        if self.sanitize:
            tool = check_choice("tool of compute-sanitizer", str(self.sanitize).strip().lower(), TOOLS)
            object.__setattr__(self, "sanitize", tool)
            if self.device != "cuda" or self.in_process:
                raise ValueError(f"{tool} watches a kernel process on a GPU; it cannot run on a CPU or in this process")
        for name in ("timeout",) if self.budget is None else ("timeout", "budget"):
            seconds = getattr(self, name)
            if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
                raise ValueError(f"{name} is {seconds!r}, but should be a positive number of seconds")

    @property
    def is_contained(self) -> bool:
        """Whether a crash or a failed capture costs only a kernel process, and is nothing else's to report."""
        return not self.in_process and not self.sanitize

    @property
    def effort(self) -> Effort:
        return PROFILES[self.profile][self.device]
