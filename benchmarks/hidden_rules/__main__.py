"""Verify kernels that are wrong under model-written hidden rules. The exit status is 1 if a figure misses its goal."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..commands import CHECKOUT, Commands, add_run_flags, positive
from .running import run
from .summary import figures, headline, misses


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hidden_rules", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the rules (default: 0)")
    parser.add_argument("--count", type=positive, default=100, metavar="N", help="of rules (default: 100)")
    parser.add_argument("--checkout", type=Path, default=CHECKOUT, help="whose gemmcheck is run")
    parser.add_argument("--until-found", action="store_true", help="stop each run at its fault, and score no condition")
    add_run_flags(parser)
    given = parser.parse_args(words)
    if not (given.checkout / "gemmcheck" / "__main__.py").is_file():
        parser.error(f"{given.checkout} is not a checkout of gemmcheck")

    commands, flags = Commands(given.checkout), ["--device", given.device, "-n", given.workers]
    one = partial(run, commands, given.seed, flags=flags, until_found=given.until_found)
    tasks = [partial(one, index) for index in range(given.count)]
    records = commands.gather(tasks, given.jobs, given.out, headline)
    measured = list(figures(records, given.device)) if records else []
    print("", *misses(records), *measured, f"{len(records)} of {given.count} rules ended.", sep="\n")
    return int(len(records) < given.count or any(figure.missed for figure in measured))


if __name__ == "__main__":
    sys.exit(main())
