"""SIGTERM, as a CI system sends it, ends a run as Ctrl-C does: with its results written."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# `timeout` signals a program and then its group. A second interrupt would land in the clean-up of the first.
_SAME_REQUEST_SECONDS = 5.0


def interrupter() -> Callable[..., None]:
    """A handler that raises KeyboardInterrupt, once for signals that come together."""
    latest = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal latest
        if time.monotonic() - latest > _SAME_REQUEST_SECONDS:
            latest = time.monotonic()
            raise KeyboardInterrupt

    return interrupt


@contextmanager
def uninterrupted() -> Iterator[None]:
    """For a run's last moment, when all that a signal could do is lose its verdict."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def sigterm_interrupts(while_so: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """A program that has a handler of its own keeps it."""
    interrupt = interrupter()

    def handle(*_: object) -> None:
        if while_so():
            interrupt()
        else:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, handle)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
