"""Ask the cards' driver from another process, which nobody has to wait for.

A driver can stall. Whatever calls it then blocks, and may not end even when it is killed.
"""

import atexit
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

_PROBE = Path(__file__).with_name("probe.py")
# Seconds of silence, after which the driver is probed, and after which a probe that has not ended is stuck.
_QUIET, _STALLED = 60.0, 240.0
_LONGEST_GAP = 1.0  # between two looks. In a longer one this process was idle, stopped or starved.


class Probe:
    """One run of `probe.py`, which makes a context on each card."""

    def __init__(self) -> None:
        self.started, self.said = time.monotonic(), b""  # which stays empty if it fails
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (open as long as it runs)
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(_PROBE)],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        atexit.register(self._process.kill)

    def has_ended(self) -> bool:
        if not self._log.closed and self._process.poll() is not None:
            with self._log:
                self._log.seek(0)
                self.said = b"" if self._process.returncode else self._log.read()
        return self._log.closed


class Driver:
    """Tells a stall from slow work, such as a library's import, beside which a probe still ends. For any thread."""

    def __init__(self) -> None:
        self._silence, self._looked = 0.0, time.monotonic()
        self._probe: Probe | None = None
        self._lock = threading.Lock()

    def note_life(self) -> None:
        with self._lock:
            self._silence = 0.0

    def has_stalled(self) -> bool:
        """To be asked several times a second in a wait. A stall is over once its probe ends."""
        with self._lock:
            now = time.monotonic()
            self._silence, self._looked = self._silence + min(now - self._looked, _LONGEST_GAP), now
            if self._probe and self._probe.has_ended():
                self._probe, self._silence = None, 0.0
            if not self._probe and self._silence > _QUIET:
                self._silence = 0.0
                with suppress(OSError):
                    self._probe, self._silence = Probe(), _QUIET
            return self._silence > _STALLED


DRIVER = Driver()  # one for all of a program's checks, so that only the first waits to learn of a stall
