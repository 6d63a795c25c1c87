"""What the ops do for autograd: record a backward, or refuse a derivative that they cannot give."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad


class Gradients(NamedTuple):
    """Of a product's two operands. Each takes the incoming gradient, the other operand, and any further tensors.

    They are made of differentiable ops, so that they have gradients in their turn.
    """

    first: Callable[..., torch.Tensor]
    second: Callable[..., torch.Tensor]


def differentiate(overload: Any, gradients: Gradients | None, keys: Any, *arguments: Any, **keywords: Any) -> Any:
    """An op's kernel for the Autograd key. The one from `torch.library` would drop a tangent without a word."""

    def compute() -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return overload.redispatch(keys & torch._C._after_autograd_keyset, *arguments, **keywords)

    name = overload._opname
    tensors = _tensors_by_name(overload, arguments)
    if forward_ad._current_level >= 0:
        for label, tensor in tensors.items():
            if forward_ad.unpack_dual(tensor).tangent is not None:
                raise RuntimeError(f"{name}: {label} has a tangent, but the op has no forward-mode derivative")
    wanting = [label for label, tensor in tensors.items() if tensor.requires_grad]
    if not (wanting and torch.is_grad_enabled()):
        return compute()
    if gradients is None:
        raise RuntimeError(
            f"{name}: {wanting[0]} requires grad, but the op has no backward; "
            f"call it under torch.no_grad(), or pass {wanting[0]}.detach()"
        )
    if torch._C._are_functorch_transforms_active():
        raise RuntimeError(f"{name}: torch.func cannot differentiate the op; use backward() or torch.autograd.grad")
    return Product.apply(compute, gradients, *arguments)


def _tensors_by_name(overload: Any, arguments: tuple[Any, ...]) -> dict[str, torch.Tensor]:
    named: dict[str, object] = {}
    for parameter, value in zip(overload._schema.arguments, arguments, strict=False):
        if isinstance(value, list):
            named |= {f"{parameter.name}[{index}]": member for index, member in enumerate(value)}
        else:
            named[parameter.name] = value
    return {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, compute: Callable[[], Any], gradients: Gradients, *tensors: torch.Tensor) -> Any:
        a, b, *further = tensors
        ctx.gradients = gradients
        ctx.save_for_backward(b if a.requires_grad else None, a if b.requires_grad else None, *further)
        return compute()

    @staticmethod
    def backward(ctx: Any, incoming: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        b, a, *further = ctx.saved_tensors
        incoming = incoming.contiguous()  # a broadcast one would be loaded an element at a time
        of_a = None if b is None else ctx.gradients.first(incoming, b, *further)
        of_b = None if a is None else ctx.gradients.second(incoming, a, *further)
        return None, None, of_a, of_b, *[None for _ in further]
