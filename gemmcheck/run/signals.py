"""SIGTERM, as a CI system sends it, ends a run as Ctrl-C does: with its results written."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def sigterm_interrupts(while_so: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """A program that has a handler of its own keeps it."""

    def interrupt(*_: object) -> None:
        if while_so():
            raise KeyboardInterrupt
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
