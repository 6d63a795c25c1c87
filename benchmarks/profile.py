"""Profile rows of the speed benchmark on a card, with Nsight Compute: each launch of the built-in op and its peers."""

import argparse
import csv
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tabulate import tabulate

from .speed.kinds import draw_rows
from .speed.results import FIXED, PEERS
from .speed.rows import Row

_NAMES = (FIXED, *PEERS)
_MARK = "spin_kernel"  # which `torch.cuda._sleep` launches, before each contestant's call
_OF_PEAK = "avg.pct_of_peak_sustained_elapsed"
# By the heading of its column: a metric, and its unit.
_METRICS = {
    "Blocks": ("launch__grid_size", 1),
    "µs": ("gpu__time_duration.sum", 1e3),
    "Kilocycles": ("sm__cycles_elapsed.max", 1e3),
    "Of those, busy": ("sm__cycles_active.avg", 1e3),
    "Tensor cores, %": (f"sm__pipe_tensor_cycles_active.{_OF_PEAK}", 1),
    "Memory, %": (f"gpu__dram_throughput.{_OF_PEAK}", 1),
    "MB of memory": ("dram__bytes.sum", 1e6),
    "MB of L2": ("lts__t_bytes.sum", 1e6),
}


def _make_the_calls(rows: Sequence[Row]) -> None:
    """Under the profiler. A contestant that cannot take a row still has its mark."""
    import torch

    from .speed.contestants import CONTESTANTS, UnsupportedError
    from .speed.inputs import Inputs

    for row in rows:
        inputs = Inputs(row, torch.device("cuda", 0), rotate=False)
        for name in _NAMES:
            calls = []
            with suppress(UnsupportedError):
                calls = inputs.calls(CONTESTANTS[name])
            for call in calls:  # which compiles it
                call()
            with torch.cuda.profiler.profile():
                torch.cuda._sleep(1)
                for call in calls:
                    call()


def launches(rows: Sequence[Row], log: Iterable[str]) -> Iterator[list[object]]:
    """The lines of a table, from the profiler's CSV. Its first record has the units."""
    calls = ((row, name) for row in rows for name in _NAMES)
    _, *records = csv.DictReader(line for line in log if line.startswith('"'))
    for record in records:
        if _MARK in record["Kernel Name"]:
            row, name = next(calls)
        else:
            figures = [float(record[metric].replace(",", "")) / unit for metric, unit in _METRICS.values()]
            yield [f"{row.number}: {row}", name, record["Kernel Name"].removeprefix("void ")[:80], *figures]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profile", description=__doc__)
    parser.add_argument("numbers", nargs="+", type=int, metavar="ROW", help="as the speed benchmark numbers them")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the rows (default: 0)")
    parser.add_argument("--log", type=Path, metavar="FILE", help="keeps the profiler's own CSV")
    parser.add_argument("--profiled", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    drawn = draw_rows(given.seed, max(given.numbers) + 1)
    rows = [drawn[number] for number in given.numbers]
    if given.profiled:
        _make_the_calls(rows)
        return 0
    with tempfile.TemporaryDirectory() as folder:
        log, metrics = given.log or Path(folder, "log.csv"), ",".join(metric for metric, _ in _METRICS.values())
        options = "--clock-control none --profile-from-start off --target-processes application-only"
        options += f" --csv --page raw --print-units base --metrics {metrics}"
        itself = [sys.executable, "-m", "benchmarks.profile", *sys.argv[1:], "--profiled"]
        subprocess.run(["ncu", *options.split(), "--log-file", str(log), *itself], check=True)
        table = list(launches(rows, log.read_text(encoding="utf-8").splitlines()))
    print(tabulate(table, ["Row", "By", "Kernel", *_METRICS], "github", floatfmt=".1f"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
