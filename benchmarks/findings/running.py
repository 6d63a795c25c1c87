"""Run the searches side by side, each as a user would."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gemmcheck

from .plan import Plan, Search


def run(plan: Plan, project: Path, out: Path, *, at_once: int, stretch: float = 1) -> None:
    """Each search gets a folder in `out`, with its reports and its log."""
    for wave in plan.waves:
        longest_first = sorted(wave, key=lambda search: -search.budget)
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(lambda search: _search(search, project, out / search.name, stretch), longest_first))


def _search(search: Search, project: Path, folder: Path, stretch: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").unlink(missing_ok=True)  # an earlier run's must not stand in for one that cannot start
    flags = {"dtype": search.dtype, "seed": search.seed, "budget": search.budget * stretch, "out": folder.resolve()}
    command = [sys.executable, "-m", "gemmcheck", "verify", search.target, f"-n{search.workers}"]
    command += [f"--{name}={value}" for name, value in flags.items()]
    path = str(Path(gemmcheck.__file__).parents[1]), os.environ.get("PYTHONPATH")  # it may not be installed
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))}
    # With one TMPDIR, each crash would make all the other searches wait. A reproducer confirms each fault instead.
    with tempfile.TemporaryDirectory() as own, (folder / "log.txt").open("w") as log:
        subprocess.run(command, cwd=project, env=environment | {"TMPDIR": own}, stdout=log, stderr=log, check=False)
