"""The entry point: whatever goes wrong here ends in status 2, never in the 1 that means a fault."""

import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from ..engine.folder import remove_verdict
from ..outcome import HarnessError
from ..reports.blocks import printable
from ..reports.results import Conclusion
from ..run.intended import intended_folder, value_of
from ..run.signals import interrupter

_COMMANDS = ("verify", "replay", "save", "report", "--version")


def main(argv: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, interrupter())
    words = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if _asks_to_verify(words):  # first, since anything below may fail
            remove_verdict(intended_folder(value_of("--out", words), Path.cwd()))
        # These imports are most of the start-up, which may be interrupted.
        from ..run.check import settings_here
        from .parser import build_parser

        arguments = build_parser().parse_args(words)
        if getattr(arguments, "in_process", False) and settings_here(device=arguments.device).device == "cpu":
            os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton
        command = getattr(import_module(f".{arguments.command}", __package__), arguments.command)
        return int(command(arguments))
    except (ValueError, OSError, HarnessError) as error:
        print(printable(f"gemmcheck: {error}"), file=sys.stderr)
    except KeyboardInterrupt:
        print("gemmcheck: interrupted", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    return int(Conclusion.COULD_NOT_VERIFY)


def _asks_to_verify(words: Sequence[str]) -> bool:
    command = next((word for word in words if word in _COMMANDS), None)
    return command == "verify" and {"-h", "--help"}.isdisjoint(words)
