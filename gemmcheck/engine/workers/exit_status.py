"""What a kernel process's exit status and last words say of how it ended."""

import re
import signal
from dataclasses import replace
from importlib.util import find_spec

from ...executor.resource_errors import OUT_OF_MEMORY, full_disk_in, tells_of_no_memory
from ...outcome import HarnessError, Kind, Outcome, Phase

# No fault in a kernel sends these.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGINT, signal.SIGXCPU)
# Of the stack at a fatal signal, only the frames of the user's own code are worth showing.
_HOMES = "|".join(
    re.escape(x)
    for name in ("triton", "torch")
    if (spec := find_spec(name))
    for x in spec.submodule_search_locations or ()
)
_UNTELLING = re.compile(
    r"^(Fatal Python error|Stack \(most|Extension modules)"
    rf'|File "(<|({_HOMES}|.*/gemmcheck/(executor|patches|properties))/)'
)
# Python's, with its line of source, and torch's.
_WARNING = re.compile(r"^((\S.*:\d+: )?\w*Warning: .*(\n  .*)?|\[?W\d{3,4} \d\d:.*)$", re.MULTILINE)


def cause_of_death(status: int | None, phase: Phase, said: str) -> Outcome | HarnessError:
    """`status` is its exit code, minus its signal, or None if it went with its server."""
    if status is None:
        return HarnessError("the server of kernel processes has stopped")
    how = f"signal {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"
    if -status in _FROM_OUTSIDE:
        why = ", perhaps for lack of memory" if status == -signal.SIGKILL else f", with {how}"
        return HarnessError(f"the kernel process was killed from outside{why}")
    if phase is Phase.HARNESS:
        why = "; an earlier call may have damaged its memory" * (-status in (signal.SIGSEGV, signal.SIGABRT))
        return HarnessError(f"the kernel process died with {how} outside a call{why}\n{said}".strip())
    if status in (1, -signal.SIGABRT) and (full := full_disk_in(_given_up(said))):
        return HarnessError(f"the disk is full: {full}")
    return Outcome(Kind.CRASH, how, f"the process died with {how} while {phase}")


def with_last_words(fatal: Outcome, said: str) -> Outcome:
    """A device-side assertion, or the stack at a segmentation fault, is printed rather than raised."""
    telling = "\n".join(_distinct_lines(_WARNING.sub("", said))[:4])
    # CUDA names the same assertion in several ways.
    assertions = sorted(set(re.findall(r"Assertion `.*` failed", telling)))
    if not (assertions or fatal.is_bad_address) and tells_of_no_memory(f"{fatal.detail}\n{_given_up(said)}"):
        return Outcome(Kind.SKIP, OUT_OF_MEMORY, spoils=True)
    detail = fatal.detail + f"\nduring the call it printed:\n{telling}" * bool(telling)
    return replace(fatal, where="; ".join(assertions) or fatal.where, detail=detail.strip())


def _given_up(said: str) -> str:
    """The lines with which C++ or LLVM ends a process. Whatever else a kernel prints may speak of anything."""
    return "\n".join(re.findall(r"^(?:terminate called|\s*what\(\):|LLVM ERROR:).*", said, re.MULTILINE))


def _distinct_lines(text: str) -> list[str]:
    """Lines that differ only in numbers count once, since every thread of a grid reports an assertion."""
    distinct: dict[str, str] = {}
    for line in filter(str.strip, text.splitlines()):
        if not _UNTELLING.search(line):
            distinct.setdefault(re.sub(r"\d", "", line), line[:300])
    return list(distinct.values())
