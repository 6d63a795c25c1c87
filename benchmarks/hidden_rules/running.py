"""Run a checkout's real command on the kernel of each rule, and score what it reports."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemmcheck.properties.case import Case

from . import kernel
from .rules import Rule, draw_rule
from .score import Score, case_fails, sample, score


@dataclass(frozen=True)
class Record:
    seed: int
    index: int
    op: str
    dtype: str
    rule: str
    seconds: float
    cases: int
    conditions: list[str]  # as printed, one for each fault
    formulas: list[str]
    strays: int  # faults whose case lies outside the rule
    score: Score
    trouble: str  # the end of the output of a run that came to no verdict


class Runner:
    def __init__(self, checkout: Path, device: str, workers: str) -> None:
        self._words = ["--device", device, "-n", workers]
        self._path = os.pathsep.join(filter(None, [str(checkout.resolve()), os.environ.get("PYTHONPATH")]))
        self._source = Path(kernel.__file__).read_text()
        self._lock, self._stopped = threading.Lock(), False
        self._started: list[subprocess.Popen[bytes]] = []

    def run(self, seed: int, index: int) -> Record | None:
        """None if it was stopped."""
        rule = draw_rule(seed, index)
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+", errors="replace") as log:
            Path(scratch, "kernel.py").write_text(self._source)
            command = [sys.executable, "-m", "gemmcheck", "verify", f"kernel.py:{rule.op}", "--op", rule.op]
            command += ["--dtype", rule.dtype, "--out", "out", *self._words]
            environment = os.environ | {"PYTHONPATH": self._path, kernel.VARIABLE: json.dumps(rule.clauses)}
            started = time.monotonic()
            with self._lock:
                if self._stopped:
                    return None
                # In a group of its own, so that Ctrl-C cannot end a run early and have it taken for a miss.
                run = subprocess.Popen(command, cwd=scratch, env=environment, stdout=log, stderr=log, process_group=0)
                self._started.append(run)
            status, seconds = run.wait(), time.monotonic() - started
            if self._stopped:
                return None
            # Read as plain JSON, since another checkout may write another version.
            results = Path(scratch, "out", "results.json")
            jobs = json.loads(results.read_text())["jobs"] if results.exists() else []
            log.seek(0)
            trouble = "" if jobs and status in (0, 1) else f"exit status {status}: {log.read()[-600:]}"
        return record(seed, index, rule, jobs, seconds, trouble)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for run in self._started:
                run.terminate()


def record(seed: int, index: int, rule: Rule, jobs: Sequence[Any], seconds: float, trouble: str = "") -> Record:
    faults = [fault for job in jobs for fault in job["faults"]]
    formulas = [fault["when"] for fault in faults if fault["when"]]
    return Record(
        seed=seed,
        index=index,
        op=rule.op,
        dtype=rule.dtype,
        rule=rule.formula,
        seconds=round(seconds, 1),
        cases=sum(job["passed"] + job["failed"] for job in jobs),
        conditions=[fault["condition"] for fault in faults],
        formulas=formulas,
        strays=sum(not case_fails(rule, Case.from_dict(fault["case"])) for fault in faults),
        score=score(rule, formulas, sample(rule)),
        trouble=trouble,
    )
