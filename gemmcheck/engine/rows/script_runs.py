"""Try a fault's reproducer in a fresh process."""

import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...executor.resource_errors import full_disk_in, tells_of_no_memory
from ...host import sanitizer
from ...host.capacity import Place
from ...outcome import TOO_MUCH_MEMORY, Kind
from ...reports.fault import Fault
from ...reproducer.script import scripts
from ...triage.finding import MARK, PASSED, Finding
from ..workers.spawner import Surroundings, head, kill_group, tail
from ..workers.watchdog import DYING

# Beyond the call's own timeout, for imports and compilation.
_START_UP = 300.0
_MOMENT = 0.5  # for it to end, if the work is no longer wanted
_WORDS = 8
# From a short script's own comparison, and not from one inside the kernel.
_UNEQUAL = re.compile(
    r"in <module>\n +torch\.testing\.assert_close\(.*\n( .*\n)*AssertionError: Tensor-likes are not equal"
)
# Runs its arguments as a program that dies with its parent: PR_SET_PDEATHSIG, SIGKILL.
_TETHER = "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 9); os.execvp(sys.argv[1], sys.argv[1:])"


def try_script(fault: Fault, finding: Finding, tick: Callable[[], None], place: Place, around: Surroundings) -> Fault:
    """Run each form of the reproducer as its reader would, until one fails in the same way. The fault gets that one."""
    for script in scripts(finding):
        untried = replace(fault, script=script)
        try:
            status, said = _run(untried, finding, tick, place, around)
        except OSError as error:
            return replace(untried, note=f"not tried: {error.strerror}")
        if status is None or status == -signal.SIGINT:
            return replace(untried, note="not tried to the end")
        if (tried := _judged(untried, finding, status, said)).reproduced:
            break
    return tried


def _judged(fault: Fault, finding: Finding, status: int, said: str) -> Fault:
    if status == 0 and PASSED in said:
        note = "PASSES in a fresh process: the fault may be intermittent, or depend on earlier calls or on memory"
        return replace(fault, reproduced=False, note=note)
    last = said.splitlines()[-1][:200] if said else f"exit status {status}"
    short_of_memory = tells_of_no_memory(last) and finding.outcome.kind is not Kind.EXCEPTION
    if status in (-signal.SIGKILL, -signal.SIGTERM) or short_of_memory or full_disk_in(last):
        return replace(fault, note=f"not tried to the end: {last}")
    if _same_failure(finding, status, said):
        return replace(fault, reproduced=True, note="fails in a fresh process")
    return replace(fault, reproduced=False, note=f"fails for another reason in a fresh process: {last}")


def _run(
    fault: Fault, finding: Finding, tick: Callable[[], None], place: Place, around: Surroundings
) -> tuple[int | None, str]:
    """Its exit status, unless it had to be ended, and what it printed."""
    environment = around.environment(finding.machine["device"]) | place.environment | {"PYTHON_COLORS": "0"}
    del environment["TRITON_INTERPRET"]
    environment |= sanitizer.ENVIRONMENT if finding.sanitizer else {}
    if finding.machine["device"] == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        script = Path(folder, f"repro_{fault.name}.py")
        script.write_text(fault.script, encoding="utf-8")
        wrapper = sanitizer.command(finding.sanitizer) if finding.sanitizer else []
        command = [sys.executable, "-ISc", _TETHER, *wrapper, sys.executable, str(script)]
        run = subprocess.Popen(
            command,
            cwd=around.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        try:
            _wait(run, _START_UP + finding.waited, tick)
        finally:
            status = run.poll()
            kill_group(run.pid)
            with suppress(subprocess.TimeoutExpired):
                run.wait(_MOMENT)
        _wait(run, DYING, tick)
        return status, f"{head(log, 20_000) if finding.sanitizer else ''}{tail(log, 20_000)}"


def _wait(run: "subprocess.Popen[bytes]", seconds: float, tick: Callable[[], None]) -> None:
    deadline = time.monotonic() + seconds
    while run.poll() is None and time.monotonic() < deadline:
        tick()
        time.sleep(0.1)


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
            return any(_crashed_as(name, status, said) for _, name in finding.causes)
        case Kind.EXCEPTION | Kind.REFUSAL_IN_DOMAIN | Kind.REFUSAL_OF_SAVED:
            return raised_as(outcome.where.removesuffix(TOO_MUCH_MEMORY), said)  # which are not the error's words
    return has_failed_its_check(said)


def has_failed_its_check(said: str) -> bool:
    return f"AssertionError: {MARK}" in said or bool(_UNEQUAL.search(said))


def raised_as(where: str, said: str) -> bool:
    """An error of the same type and the same first words, whatever its numbers."""
    name, words = re.split(r"[ :]", where)[0], re.findall(r"\b[A-Za-z]+\b", where.partition(": ")[2])[:_WORDS]
    raised = re.search(rf"^[\w.]*{re.escape(name)}\b", said, re.MULTILINE)
    return name == "SystemExit" or bool(raised and all(word in said[raised.start() :] for word in words))


def _crashed_as(name: str, status: int, said: str) -> bool:
    if name.startswith("Assertion `"):
        return name.partition("; Assertion")[0] in said
    return status < 0 or name == f"exit status {status}" or name.rpartition(": ")[2] in said
