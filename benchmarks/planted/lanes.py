"""Where a call runs, for kernels that keep something between calls."""

import torch
from torch import Tensor

Lane = tuple[torch.device, int]


def capturing(tensor: Tensor) -> bool:
    with torch.cuda.device_of(tensor):
        return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def lane_of(tensor: Tensor) -> Lane:
    """The device and its current stream. Calls in one lane run in order, so they may share memory."""
    return tensor.device, torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0
