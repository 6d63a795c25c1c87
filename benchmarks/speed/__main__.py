"""Time the built-in kernels beside torch, and beside the other public kernels that are installed.

The exit status is 1 if a figure misses its goal, or a built-in kernel is wrong or fails.
"""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from gemmcheck.host.device import start_device
from gemmcheck.reports.notes import describe_machine
from gemmcheck.targets.builtin import PATHS

from . import summary
from .contestants import FIXED, PEERS, TUNED, contestants
from .measure import measure
from .rows import SETS
from .timing import Clock, Limits


def _parse(words: Sequence[str] | None) -> tuple[argparse.Namespace, dict[str, str]]:
    """The arguments, and the machine, with its device started."""
    ops = sorted({row.shapes[0].op for rows in SETS.values() for row in rows})
    paths = sorted({path for own in PATHS.values() for path in own if "+" not in path})
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"of {', '.join(SETS)} (default: all)")
    parser.add_argument("--ops", nargs="+", choices=ops, default=ops, metavar="OP", help="only their rows")
    parser.add_argument("--path", choices=paths, help="force it in the ops that have it (default: dispatch chooses)")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="default: all that import")
    parser.add_argument("--out", type=Path, metavar="FILE", help="gets a line of JSON for each shape, as it is timed")
    parser.add_argument("--rehearse", action="store_true", help="on a CPU, with tiny shapes and meaningless figures")
    given = parser.parse_args(words)
    if unknown := [name for name in given.sets if name not in SETS]:
        parser.error(f"unknown set {unknown[0]!r}; choose from {', '.join(SETS)}")
    given.rows = {name: [row for row in SETS[name] if row.shapes[0].op in given.ops] for name in given.sets or SETS}
    if not any(given.rows.values()):
        parser.error(f"{' and '.join(given.rows)} have no row of {' or '.join(given.ops)}; try models")
    if given.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
        from gemmcheck.patches.interpreter import mend_interpreter

        mend_interpreter()
    elif not torch.cuda.is_available():
        parser.error("torch finds no CUDA device; --rehearse tries the benchmark without one")
    try:
        given.out = open(given.out or os.devnull, "w", encoding="utf-8")  # noqa: SIM115 (main closes it)
    except OSError as error:
        parser.error(f"--out: {error}")
    return given, start_device("cpu" if given.rehearse else "cuda")


def main(words: Sequence[str] | None = None) -> int:
    given, machine = _parse(words)
    clock = Clock(torch.device("cpu") if given.rehearse else torch.device("cuda", 0))
    present, absent = contestants(given.peers, given.path)
    torch.manual_seed(0)
    limits, bad = Limits.measure(clock), False
    print(f"On {describe_machine(machine)}. Limits: {limits.flops / 1e12:.0f} TFLOP/s, {limits.bytes / 1e9:.0f} GB/s.")
    if given.path:
        print(f"The ops that have the {given.path} path are held to it.")
    for name, why in absent.items():
        print(f"{name} is left out: {why}")

    with given.out as out:
        for name, rows in given.rows.items():
            results = []
            for row in rows:
                shapes = row.shapes if clock.real else (row.shapes[0].small(),)
                results.append(summary.Result(row, timings := [measure(x, row.pdl, present, clock) for x in shapes]))
                for timed in timings:
                    line = {"set": name, "path": given.path, "pdl": row.pdl, **asdict(timed), **machine}
                    print(json.dumps(line), file=out, flush=True)
                    bad |= not {FIXED, TUNED}.isdisjoint(timed.wrong | timed.failed)
            if results:
                figures = list(summary.figures(name, results)) if clock.real else []
                table = summary.table(results, limits)
                print(
                    f"\n{name}: speed-ups over torch\n",
                    table,
                    *summary.remarks(results),
                    *figures,
                    sep="\n",
                    flush=True,
                )
                bad |= any(figure.missed for figure in figures)
    return int(bad)


if __name__ == "__main__":
    sys.exit(main())
