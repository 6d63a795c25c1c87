"""Run a checkout's real command on the kernel of each rule, and score what it reports."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gemmcheck.properties.case import Case

from ..commands import Commands
from . import kernel
from .rules import Rule, draw_rule
from .score import Score, case_fails, sample, score

_SOURCE = Path(kernel.__file__).read_text()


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
    score: Score | None  # unless the run was stopped at its first fault
    trouble: str  # the end of the output of a run that came to no verdict


def run(commands: Commands, seed: int, index: int, flags: Sequence[str], *, until_found: bool) -> Record:
    rule = draw_rule(seed, index)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "kernel.py").write_text(_SOURCE)
        words = [f"kernel.py:{rule.op}", "--op", rule.op, "--dtype", rule.dtype, *flags]
        ended = commands.verify(words, scratch, {kernel.VARIABLE: json.dumps(rule.clauses)}, until_found)
    if until_found and ended.faults:
        return replace(record(seed, index, rule, ended.jobs, ended.seconds), score=None)
    trouble = "" if ended.jobs and ended.status in (0, 1) else f"exit status {ended.status}: {ended.output}"
    return record(seed, index, rule, ended.jobs, ended.seconds, trouble)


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
