"""Measure how well a run uses this machine. The exit status is 1 if a figure misses its goal."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gemmcheck.host.capacity import places
from gemmcheck.host.device import DEVICES, default_device, start_device
from gemmcheck.reports.sections.notes import describe_machine

from .figures import FIGURES, Bench


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.runner", description=__doc__)
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help=f"of {', '.join(FIGURES)} (default: all)")
    parser.add_argument("--device", choices=DEVICES, default=default_device())
    parser.add_argument("--ops", nargs="+", default=(), help="for quick, cold, warm and workers (default: all)")
    parser.add_argument("--mutants", type=int, default=9, metavar="N", help="the size of their sample (default: 9)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the reports of each run, and the cache of warm")
    given = parser.parse_args(words)
    if unknown := [name for name in given.figures if name not in FIGURES]:
        parser.error(f"unknown figure {unknown[0]!r}; choose from {', '.join(FIGURES)}")
    if given.mutants < 1:
        parser.error("--mutants should be positive")

    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.keep or Path(scratch)).resolve()
        bench, missed = Bench(given.device, given.ops, given.mutants, folder), False
        for name in given.figures or FIGURES:
            for figure in FIGURES[name](bench):
                print(figure, flush=True)
                missed |= figure.missed
    machine = describe_machine(bench.machine or start_device(given.device))
    print(f"Ran on {machine}, with room for {len(places(given.device))} processes.")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
