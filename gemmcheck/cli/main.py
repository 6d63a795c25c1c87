"""The entry point: whatever goes wrong here ends in status 2, never in the 1 that means a fault.

Most imports are put off until the fork server has started on its own, which take longer. They may be interrupted.
"""

import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from ..engine.workers.spawner import Spawner, Surroundings
from ..host.device import default_device
from ..run.flags import value_of
from ..run.signals import interrupter

_COMMANDS = ("verify", "replay", "save", "report", "--version")
_COULD_NOT_VERIFY = 2  # as in `Conclusion`, which it may have been impossible to import


def main(argv: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, interrupter())
    words = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(words)
    except KeyboardInterrupt:
        print("gemmcheck: interrupted", file=sys.stderr)
    except Exception as error:
        _show(error)
    return _COULD_NOT_VERIFY


def _run(words: Sequence[str]) -> int:
    asked = next((word for word in words if word in _COMMANDS), None) if {"-h", "--help"}.isdisjoint(words) else None
    if asked in ("verify", "replay") and "--in-process" not in words:
        with suppress(OSError):  # the run tries again, as it does if pyproject.toml names another device
            Spawner.start(value_of("--device", words) or default_device(), Surroundings.here())
    if asked == "verify":  # first, since anything below may fail
        from ..engine.folder import remove_verdict
        from ..run.intended import intended_folder

        remove_verdict(intended_folder(value_of("--out", words), Path.cwd()))
    from ..run.check import settings_here
    from .parser import build_parser

    arguments = build_parser().parse_args(words)
    if getattr(arguments, "in_process", False) and settings_here(device=arguments.device).device == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton
    command = getattr(import_module(f".{arguments.command}", __package__), arguments.command)
    return int(command(arguments))


def _show(error: Exception) -> None:
    """It may be that one of these imports has failed."""
    with suppress(ImportError):
        from ..outcome import HarnessError
        from ..reports.blocks import printable

        if isinstance(error, ValueError | OSError | HarnessError):
            print(printable(f"gemmcheck: {error}"), file=sys.stderr)
            return
    traceback.print_exception(error)
