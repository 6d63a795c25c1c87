"""A kernel's backward, and a preset as a PyTorch function, whose gradients the oracle for references then gives."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from ..case import Case
from ..ops import Operand, Role
from .lowering import lower
from .results import valued


def incoming(case: Case, named: Mapping[str, Tensor]) -> list[Tensor]:
    """The gradient of each floating-point output."""
    return [as_given(x, named[x.name]) for x in case.operands if x.role is Role.GRADIENT]


def as_given(operand: Operand, stored: Tensor) -> Tensor:
    if operand.described and operand.described.viewed_as:
        return stored.view(getattr(torch, operand.described.viewed_as))
    return stored[0] if operand.described and not operand.described.lengths else stored


def gradients_of(outputs: Sequence[Tensor], given: Sequence[Tensor], leaves: Sequence[Tensor]) -> list[Tensor]:
    """Zeros where none flows. An output that has no graph gives none."""
    pairs = [
        pair for pair in zip((x for x in outputs if x.is_floating_point()), given, strict=True) if pair[0].requires_grad
    ]
    found: Sequence[Tensor | None] = [None] * len(leaves)
    if pairs:
        # `torch.autograd.grad` would turn off the mode that guards allocations, and leave this thread.
        with torch.autograd.set_multithreading_enabled(False):
            found = torch.autograd.graph._engine_run_backward(
                *zip(*pairs, strict=True), False, False, tuple(leaves), True, accumulate_grad=False
            )
    return [torch.zeros_like(leaf) if x is None else x for x, leaf in zip(found, leaves, strict=True)]


def as_function(case: Case) -> Callable[..., list[Tensor]]:
    """Of a preset: from its `valued` operands to its outputs, with zeros where unspecified."""
    names = [operand.name for operand in valued(case)]

    def function(*tensors: Tensor) -> list[Tensor]:
        outputs = []
        for shape, parts in zip(case.out_shapes, lower(case, dict(zip(names, tensors, strict=True))), strict=True):
            outputs.append(output := tensors[0].new_zeros(shape))
            for region, product in parts:
                value = product.a @ product.b
                value = value if product.alpha == 1 else product.alpha * value
                output[region] = value + product.beta * product.c if product.beta and product.c is not None else value
        return outputs

    return function


def unused_part(case: Case, operand: Operand) -> tuple[slice, ...] | None:
    """What no group reaches. The op does not say what its gradient is."""
    dim = case.spec.grouping.group_dim
    if not case.unused or dim not in operand.dims:
        return None
    return (*[slice(None)] * operand.dims.index(dim), slice(case.used, None))
