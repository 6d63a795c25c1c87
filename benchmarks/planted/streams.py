"""Launches on a stream other than the caller's, and model-written faults in the choice."""

import torch
from torch import Tensor

from . import skinny
from .dense import launch, output_for

_private: dict[torch.device, torch.cuda.Stream] = {}
_first_seen: dict[torch.device, torch.cuda.Stream] = {}


def right(a: Tensor, b: Tensor) -> Tensor:
    if a.device not in _private:
        _private[a.device] = torch.cuda.Stream(a.device)
    out, own, callers = output_for(a, b), _private[a.device], torch.cuda.current_stream(a.device)
    own.wait_stream(callers)
    with torch.cuda.stream(own):
        launch(a, b, out)
    callers.wait_stream(own)
    return out


def remembered(a: Tensor, b: Tensor) -> Tensor:
    """Stays on the stream of its first call. Out of order on any other, and missing from a graph."""
    out = output_for(a, b)
    with torch.cuda.stream(_first_seen.setdefault(a.device, torch.cuda.current_stream(a.device))):
        return launch(a, b, out)


def default(out: Tensor, a: Tensor, b: Tensor) -> None:
    """Launches on the default stream. Out of order on any other, and missing from a graph."""
    with torch.cuda.stream(torch.cuda.default_stream(a.device)):
        skinny.right(out, a, b)
