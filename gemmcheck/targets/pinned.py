"""The built-in kernels with one config pinned, under names that a case file and a reproducer can hold."""

from typing import Any

import torch

from .. import impl
from ..impl import catalog


def call(*arguments: Any, op: str, config: dict[str, int], **keywords: Any) -> Any:
    return getattr(impl, op)(*arguments, config=impl.Config(**config), **keywords)


def why_cannot_run(*, op: str, device: str, config: dict[str, int] | None = None, **keywords: Any) -> str | None:
    return catalog.why_cannot_run(op, device, config=impl.Config(**config) if config else None, **keywords)


def why_no_table(*, op: str, path: str, capability: list[int], device: str) -> str | None:
    """Why this machine cannot run the entries of the table for that compute capability."""
    if device == "cpu":
        return impl.unavailable(op, path, device) or "the tables' shapes are too large for Triton's interpreter"
    if list(torch.cuda.get_device_capability()) != capability:
        return "the table is for cards of compute capability {}.{}".format(*capability)
    return impl.unavailable(op, path, device)
