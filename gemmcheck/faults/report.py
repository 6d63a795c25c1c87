"""Put a fault's report together, and try its reproducer in a fresh process."""

import hashlib
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..process import sanitizer
from ..process.outcome import Kind
from ..process.spawner import head, kernel_environment, tail
from ..properties.families import SIMPLE
from ..reports.results import Fault
from . import casefile
from .finding import MARK, PASSED, Finding
from .message import describe

# Beyond the call's own timeout, for imports and compilation.
_START_UP = 300.0


def report(finding: Finding) -> Fault:
    from .script import write_script  # loads torch, which a run with no fault does without

    target, case, outcome = finding.target, finding.case, finding.outcome
    message = describe(finding)
    case_file = casefile.to_text(finding)
    words = f"{target.kernel.label.rpartition(':')[2][:40]} {target.path} {target.mode} {case.dtype}"
    script = write_script(finding, message)
    digest = hashlib.sha256(f"{case_file}{outcome.where}{target.kernel.source}".encode()).hexdigest()[:6]
    return Fault(
        name="_".join([*re.findall(r"[a-z0-9]+", words.lower()), digest]),
        kind=outcome.kind,
        signature="; ".join(filter(None, (outcome.kind, outcome.where, *_traits(finding)))),
        message=message,
        case=case.to_dict(),
        first_case=finding.first_case.to_dict(),
        shrunk=finding.shrunk,
        case_file=case_file,
        script=script,
        reproduced=None,
        note="not tried: the run stopped first",
        condition=str(finding.condition or ""),
        akin=[other.case.to_dict() for other in finding.akin],
        when=finding.formula,
        map=finding.map,
    )


def _traits(finding: Finding) -> list[str]:
    """What a fault has in common with itself in another dtype, where it may start at other sizes."""
    case, condition = finding.case, finding.condition
    if condition:
        return sorted(condition.needs | condition.bounds)
    layouts = sorted({f"{operand.argument} {kind}" for operand in case.operands for kind in case.layout_kinds(operand)})
    return ["simple values" if case.values in SIMPLE else case.values, *layouts]


def try_script(fault: Fault, finding: Finding, tick: Callable[[], None]) -> Fault:
    """Run the reproducer as its reader would, and note whether it fails in the same way."""
    environment = kernel_environment(finding.machine["device"])
    del environment["TRITON_INTERPRET"]
    environment |= sanitizer.ENVIRONMENT if finding.sanitizer else {}
    if finding.machine["device"] == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        script = Path(folder, f"repro_{fault.name}.py")
        script.write_text(fault.script, encoding="utf-8")
        deadline = time.monotonic() + _START_UP + finding.waited
        command = [*(sanitizer.command(finding.sanitizer) if finding.sanitizer else ()), sys.executable, str(script)]
        with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as run:
            try:
                while run.poll() is None and time.monotonic() < deadline:
                    tick()
                    time.sleep(0.1)
            finally:
                status = run.poll()
                run.kill()
        said = f"{head(log, 20_000) if finding.sanitizer else ''}{tail(log, 20_000)}"

    if status is None or status == -signal.SIGINT:
        return replace(fault, note="not tried to the end")
    if status == 0 and PASSED in said:
        note = "PASSES in a fresh process: the fault may be intermittent, or depend on earlier calls or on memory"
        return replace(fault, reproduced=False, note=note)
    if _same_failure(finding, status, said):
        return replace(fault, reproduced=True, note="fails in a fresh process")
    last = said.splitlines()[-1][:200] if said else f"exit status {status}"
    return replace(fault, reproduced=False, note=f"fails for another reason in a fresh process: {last}")


def _same_failure(finding: Finding, status: int, said: str) -> bool:
    outcome = finding.outcome
    match outcome.kind:
        case Kind.HANG:
            return "Timeout (" in said
        case Kind.SANITIZER:
            return (reported := sanitizer.reported(said)) is not None and reported.cause == outcome.cause
        case Kind.STRAY_READ if not outcome.seen_exactly:
            return status == -signal.SIGSEGV or "illegal memory access" in said
        case Kind.REFUSAL_IN_DOMAIN if outcome.spoils:  # the capture of a graph failed
            return outcome.where.partition(":")[0] in said
        case Kind.CRASH:
            on_device = outcome.detail.partition("\n")[0].rpartition(": ")[2]
            if outcome.where.startswith("Assertion `"):
                return outcome.where.partition("; Assertion")[0] in said
            return status < 0 or outcome.where == f"exit status {status}" or on_device in said
        case Kind.EXCEPTION | Kind.REFUSAL_IN_DOMAIN:
            name = re.split(r"[ :]", outcome.where)[0]
            return name == "SystemExit" or bool(re.search(rf"^[\w.]*\b{re.escape(name)}\b", said, re.MULTILINE))
    return f"AssertionError: {MARK}" in said
