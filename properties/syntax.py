"""Parse Python from any thread."""

import ast
import threading
from typing import Any

# Python 3.11 and 3.12 may raise SystemError if two threads build a tree at once (CPython's gh-106905).
_lock = threading.RLock()


def parse(source: str, mode: str = "exec") -> Any:
    with _lock:
        return ast.parse(source, mode=mode)
