"""The entry point: whatever goes wrong here ends in status 2, never in the 1 that means a fault."""

import os
import signal
import sys
import traceback
from collections.abc import Sequence

from ..process.outcome import HarnessError
from ..reports.blocks import printable
from ..reports.results import Conclusion
from ..run.check import settings_here
from ..run.signals import interrupter
from .parser import build_parser
from .replay import replay
from .report import report
from .save import save
from .verify import verify


def main(argv: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, interrupter())
    try:
        arguments = build_parser().parse_args(argv)
        if getattr(arguments, "in_process", False) and settings_here(device=arguments.device).device == "cpu":
            os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton
        commands = {"verify": verify, "replay": replay, "save": save, "report": report}
        return int(commands[arguments.command](arguments))
    except (ValueError, OSError, HarnessError) as error:
        print(printable(f"gemmcheck: {error}"), file=sys.stderr)
    except KeyboardInterrupt:
        print("gemmcheck: interrupted", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    return int(Conclusion.COULD_NOT_VERIFY)
