"""Search the public kernels of examples/. The exit status is 1 if a figure misses its goal."""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from .plan import PROJECT, read_plan
from .running import run
from .score import Ended, describe, figures


def main(words: Sequence[str] | None = None) -> int:
    plan = read_plan()
    targets = list(dict.fromkeys(search.target for search in plan.searches))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.findings", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(targets)} (default: all)")
    parser.add_argument("--out", type=Path, default=Path("gemmcheck-out/findings"), metavar="DIR")
    parser.add_argument("--at-once", type=int, default=12, metavar="N", help="searches (default: 12)")
    parser.add_argument("--stretch", type=float, default=1, metavar="TIMES", help="each budget (default: 1)")
    parser.add_argument("--score", action="store_true", help="only score what --out holds, which needs no GPU")
    given = parser.parse_args(words)
    if unknown := [name for name in given.targets if name not in targets]:
        parser.error(f"unknown target {unknown[0]!r}; choose from {', '.join(targets)}")
    for flag, value in (("--at-once", given.at_once), ("--stretch", given.stretch)):
        if not 0 < value < math.inf:
            parser.error(f"{flag} is {value}, but should be a positive number")

    plan = plan.only(given.targets or targets)
    if not given.score:
        run(plan, PROJECT, given.out, at_once=given.at_once, stretch=given.stretch)
    ended = [Ended.read(search, given.out) for search in plan.searches]
    scores = figures(plan, ended)
    print(*describe(ended), *scores, sep="\n")
    return int(any(figure.missed for figure in scores))


if __name__ == "__main__":
    sys.exit(main())
