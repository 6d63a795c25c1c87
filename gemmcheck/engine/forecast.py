"""The cases that a search is about to run, from a fork of its process that runs on ahead and calls no kernel.

A search is a nest of generators, which cannot be copied in any other way. A forecast is only a hint: if it is wrong,
or its fork dies, time is lost and nothing else.
"""

import ctypes
import gc
import os
import signal
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import NoReturn

from ..properties.case import Case

_PR_SET_PDEATHSIG = 1


class Forecast:
    """`ahead` is called in the fork alone, where it may use up whatever it likes."""

    def __init__(self, ahead: Callable[[], Iterable[Case]]) -> None:
        self._cases: list[Case] = []
        self._pipe, theirs = Pipe(duplex=False)
        with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of forks among threads
            if (pid := os.fork()) == 0:
                _tell(ahead, theirs)
        self._pid = pid

    @property
    def cases(self) -> list[Case]:
        """Those that have come so far."""
        with suppress(EOFError, OSError):
            while self._pipe.poll():
                self._cases.append(self._pipe.recv())
        return self._cases

    def close(self) -> None:
        with self._pipe, suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)


def _tell(ahead: Callable[[], Iterable[Case]], pipe: Connection) -> NoReturn:
    try:
        gc.disable()  # the garbage is the parent's, and may hold CUDA tensors or open files
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # It must not keep the parent's locks held, or its channels open.
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if descriptor != pipe.fileno():
                os.closerange(descriptor, descriptor + 1)
        for case in ahead():
            pipe.send(case)
    finally:
        os._exit(0)
