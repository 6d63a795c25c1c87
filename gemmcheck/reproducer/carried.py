"""What a reproducer of a function, or of a backward, may carry. They are copied from source, and never imported."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..properties.outputs.gradients import gradients_of


def tensors_in(result: Any) -> list[Tensor]:
    return [x for x in torch.utils._pytree.tree_leaves(result) if torch.is_tensor(x)]


def with_gradients(call: Callable[[], Any], given: Sequence[Tensor], leaves: Sequence[Tensor]) -> list[Tensor]:
    """The outputs of the call, and then the gradient of each leaf."""
    try:
        for leaf in leaves:
            leaf.requires_grad_()
        outputs = tensors_in(call())
        return [x.detach() for x in outputs] + gradients_of(outputs, given, leaves)
    finally:
        for leaf in leaves:
            leaf.requires_grad_(False)
