"""Run a checkout's real command as a user would, several times side by side."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from gemmcheck.host.device import DEVICES, default_device

CHECKOUT = Path(__file__).parents[1]
_INTERVAL = 0.2
_GRACE_SECONDS = 30  # between SIGTERM and SIGKILL


@dataclass(frozen=True)
class Ended:
    status: int
    seconds: float
    output: str  # its end
    jobs: list[Any] = field(default_factory=list)  # as plain JSON, since another checkout may write another version

    @property
    def faults(self) -> list[Any]:
        return [fault for job in self.jobs for fault in job["faults"]]

    @property
    def verdict(self) -> str:
        if not self.jobs:
            return "no results"
        return "fault" if self.faults else "could not verify" if self.status else "verified"

    @property
    def reason(self) -> str:
        if self.faults:
            return ", ".join(dict.fromkeys(fault["kind"] for fault in self.faults))
        reasons = "; ".join(dict.fromkeys(job["reason"] for job in self.jobs if job["reason"]))
        return reasons or (self.output.strip() if self.status else "")


class Commands:
    def __init__(self, checkout: Path = CHECKOUT) -> None:
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        self._path = os.pathsep.join(map(os.path.realpath, [str(checkout), *inherited]))  # runs start in other folders
        self._stopped = False

    def python(
        self,
        words: Sequence[str],
        folder: str,
        variables: Mapping[str, str] | None = None,
        enough: Callable[[], bool] = lambda: False,
        keep: Path | None = None,
    ) -> Ended:
        """The program is ended once `enough` holds, and timed until then. Raises CancelledError after an interrupt.

        The folder `keep` gets its stderr as log.txt, and its stdout as screen.txt.
        """
        if self._stopped:
            raise CancelledError
        environment = {**os.environ, "PYTHONPATH": self._path, **(variables or {})}
        with ExitStack() as stack:
            if keep:
                log = stack.enter_context((keep / "log.txt").open("w+", errors="replace"))
                out = stack.enter_context((keep / "screen.txt").open("w"))
            else:
                log = out = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            command, started = [sys.executable, *words], time.monotonic()
            # In a group of its own, so that Ctrl-C cannot end a run early and have it taken for a miss.
            run = subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=log, process_group=0)
            stack.callback(run.terminate)  # should `enough` raise
            while run.poll() is None and not (self._stopped or enough()):
                with suppress(subprocess.TimeoutExpired):
                    run.wait(_INTERVAL)
            seconds = round(time.monotonic() - started, 1)
            run.terminate()
            with suppress(subprocess.TimeoutExpired):
                run.wait(_GRACE_SECONDS)
            run.kill()
            status = run.wait()
            if self._stopped:
                raise CancelledError
            log.seek(0)
            return Ended(status, seconds, log.read()[-600:])

    def verify(
        self, words: Sequence[str], folder: str, variables: Mapping[str, str] | None = None, until_fault: bool = False
    ) -> Ended:
        results = Path(folder, "out", "results.json")

        def jobs() -> Any:
            return json.loads(results.read_text())["jobs"] if results.exists() else []

        def enough() -> bool:
            return until_fault and any(job["faults"] for job in jobs())

        ended = self.python(["-m", "gemmcheck", "verify", *words, "--out", "out"], folder, variables, enough)
        return replace(ended, jobs=jobs())

    def gather(
        self, tasks: Sequence[Callable[[], Any]], at_once: int, out: Path, headline: Callable[[Any], str]
    ) -> list[Any]:
        """Each task returns a dataclass, which is printed and added to `out`. An interrupt keeps those that ended."""
        records = []
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        with out.open("a") as lines, suppress(KeyboardInterrupt), ThreadPoolExecutor(at_once) as pool:
            try:
                for future in as_completed([pool.submit(task) for task in tasks]):
                    records.append(record := future.result())
                    print(json.dumps(asdict(record)), file=lines, flush=True)
                    print(headline(record), flush=True)
            finally:
                self._stopped = True
                pool.shutdown(cancel_futures=True)
                signal.signal(signal.SIGTERM, before)
        return records


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} should be positive")
    return int(text)


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=DEVICES, default=default_device())
    parser.add_argument("--jobs", type=positive, default=1, metavar="N", help="runs at once (default: 1)")
    parser.add_argument("-n", dest="workers", default="auto", help="processes of each run (default: auto)")
    parser.add_argument("--out", type=Path, default=Path(os.devnull), metavar="FILE", help="gains a JSON line a run")


def add_search_flags(parser: argparse.ArgumentParser) -> None:
    """Those of `add_run_flags`, and those that choose each run's cases."""
    add_run_flags(parser)
    parser.add_argument("--budget", type=float, metavar="SECONDS", help="for each run")
    parser.add_argument("--profile", help="of each run")
    parser.add_argument("--seed", type=int, metavar="N", help="of each run")


def add_flags(parser: argparse.ArgumentParser, example: str) -> None:
    """Those of `add_search_flags`, and one that chooses the runs."""
    add_search_flags(parser)
    parser.add_argument("--only", default="*", metavar="GLOB", help=f"of names, such as {example}")


def search_flags(given: argparse.Namespace) -> list[str]:
    """What the flags of `add_search_flags` pass on to the command."""
    names = "device", "budget", "profile", "seed"
    flags = [f"--{name}={value}" for name in names if (value := getattr(given, name))]
    return [*flags, "-n", given.workers]
