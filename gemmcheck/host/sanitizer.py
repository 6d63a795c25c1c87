"""compute-sanitizer: how to run a program under it, and what it has reported."""

import re
import shutil

from ..outcome import Kind, Outcome

TOOLS = ("memcheck", "racecheck", "synccheck")
# With no caching allocator, each tensor's memory ends where the tensor does.
ENVIRONMENT = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}

_PREFIX = "========= "
_REPORT = re.compile(r"(Error: )?(Invalid |Race reported|Potential .*hazard|Barrier error|Misaligned|Out-of-range)")
_CANNOT = re.compile(rf"^{_PREFIX}(?:Error: )?(Device not supported.*|Internal Sanitizer Error.*)", re.MULTILINE)
_LINES = 5


def command(tool: str) -> list[str]:
    """What to put before a program. Raises ValueError if the sanitizer is not installed."""
    if not shutil.which("compute-sanitizer"):
        raise ValueError("compute-sanitizer is not on PATH; add the CUDA toolkit's bin folder, or do not sanitize")
    return arguments(tool)


def arguments(tool: str) -> list[str]:
    return [
        "compute-sanitizer",
        f"--tool={tool}",
        "--error-exitcode=9",
        "--report-api-errors=no",
        "--target-processes=application-only",
        "--show-backtrace=no",
        "--print-limit=20",
        # By default it waits 10 s for the first CUDA call and then hangs, and on a busy machine imports take longer.
        "--launch-timeout=500",
        "--max-connections=64",
        *(["--padding=4096"] if tool == "memcheck" else []),
    ]


def why_unusable(log: str) -> str:
    return found[1] if (found := _CANNOT.search(log)) else ""


def reported(log: str) -> Outcome | None:
    """The first error in its output."""
    lines = [line.removeprefix(_PREFIX).rstrip() for line in log.splitlines() if line.startswith(_PREFIX)]
    for index, line in enumerate(lines):
        if _REPORT.match(line):
            where = re.split(r" of size| between| at ", line.removeprefix("Error: "))[0]
            return Outcome(Kind.SANITIZER, where, "\n".join(filter(None, lines[index : index + _LINES])), spoils=True)
    return None
