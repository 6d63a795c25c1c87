"""Lets `torch.library.opcheck` take FP8 arguments.

Its schema check looks for a changed argument with `torch.allclose`, which torch does not have for FP8. For our ops,
the same check runs here with FP8 tensors compared by their bytes.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.schema_check_mode import SchemaCheckMode
from torch.overrides import TorchFunctionMode

from .arguments import FP8


class _CompareBytes(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.allclose and args[0].dtype in FP8:
            return torch.equal(args[0].view(torch.uint8), args[1].view(torch.uint8))
        return func(*args, **(kwargs or {}))


def _check_schema(mode: SchemaCheckMode, *call: Any) -> Any:
    with _CompareBytes():
        return mode.__torch_dispatch__(*call)


def allow_fp8_in_schema_check(overload: Any, library: torch.library.Library) -> None:
    torch.library.register_torch_dispatch(overload, SchemaCheckMode, _check_schema, lib=library)
