"""Run a program to its end, and watch what it and all its processes use."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from gemmcheck.reports.results import Conclusion, Results

from .card import bytes_of

_INTERVAL = 0.2


@dataclass(frozen=True)
class Run:
    results: Results
    seconds: float
    busy: float  # the share of the machine's cores
    host_bytes: int  # at the peak, with shared pages counted once
    card_bytes: int  # in the highest sample

    @property
    def cases(self) -> int:
        return sum(job.cases for job in self.results.jobs)


def watch(words: Sequence[str], cache: Path, out: Path, *, memory_on: str = "", flag: str = "--out") -> Run:
    """`words` are Python's, and get `out` by `flag`. Raises RuntimeError unless the run verifies.

    A broken run may be quick. Memory is watched only if its device is named, since that takes time.
    """
    environment = os.environ | {"TRITON_CACHE_DIR": str(cache)}
    host = card = 0
    with tempfile.TemporaryFile("w+") as log:
        psutil.cpu_percent()
        started = time.monotonic()
        with psutil.Popen([sys.executable, *words, flag, out], env=environment, stdout=log, stderr=log) as run:
            while run.poll() is None:
                if memory_on:
                    host, card = max(host, _host_bytes(run)), max(card, _card_bytes(run) if memory_on == "cuda" else 0)
                with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                    run.wait(_INTERVAL)
        seconds, busy = time.monotonic() - started, psutil.cpu_percent() / 100
        if run.returncode or (results := Results.read(out)).conclusion() is not Conclusion.VERIFIED:
            log.seek(0)
            raise RuntimeError(f"{' '.join(words)} did not verify:\n{log.read()[-4000:]}")
    return Run(results, seconds, busy, host, card)


def _host_bytes(root: psutil.Process) -> int:
    """A mapped file counts once and in full, so that the figure does not fall when another program maps it too."""
    own, files = 0, Counter[str]()
    with suppress(psutil.NoSuchProcess):
        for member in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                for mapped in member.memory_maps():
                    if os.path.isfile(mapped.path):
                        files[mapped.path] = max(files[mapped.path], mapped.rss)
                    else:
                        own += mapped.pss
    return own + files.total()


def _card_bytes(root: psutil.Process) -> int:
    with suppress(psutil.NoSuchProcess):
        return bytes_of({member.pid for member in (root, *root.children(recursive=True))})
    return 0
