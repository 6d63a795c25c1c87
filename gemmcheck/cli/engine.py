"""Run tasks under pytest and xdist, cut off from whatever pytest configuration the user has."""

import io
import math
import os
import pickle
import tempfile
import time
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from ..engine.ledger import Ledger
from ..engine.task import Task
from ..reports.results import Results

_SUITE = Path(__file__).with_name("suite.py")

Times = dict[tuple[str, ...], float]  # the seconds that each row took, by its rank


@dataclass(frozen=True)
class Plan:
    tasks: list[Task]
    workers: int
    deadline: float

    def share(self, index: int) -> float:
        """Of the time that is left as a task starts. Workers take the tasks in order."""
        return (self.deadline - time.time()) / math.ceil((len(self.tasks) - index) / self.workers)


def times_in(out: Path) -> Times:
    try:
        return {job.rank: job.seconds for job in Results.read(out).jobs if job.cases}
    except ValueError:
        return {}


def slowest_first(tasks: list[Task], seconds: Times) -> list[Task]:
    """By their times in the results that this run replaces.

    Those with none lead: tuned ones before others, and then by their op's parameters, each of which adds compilations.
    """

    def haste(task: Task) -> tuple[float, bool, int]:
        target = task.target
        return -seconds.get(task.job().rank, math.inf), target.mode != "tuned", -len(target.space.op.scalars)

    return sorted(tasks, key=haste)


def run(tasks: list[Task], workers: int, deadline: float, ledger: Ledger) -> Results:
    """Run the tasks, and return their results however that ends. One worker means this process."""
    settings = tasks[0].settings
    plan = Plan(tasks, workers, deadline)
    ledger.update(*(task.job().to_json() for task in tasks))

    arguments = [str(_SUITE), "-c", os.devnull, "--rootdir", str(_SUITE.parent), "--noconftest"]
    arguments += ["--import-mode=importlib", "--assert=plain", "--capture=no", "-q", "-p", "no:cacheprovider"]
    arguments += [
        "-p",
        "xdist.plugin",
        "-p",
        "gemmcheck.plugin",
        f"--gemmcheck-plan={pickle.dumps(plan).hex()}",
    ]
    arguments += ["-n", str(workers), "--maxschedchunk=1"] if workers > 1 else []
    arguments += ["-x"] if settings.stop_at_fault else []
    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
        os.environ.pop(name, None)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"

    said, why = io.StringIO(), "interrupted"
    try:
        # pytest's own status and output say nothing that the ledger does not, unless pytest itself breaks.
        with (
            tempfile.TemporaryDirectory() as scratch,
            nullcontext() if settings.in_process else redirect_stdout(said),
        ):
            os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = scratch
            status = pytest.main(arguments, plugins=[ledger])
        if settings.stop_at_fault and ledger.results.distinct_faults():
            why = "stopped at the first fault"
        elif status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            why = "its worker died before it had reported"
        elif "KeyboardInterrupt" not in said.getvalue() and not settings.in_process:
            why = f"pytest stopped with status {status}:\n{said.getvalue()[-2000:]}"
    except KeyboardInterrupt:
        pass
    except OSError as error:  # the disk is full, or the machine has no process to spare
        why = str(error)
    return ledger.close(why)
