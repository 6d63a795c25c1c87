"""Tell a refusal from a slip. A refusal is a deliberate `raise` or `assert`, or a native kernel's argument check."""

import inspect
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..properties.memory.torch_ops import GENERAL_PRODUCTS, SPECIAL_PRODUCTS, name_of
from .frames import LIBRARIES, Frame, frames_of

_ARGUMENT_ERRORS = (ValueError, TypeError, NotImplementedError, AssertionError, RuntimeError)
_TORCHS_ASSERTIONS = re.compile("(check|assert)(_value|_type|_not_implemented|_async|_scalar)?")
_IN_AN_OP = re.compile(r"\nException raised from .* at \S*/ATen/(native/|InferSize|ExpandUtils|TensorIterator)")
_COMMON_TYPES = (Tensor, np.ndarray, list, tuple, dict, set, str, int, float)


def is_refusal(error: BaseException) -> bool:
    if not _is_about_arguments(type(error)):
        return False
    frames = frames_of(error)
    own = [at for at, frame in enumerate(frames) if frame.is_the_kernel]
    deeper = frames[own[-1] + 1 :] if own else frames
    watched = [x.live.f_locals for x in deeper if x.is_the_harness and "func" in x.live.f_locals]
    if not (watched and "::" not in name_of(watched[-1]["func"])) and _misuses_aten(error):
        return False
    if not own or (frame := frames[own[-1]]).is_native:  # the target is itself native, or torch's
        return True
    if frame.raises:  # unless it only passes on whatever went wrong
        return is_refusal(error.__context__) if error.__context__ and frame.handles_anything else True
    if watched:
        return _torch_refuses(watched[-1]["func"], (watched[-1]["args"], watched[-1]["kwargs"] or {}), error)
    return frame.instruction.startswith(("CALL", "PRECALL")) and _callee_refuses(frame, deeper, error)


def _misuses_aten(error: BaseException) -> bool:
    """Whether C++ code called one of torch's ordinary ops wrongly. The C++ stack says where the error arose."""
    stack = str(error)
    limit = isinstance(error, NotImplementedError) or any(f"at::_ops::_{name}::" in stack for name in SPECIAL_PRODUCTS)
    return not limit and bool(_IN_AN_OP.search(stack))


def _is_about_arguments(kind: type[BaseException]) -> bool:
    """So is a plain Exception, and a class of the kernel's own that descends from no other of Python's."""
    nearest = next(cls for cls in kind.__mro__ if cls.__module__ == "builtins")
    return nearest is Exception or (issubclass(kind, _ARGUMENT_ERRORS) and nearest is not RecursionError)


def _callee_refuses(frame: Frame, deeper: list[Frame], error: BaseException) -> bool:
    name, callee = frame.callee()
    if callee is None:
        slipped = isinstance(error, TypeError) or any(hasattr(kind, name) for kind in _COMMON_TYPES)
        return not slipped and all(x.module == "torch._ops" for x in deeper)
    home = getattr(callee, "__objclass__", callee)
    package = str(getattr(home, "__module__", None) or type(home).__module__).partition(".")[0]
    if package == "torch":
        return _torch_refuses(callee, None, error)
    # Python and pybind11 say with a TypeError that a call does not fit the function's signature.
    misfit = inspect.isfunction(callee) or inspect.isclass(callee) or "incompatible function arguments" in str(error)
    return package not in LIBRARIES and not deeper and not misfit


def _torch_refuses(op: Any, given: tuple[Any, dict[str, Any]] | None, error: BaseException) -> bool:
    """`given` has the arguments, where they are known."""
    name = name_of(op)
    if _TORCHS_ASSERTIONS.fullmatch(name):
        return True
    if isinstance(error, TypeError) or "Declaration: " in str(error):  # the call does not fit the op's schema
        return False
    if name not in GENERAL_PRODUCTS | SPECIAL_PRODUCTS:
        return "::" in name
    if given is None:
        return name in SPECIAL_PRODUCTS or isinstance(error, NotImplementedError)
    tensors = [x for x in tree_leaves(given) if isinstance(x, Tensor)]
    if len({x.device for x in tensors if x.ndim}) > 1:
        return False
    if name in SPECIAL_PRODUCTS:
        return "weight" in name or "linear" in name or tensors[0].shape[-1:] == tensors[1].shape[-2:-1]
    return len({x.dtype for x in tensors}) == 1 and _has_a_meaning(op, given)


def _has_a_meaning(op: Any, given: tuple[Any, dict[str, Any]]) -> bool:
    """Whether the shapes agree, so that it can only have met a limit of this device, such as cuBLAS's on a size."""
    args, kwargs = tree_map_only(Tensor, lambda x: torch.empty(x.shape, dtype=x.dtype, device="meta"), given)
    try:
        op(*args, **kwargs)
    except (RuntimeError, ValueError, IndexError):
        return False
    return True
