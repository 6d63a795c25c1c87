"""Follow a value of Triton's interpreter, and all that is worked out from it, by the class of its data."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np


def taint_kind(on_use: Callable[..., NoReturn]) -> type:
    """`on_use` is called where a kernel branches or loops on such a value."""
    return type("Tainted", (np.ndarray,), {"__bool__": on_use, "item": on_use})


def _handles(values: Iterable[Any]) -> list[Any]:
    flat = (x for each in values for x in (each if type(each) in (list, tuple) else [each]))
    return [handle for x in flat if hasattr(handle := getattr(x, "handle", x), "set_attr")]


def tainted(kind: type, values: Iterable[Any]) -> list[Any]:
    return [handle for handle in _handles(values) if type(handle.data) is kind]


def taint(kind: type, results: Any) -> Any:
    for handle in _handles([results]):
        handle.data = np.asarray(handle.data).view(kind)
    return results


def spread(kind: type, operation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call an operation on plain data. If any was tainted, so are its results."""
    if not (given := tainted(kind, (*args, *kwargs.values()))):
        return operation(*args, **kwargs)
    for handle in given:
        handle.data = np.asarray(handle.data)
    results = operation(*args, **kwargs)
    taint(kind, given)
    return taint(kind, results)
