"""Time the built-in kernels beside torch and DeepGEMM, on rows that are drawn from a seed.

The exit status is 1 if a figure misses its goal, or a built-in kernel is wrong or fails.
"""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gemmcheck.host.device import start_device

from ..commands import positive
from .kinds import KINDS, draw_rows
from .pool import Failed
from .results import OURS, PEERS, Run, Timed, as_line, read
from .rows import Row
from .summary import failed, summary

_ROWS_FOR_GOALS = 100
_MOST_JOBS = 16  # each takes a CUDA context and some gigabytes of the card


def _parser() -> argparse.ArgumentParser:
    ops = list(dict.fromkeys(row.op for row in draw_rows(0, len(KINDS))))
    jobs = min(len(os.sched_getaffinity(0)), _MOST_JOBS)
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0, metavar="N", help="of the rows (default: 0)")
    add(
        "--count",
        type=positive,
        default=120,
        metavar="N",
        help="of rows to draw, from which the next two choose (default: 120)",
    )
    add("--kinds", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND", help="only rows of %(choices)s")
    add("--ops", nargs="+", choices=ops, default=ops, metavar="OP", help="only rows of %(choices)s")
    add("--peers", nargs="+", choices=PEERS, default=PEERS, help="default: both")
    add("--jobs", type=positive, default=jobs, metavar="N", help="processes that compile (default: %(default)s)")
    add("--out", type=Path, default=Path(os.devnull), metavar="FILE", help="gets a line of JSON as each row ends")
    add("--report", type=Path, metavar="FILE", help="print the summary of such a file, and time nothing")
    add("--rehearse", action="store_true", help="on a CPU, with tiny shapes and meaningless figures")
    return parser


def _chosen_rows(given: argparse.Namespace) -> list[Row]:
    rows = [row for row in draw_rows(given.seed, given.count) if row.kind in given.kinds and row.op in given.ops]
    if not rows:
        raise ValueError(f"none of the {given.count} rows is of those kinds and ops; any {len(KINDS)} have every kind")
    return [row.small() for row in rows] if given.rehearse else rows


def _measure(given: argparse.Namespace) -> tuple[Run, list[Timed]]:
    started, rows, device = time.monotonic(), _chosen_rows(given), "cpu" if given.rehearse else "cuda"
    names = [*OURS, *(name for name in PEERS if name in given.peers)]
    whole = len(rows) == given.count >= _ROWS_FOR_GOALS and set(given.peers) == set(PEERS)
    if given.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
        from gemmcheck.patches.interpreter import mend_interpreter

        mend_interpreter()
    from . import measure  # Triton chooses whether to interpret as it is imported

    with measure.timer() as timer:
        if isinstance(machine := timer.run(partial(start_device, device)), Failed):
            raise ValueError(f"the card does not start, and only --rehearse needs none: {machine.why.split(';')[0]}")
        run, results = Run(given.seed, len(rows), whole and not given.rehearse, machine), []
        with given.out.open("w", encoding="utf-8") as out:
            left_out = measure.check_all(rows, names, device, given.jobs)
            print(f"Compiled and judged after {time.monotonic() - started:.0f} s.", file=sys.stderr)
            for timed in measure.time_all(timer, left_out, names, device):
                print(as_line(run, timed), file=out, flush=True)
                results.append(timed)
    print(f"Timed after {time.monotonic() - started:.0f} s.", file=sys.stderr)
    return run, results


def main(words: Sequence[str] | None = None) -> int:
    parser = _parser()
    given = parser.parse_args(words)
    try:
        run, rows = read(given.report) if given.report else _measure(given)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    print(summary(run, rows))
    return int(failed(run, rows))


if __name__ == "__main__":
    sys.exit(main())
