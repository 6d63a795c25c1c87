"""Run a program to its end, and watch what it and all its processes use."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from gemmcheck.reports.results import Conclusion, Results

_INTERVAL = 0.2


@dataclass(frozen=True)
class Run:
    results: Results
    seconds: float
    busy: float  # the share of the machine's cores
    host_bytes: int  # at the peak, with shared pages counted once
    card_bytes: int

    @property
    def cases(self) -> int:
        return sum(job.cases for job in self.results.jobs)


def watch(words: Sequence[str], cache: Path, *, memory_on: str = "") -> Run:
    """`words` are Python's, and get `--out`. Raises RuntimeError unless the run verifies: a broken one may be quick.

    Memory is watched only if its device is named, since that takes time.
    """
    environment = os.environ | {"TRITON_CACHE_DIR": str(cache)}
    host = card = 0
    card_before = _card_bytes(memory_on)
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as log:
        psutil.cpu_percent()
        started = time.monotonic()
        with psutil.Popen([sys.executable, *words, "--out", out], env=environment, stdout=log, stderr=log) as run:
            while run.poll() is None:
                if memory_on:
                    host, card = max(host, _host_bytes(run)), max(card, _card_bytes(memory_on) - card_before)
                with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                    run.wait(_INTERVAL)
        seconds, busy = time.monotonic() - started, psutil.cpu_percent() / 100
        if run.returncode or (results := Results.read(Path(out))).conclusion() is not Conclusion.VERIFIED:
            log.seek(0)
            raise RuntimeError(f"{' '.join(words)} did not verify:\n{log.read()[-4000:]}")
    return Run(results, seconds, busy, host, card)


def _host_bytes(root: psutil.Process) -> int:
    with suppress(psutil.NoSuchProcess):
        return sum(member.memory_full_info().pss for member in (root, *root.children(recursive=True)))
    return 0


def _card_bytes(device: str) -> int:
    if device != "cuda":
        return 0
    import torch

    return sum(total - free for free, total in map(torch.cuda.mem_get_info, range(torch.cuda.device_count())))
