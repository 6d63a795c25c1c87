"""Time the likeliest configs of `wgmma` on the speed benchmark's kinds of row, or fit its estimate to such timings."""

import argparse
import itertools
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import msgspec
import numpy as np
from scipy.optimize import least_squares

from gemmcheck.impl.frame.config import Config
from gemmcheck.impl.frame.problem import Problem
from gemmcheck.impl.wgmma.configs import gathered
from gemmcheck.impl.wgmma.estimate import Costs, by_promise, cycles

from ..speed.contestants import ours
from ..speed.inputs import Inputs
from ..speed.kinds import draw_rows
from ..speed.timing import Clock
from .timings import HOPPER, STORED, Shape, read

_FIRST_SEED = 100  # reports use smaller ones
_MOST_TIMED, _MOST_BEHIND = 12, 1.5  # configs of a shape, and their estimate over the least
_CYCLES_IN_A_MICROSECOND = 1700
_LAUNCH_CYCLES = 3500  # which the estimate leaves out, since every config has them
_HELD_OUT = 4  # one shape in so many


def likeliest(problem: Problem) -> list[Config]:
    ranked = {x: cycles(x, problem, HOPPER) for x in by_promise(problem, HOPPER)[:_MOST_TIMED]}
    kind = {x: any(gathered(x, problem, HOPPER)) for x in ranked}  # those that gather always win
    first = next(iter(ranked))
    return [x for x in ranked if kind[x] == kind[first] and ranked[x] <= _MOST_BEHIND * ranked[first]]


def measure(out: Path, seconds: float) -> None:
    clock, end = Clock(run_seconds=1.5e-4), time.monotonic() + seconds
    rows = (row for seed in itertools.count(_FIRST_SEED) for row in draw_rows(seed) if row.op != "skinny_mm")
    with out.open("wb") as file:
        for drawn in itertools.takewhile(lambda _: time.monotonic() < end, rows):
            row = replace(drawn, dtype="bf16") if drawn.dtype == "fp16" else drawn  # as fast, and less to compile
            if (shape := Shape.of(row)).goes_to_simt:
                continue
            inputs, configs = Inputs(row, clock.device), likeliest(shape.problem())
            calls = {str(x): inputs.calls(ours(path="wgmma", config=x)) for x in configs}
            times = clock.race(calls, seconds=0, eager=False).card
            shape.us = [(x.block_m, x.block_n, x.num_stages, x.slices, round(times[str(x)] * 1e6, 2)) for x in configs]
            file.write(msgspec.json.encode(shape) + b"\n")
            file.flush()


def fit(shapes: list[Shape]) -> Costs:
    """To the differences between a shape's configs, and above all between its quickest."""
    known = [(shape.problem(), shape.times()) for shape in shapes]

    def errors(logs: np.ndarray) -> list[float]:
        costs, found = _costs(logs), []
        for problem, times in known:
            real = np.array(list(times.values())) * _CYCLES_IN_A_MICROSECOND
            off = np.log([cycles(config, problem, HOPPER, costs) + _LAUNCH_CYCLES for config in times]) - np.log(real)
            weights = (real.min() / real) ** 2
            common = np.average(off, weights=weights)
            found += [*((off - common) * weights), common / 10]
        return found

    start = np.log(Costs())
    return _costs(least_squares(errors, start, bounds=(start - 2, start + 2), loss="soft_l1", f_scale=0.04).x)


def _costs(logs: np.ndarray) -> Costs:
    return Costs(*map(float, np.exp(logs)))._replace(packing=Costs().packing)  # a step has no slope to follow


def _judged(shapes: list[Shape], costs: Costs) -> str:
    losses = [[x for x in shape.losses(costs) if np.isfinite(x)] for shape in shapes]
    kinds = {"its choice": [x[0] for x in losses], "the best of its first four": [min(x[:4]) for x in losses]}
    return "; ".join(f"{name} {geometric_mean(x):.3f}, at worst {max(x):.2f}" for name, x in kinds.items())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.estimate", description=__doc__)
    parser.add_argument("action", choices=("time", "fit"), help="time needs a card, and overwrites the file")
    parser.add_argument("file", nargs="?", type=Path, default=STORED, help="of timings (default: the stored ones)")
    parser.add_argument("--seconds", type=float, default=120, help="for which to time (default: 120)")
    given = parser.parse_args()
    if given.action == "time":
        measure(given.file, given.seconds)
        return 0
    shapes = read(given.file)
    costs = fit([shape for index, shape in enumerate(shapes) if index % _HELD_OUT])
    print(*(f"{name}: float = {value:.3g}" for name, value in costs._asdict().items()), sep="\n")
    for name, own in {"shipped": Costs(), "fitted": costs}.items():
        print(f"As {name}, time over the least, on the shapes held out: {_judged(shapes[::_HELD_OUT], own)}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
