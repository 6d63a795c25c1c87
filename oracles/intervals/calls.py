"""Calls that are replaced before autograd sees them, because their own steps or gradients would not do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from .dispatch import OnIntervals, settled
from .errors import NoRuleError
from .layers import attention
from .ranks import extreme_gradient
from .tensor import Interval

_LARGEST = {getattr(owner, name): "max" in name for owner in (torch, Tensor) for name in ("amax", "amin", "max", "min")}


class _Extreme(torch.autograd.Function):
    """torch's gradient compares the maximum with each element, which intervals cannot settle."""

    @staticmethod
    def forward(context: Any, x: Tensor, dim: Any, keepdim: bool, largest: bool) -> Tensor:
        context.save_for_backward(x)
        context.how = dim, largest
        return x.amax(dim, keepdim) if largest else x.amin(dim, keepdim)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = context.saved_tensors
        with _disable_current_modes():
            return extreme_gradient(gradient, x, *context.how), None, None, None


def _reduction(x: Tensor, dim: Any = (), keepdim: bool = False) -> tuple[Tensor, Any, bool]:
    return x, () if dim is None else dim, keepdim


class _Replacing(TorchFunctionMode):
    def __init__(self, steps: OnIntervals) -> None:
        super().__init__()
        self.steps = steps

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is torch.nn.functional.scaled_dot_product_attention:
            return attention(*args, **kwargs)
        # These two would round a Python number before any step sees it.
        if function is Tensor.__setitem__ and isinstance(args[2], float) and args[0].is_floating_point():
            return function(args[0], args[1], args[0].new_full((), args[2]))
        if function is torch.tensor and kwargs.get("dtype") in (torch.float16, torch.bfloat16):
            return function(*args, **{**kwargs, "dtype": torch.float32}).to(kwargs["dtype"])
        if function is Tensor.tolist:
            with _disable_current_modes():
                x = self.steps.lifted(args[0])
                return (settled(x, "tolist") if isinstance(x, Interval) else x).tolist()
        if args and isinstance(args[0], Interval):
            if function in (Tensor.numpy, Tensor.__array__, Tensor.data_ptr, Tensor.__dlpack__):
                raise NoRuleError(f"{function.__name__}, which leaves torch")
            if function in _LARGEST and args[0].requires_grad and kwargs.keys() <= {"dim", "keepdim"}:
                has_indices = function.__name__ in ("max", "min") and (args[1:] or kwargs)
                if not has_indices:
                    return _Extreme.apply(*_reduction(*args, **kwargs), _LARGEST[function])
        return function(*args, **kwargs)


@contextmanager
def replaced_calls(steps: OnIntervals) -> Iterator[None]:
    """Attention within torch's own layers is out of reach. It takes the backend that is made of simple steps."""
    was_allowed = torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        with sdpa_kernel(SDPBackend.MATH), _Replacing(steps):
            yield
    finally:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(was_allowed)
