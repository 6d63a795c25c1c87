"""Each figure, with its goal. The goals for time are for 16 cores and one Hopper card."""

import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from unittest.mock import patch

from ..figure import Figure
from .card import highest_peak
from .watching import Run, watch
from .yardstick import nanoseconds_a_turn

_COLD_SECONDS, _WARM_SECONDS = {"quick": 60, "default": 180}, 45
_SHRINKING_SECONDS = 35  # well past the goal; a mutant that needs more counts as never shrunk
_PLAIN, _IN_TORCH = (f"{Path(__file__).with_name('plain.py')}:{name}" for name in ("matmul", "in_torch"))
_BY_API = f"import gemmcheck, sys; gemmcheck.verify({_PLAIN!r}, 'mm', out=sys.argv[-1])"


@dataclass
class Bench:
    device: str
    ops: Sequence[str]
    mutants: int
    folder: Path  # for the results of each run, and the caches of whole ones
    machine: dict[str, str] = field(default_factory=dict)

    def run(self, name: str, cache: Path, *words: str, memory_on: str = "") -> Run:
        run = watch(words, cache, self.folder / name, memory_on=memory_on)
        self.machine = self.machine or run.results.jobs[0].machine
        return run

    def verify(self, name: str, cache: Path, *words: str) -> Run:
        return self.run(name, cache, "-m", "gemmcheck", "verify", "--device", self.device, *words)

    def whole(self, name: str, profile: str) -> Run:
        """A run of the built-in kernels."""
        return self.verify(name, self.cache(profile), "--profile", profile, *self.ops)

    def cache(self, profile: str) -> Path:
        return self.folder / f"{profile}-triton-cache"

    def goal(self, limit: float, otherwise: float = math.inf) -> float:
        return limit if self.device == "cuda" and not self.ops else otherwise


@contextmanager
def _empty_cache() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def _profile_of(run: Run) -> str:
    slowest = max(run.results.jobs, key=lambda job: job.seconds)
    rows = f"{run.cases:,} cases in {len(run.results.jobs)} rows"
    return f"{rows}; cores {run.busy:.0%} busy; the slowest row, {slowest.title}, took {slowest.seconds:.0f} s"


def _specialisations(cache: Path) -> int:
    return len(list(cache.rglob("*.cubin")))


def _cores(bench: Bench) -> Iterator[Figure]:
    cores = len(os.sched_getaffinity(0))
    yield Figure("a turn of a fixed loop", nanoseconds_a_turn(cores), "ns", f"on {cores} cores at once")


def _cold(profile: str, bench: Bench) -> Iterator[Figure]:
    cache = bench.cache(profile)
    if cache.exists():
        shutil.rmtree(cache)
    run = bench.whole(f"{profile}-cold", profile)
    size = sum(file.stat().st_size for file in cache.rglob("*") if file.is_file())
    about = f"{_profile_of(run)}; {_specialisations(cache):,} specialisations in a cache of {size / 1e6:,.0f} MB"
    yield Figure(f"{profile}, cold", run.seconds, "s", about, most=bench.goal(_COLD_SECONDS[profile]))


def _warm(bench: Bench) -> Iterator[Figure]:
    """From the cache that a cold run has left in the same folder."""
    cache = bench.cache("default")
    if not (bench.folder / "default-cold").exists():
        yield from _cold("default", bench)
    before = _specialisations(cache)
    run = bench.whole("default-warm", "default")
    about = f"{_profile_of(run)}; {_specialisations(cache) - before:,} specialisations were not in the cache"
    yield Figure("default, warm", run.seconds, "s", about, most=bench.goal(_WARM_SECONDS))


def _plain(bench: Bench) -> Iterator[Figure]:
    """A kernel like a user's own, beside the floor. Only a GPU compiles it."""
    if bench.device != "cuda":
        return
    with _empty_cache() as cache, _empty_cache() as floors:
        for state in ("cold", "warm"):
            run = bench.verify(f"plain-{state}", cache, _PLAIN, "--op=mm")
            command, started = [sys.executable, "-m", f"{__package__}.floor", "triton"], time.monotonic()
            subprocess.check_output(command, env=os.environ | {"TRITON_CACHE_DIR": str(floors)})
            floor = time.monotonic() - started
            about = f"{run.seconds:.0f} s and {floor:.0f} s; {_profile_of(run)}; {_specialisations(cache):,} compiled"
            yield Figure(f"a plain kernel, {state}", run.seconds / floor, "times the floor", about, most=2)
        (test := cache / "test_plain.py").write_text(
            f"import gemmcheck\ndef test(): gemmcheck.verify({_PLAIN!r}, 'mm')"
        )
        by_pytest = "-m", "pytest", "-p", "gemmcheck.plugin", "-n", "auto", str(test)
        for name, words, flag in (("the API", ("-c", _BY_API), "--out"), ("pytest", by_pytest, "--gemmcheck-out")):
            seconds = watch(words, cache, bench.folder / f"plain by {name}", flag=flag).seconds
            yield Figure(f"by {name}, warm", seconds / run.seconds, "times the command", f"{seconds:.0f} s", most=1.2)


def _uncompiled(bench: Bench) -> Iterator[Figure]:
    """How fast cases are judged, from what a longer search adds to a short one."""
    with _empty_cache() as cache:
        words = "-m", f"{__package__}.longer", f"--kernel={_IN_TORCH}", bench.device
        short, long = (bench.run(f"uncompiled-{x}", cache, *words, str(x), os.devnull) for x in (2, 30))
    about = f"{short.cases:,} cases in {short.seconds:.1f} s, and {long.cases:,} in {long.seconds:.1f} s"
    rate = (long.cases - short.cases) / (long.seconds - short.seconds)
    yield Figure("a kernel with nothing to compile", rate, "cases/s", about, least=bench.goal(5000, -math.inf))


def _mutants(bench: Bench) -> Iterator[Figure]:
    from ..mutation.labels import EQUIVALENT
    from ..mutation.records import Options, Result, Searched
    from ..mutation.runner import SEARCH, measure
    from ..mutation.subjects import MECHANICAL, rank, select

    subjects = sorted((x for x in select(MECHANICAL) if x.label != EQUIVALENT), key=lambda x: rank(x.id))
    seconds = []
    for subject in subjects[: bench.mutants]:
        with _empty_cache() as cache, patch.dict(os.environ, TRITON_CACHE_DIR=str(cache)):
            record = measure(subject, SEARCH, Options(device=bench.device, shrinking=_SHRINKING_SECONDS))
        assert isinstance(record, Searched)
        seconds.append(record.shrunk_after if record.result is Result.FOUND and record.shrunk else math.inf)
        ending = f"{'shrunk' if record.shrunk else 'not shrunk'} at {record.shrunk_after} s"
        print(f"{subject.id}: {record.result} at {record.seconds} s, {ending}\n{record.message}", file=sys.stderr)
    about = f"one at a time, each with an empty cache: {', '.join(f'{x:.1f}' for x in sorted(seconds))}"
    yield Figure("the median mutant, found and shrunk", statistics.median(seconds), "s", about, most=bench.goal(20))


def _workers(bench: Bench) -> Iterator[Figure]:
    """On two cores, with no GPU."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    try:
        with _empty_cache() as cache:
            words = "--device=cpu", "--profile=quick", *bench.ops
            one, two = (bench.verify(f"workers-{n}", cache, *words, f"-n={n}") for n in (1, 2))
    finally:
        os.sched_setaffinity(0, cores)
    about = f"{one.seconds:.0f} s and {two.seconds:.0f} s; {_profile_of(two)}"
    yield Figure("two workers on two cores", one.seconds / two.seconds, "times as fast as one", about, least=1.6)


def _memory(bench: Bench) -> Iterator[Figure]:
    used: dict[str, list[tuple[int, str]]] = {}
    for times in (1, 10):
        with _empty_cache() as cache:
            words = "-m", f"{__package__}.longer", bench.device, str(times), str(log := cache / "peaks")
            run = bench.run(f"memory-{times}", cache, *words, memory_on=bench.device)
            used.setdefault("host", []).append((run.host_bytes, f"for {run.cases:,} cases"))
            if bench.device == "cuda":
                peak = highest_peak(log)
                parts = f"{peak.reserved / 1e6:,.0f} in torch's allocator, {peak.outside / 1e6:,.0f} outside it"
                about = f"({parts}; the highest sample, {run.card_bytes / 1e6:,.0f})"
                used.setdefault("card", []).append((max(peak.total, run.card_bytes), about))
    for where, ((before, short), (after, long)) in used.items():
        about = f"{before / 1e6:,.0f} MB {short}, and {after / 1e6:,.0f} MB {long}"
        yield Figure(f"ten times as long, on the {where}", after / before, "times the memory", about, most=1.1)


FIGURES: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    "cores": _cores,
    "quick": partial(_cold, "quick"),
    "cold": partial(_cold, "default"),
    "warm": _warm,
    "plain": _plain,
    "uncompiled": _uncompiled,
    "mutants": _mutants,
    "workers": _workers,
    "memory": _memory,
}
