"""A shortcut for `mm(a, a.T)`, which computes one triangle and mirrors it, and model-written faults in it."""

from torch import Tensor

from .dense import launch, output_for, right_mm


def _same_start(a: Tensor, b: Tensor) -> bool:
    return a.data_ptr() == b.data_ptr() and a.shape[0] == b.shape[1] and a.numel() > 0


def _transposes(a: Tensor, b: Tensor) -> bool:
    return _same_start(a, b) and a.stride() == b.T.stride()


def _mirrored(a: Tensor, b: Tensor, from_diagonal: int = 1) -> Tensor:
    upper = launch(a, b, output_for(a, b), "upper tiles")
    return upper.triu() + upper.triu(from_diagonal).T


def right(a: Tensor, b: Tensor) -> Tensor:
    return _mirrored(a, b) if _transposes(a, b) else right_mm(a, b)


def diagonal_doubled(a: Tensor, b: Tensor) -> Tensor:
    """Mirrors the diagonal too. Wrong for `mm(a, a.T)`."""
    return _mirrored(a, b, 0) if _transposes(a, b) else right_mm(a, b)


def address_alone(a: Tensor, b: Tensor) -> Tensor:
    """Takes the shortcut without comparing strides. Wrong for `mm(a, a)`."""
    return _mirrored(a, b) if _same_start(a, b) else right_mm(a, b)
