"""Parse Python from any thread."""

import ast
import gc
import threading
from typing import Any

# Python 3.11 and 3.12 may raise SystemError if two threads build a tree at once (CPython's gh-106905).
_lock = threading.RLock()


def parse(source: str | bytes, mode: str = "exec") -> Any:
    """Libraries parse without the lock. But only the collector's Python lets another thread in, so that waits."""
    with _lock:
        collects = gc.isenabled()
        gc.disable()
        try:
            return ast.parse(source, mode=mode)
        finally:
            if collects:
                gc.enable()
