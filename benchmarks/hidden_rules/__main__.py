"""Verify kernels that are wrong under model-written hidden rules. The exit status is 1 if a figure misses its goal."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from gemmcheck.host.device import DEVICES, default_device

from .running import Record, Runner
from .summary import figures, headline, misses


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hidden_rules", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the rules (default: 0)")
    parser.add_argument("--count", type=int, default=100, metavar="N", help="of rules (default: 100)")
    parser.add_argument("--device", choices=DEVICES, default=default_device())
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="rules at once (default: 1)")
    parser.add_argument("-n", dest="workers", default="auto", help="processes of each run (default: auto)")
    parser.add_argument("--checkout", type=Path, default=Path(__file__).parents[2], help="whose gemmcheck is run")
    parser.add_argument("--out", type=Path, default=Path(os.devnull), metavar="FILE", help="gains a JSON line a rule")
    given = parser.parse_args(words)
    if min(given.count, given.jobs) < 1:
        parser.error("--count and --jobs should be positive")
    if not (given.checkout / "gemmcheck" / "__main__.py").is_file():
        parser.error(f"{given.checkout} is not a checkout of gemmcheck")

    runner = Runner(given.checkout, given.device, given.workers)
    records: list[Record] = []
    with given.out.open("a") as out, suppress(KeyboardInterrupt), ThreadPoolExecutor(given.jobs) as pool:
        try:
            for future in as_completed([pool.submit(runner.run, given.seed, index) for index in range(given.count)]):
                if record := future.result():
                    records.append(record)
                    print(json.dumps(asdict(record)), file=out, flush=True)
                    print(headline(record), flush=True)
        finally:
            runner.stop()
            pool.shutdown(cancel_futures=True)
    measured = list(figures(records, given.device)) if records else []
    print("", *misses(records), *measured, f"{len(records)} of {given.count} rules ended.", sep="\n")
    return int(len(records) < given.count or any(figure.missed for figure in measured))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
