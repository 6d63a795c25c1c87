"""Ops, their cases, Hypothesis strategies for those, and the tensors that a case stands for.

    @given(cases("grouped_mm"))
    def test_my_kernel(case):
        a, b, offs = tensors(case, "cuda")

Only the names in `__all__` are public. They load on first use: `cases` needs no torch, and `tensors` no
Hypothesis.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .case import Case
    from .memory.operands import tensors
    from .strategies import cases

__all__ = ["Case", "cases", "tensors"]

_HOMES = {"Case": ".case", "cases": ".strategies", "tensors": ".memory.operands"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
