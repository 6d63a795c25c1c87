"""Time the verdict on each released kernel of examples/, cold. The exit status is 1 if one misses its goal."""

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from gemmcheck.reports.blocks import counted
from gemmcheck.reports.results import Conclusion, Results
from gemmcheck.reports.sections.notes import machines

from ..commands import Commands, positive
from ..figure import Figure
from ..findings.plan import PROJECT

_CACHES = "TRITON_CACHE_DIR", "DG_JIT_CACHE_DIR", "FLAGGEMS_CACHE_DIR"


@dataclass(frozen=True)
class Released:
    """How a target is timed. The goals are for 16 cores and one Hopper card."""

    library: str  # as it is imported
    dtype: str
    goal: float | None  # in seconds; with none, any whole verdict will do
    cap: float


RELEASED = {
    "deep-gemm-bf16": Released("deep_gemm", "bf16", goal=90, cap=150),
    "deep-gemm-fp8": Released("deep_gemm", "e4m3", goal=90, cap=150),
    "torchao-int8": Released("torchao", "int8", goal=90, cap=150),
    "conch-int8": Released("conch", "int8", goal=90, cap=150),
    "gems-group-mm": Released("flag_gems", "bf16", goal=None, cap=300),
    "veomni-moe": Released("veomni", "bf16", goal=120, cap=180),
    "gems-moe": Released("flag_gems", "bf16", goal=120, cap=180),
    "liger-moe": Released("liger_kernel", "bf16", goal=120, cap=180),
    "transformers-moe": Released("transformers", "bf16", goal=120, cap=180),
    "auto-round-int4": Released("auto_round_extension", "bf16", goal=120, cap=180),
    "conch-int4": Released("conch", "bf16", goal=120, cap=180),
    "torch-int4": Released("torch", "bf16", goal=120, cap=180),
    "gemlite-int4": Released("gemlite", "bf16", goal=120, cap=180),
    "gemlite-mxfp4": Released("gemlite", "bf16", goal=120, cap=180),
}


@dataclass(frozen=True)
class Timed:
    name: str
    goal: float | None
    seconds: float
    whole: bool  # the run ended by itself, with a pass or a fault
    cases: int
    faults: int
    first_shrunk: float | None  # when results.json first held a shrunk fault, which it may do 2 s late
    notes: list[str]

    @property
    def missed(self) -> bool:
        return not self.whole or self.seconds > (self.goal or math.inf)

    def __str__(self) -> str:
        goal = "a whole verdict" + (f" within {self.goal:g} s" if self.goal else "")
        counts = f"{counted(self.cases, 'case')} and {counted(self.faults, 'fault')}"
        shrunk = "" if self.first_shrunk is None else f"; the first was shrunk at {self.first_shrunk:.0f} s"
        about = f"{'a' if self.whole else 'no'} whole verdict, with {counts}{shrunk}"
        head = f"{self.name}: {self.seconds:.1f} s (goal: {goal}){' MISSED' * self.missed}"
        return "\n    ".join([head, about, *self.notes])


def _results_in(folder: Path) -> Results:
    try:
        return Results.read(folder)
    except (OSError, ValueError):
        return Results([])


def time_verdict(commands: Commands, name: str, released: Released, project: Path, folder: Path) -> Timed:
    """`folder` gets the run's reports, its log and its last screen."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").unlink(missing_ok=True)  # an earlier run's must not stand in for one that cannot start
    first_shrunk, capped, started = None, False, time.monotonic()

    def enough() -> bool:
        nonlocal first_shrunk, capped
        seconds = time.monotonic() - started
        if first_shrunk is None and any(x.shrunk for job in _results_in(folder).jobs for x in job.faults):
            first_shrunk = round(seconds, 1)
        capped = seconds > released.cap
        return capped

    words = "-m", "gemmcheck", "verify", name, f"--dtype={released.dtype}", f"--out={folder.resolve()}"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:  # a compiler may outlive a stopped run
        caches = {variable: tempfile.mkdtemp(dir=empty) for variable in _CACHES}
        ended = commands.python(words, str(project), caches, enough, keep=folder)

    results = _results_in(folder)
    jobs, faults = results.jobs, [fault for fault, _ in results.distinct_faults()]
    if first_shrunk is None and any(fault.shrunk for fault in faults):
        first_shrunk = ended.seconds
    concluded = ended.status == results.conclusion() != Conclusion.COULD_NOT_VERIFY
    cut_short = any(job.done < job.planned for job in jobs)
    whole = concluded and not (capped or cut_short or results.gaps())
    notes = [f"It was stopped at its cap of {released.cap:g} s."] * capped
    notes += [f"{job.done:,} of {job.planned:,} planned cases ran; {job.reason}." for job in jobs if job.reason]
    notes += [line.text for line in machines(jobs)] or ended.output.strip().splitlines()[-3:]
    cases = sum(job.cases for job in jobs)
    return Timed(name, released.goal, ended.seconds, whole, cases, len(faults), first_shrunk, notes)


def time_each(targets: Mapping[str, Released], project: Path, out: Path) -> Figure:
    """One after another, printing each as it ends. Those that an interrupt leaves out miss their goals."""
    present = {name: released for name, released in targets.items() if find_spec(released.library)}
    for name in (name for name in targets if name not in present):
        print(f"{name}: skipped, since {targets[name].library} is not installed", flush=True)
    commands = Commands()
    tasks = [partial(time_verdict, commands, name, each, project, out / name) for name, each in present.items()]
    out.mkdir(parents=True, exist_ok=True)
    met = {timed.name for timed in commands.gather(tasks, 1, out / "times.jsonl", str) if not timed.missed}
    missed = [name for name in present if name not in met]
    about = f"{', '.join(missed) or 'none'}; {len(targets) - len(present)} skipped; the runs are in {out}"
    return Figure("Goals not met", len(missed), f"of {len(present)}", about, most=0)


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.runner.released", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(RELEASED)} (default: all)")
    parser.add_argument("--out", type=Path, default=Path("gemmcheck-out/released"), metavar="DIR")
    parser.add_argument("--cap", type=positive, metavar="SECONDS", help="for each run (default: 150 to 300)")
    given = parser.parse_args(words)
    if unknown := [name for name in given.names if name not in RELEASED]:
        parser.error(f"unknown target {unknown[0]!r}; choose from {', '.join(RELEASED)}")

    targets = {name: replace(RELEASED[name], cap=given.cap or RELEASED[name].cap) for name in given.names or RELEASED}
    print(figure := time_each(targets, PROJECT, given.out))
    return int(figure.missed)


if __name__ == "__main__":
    sys.exit(main())
