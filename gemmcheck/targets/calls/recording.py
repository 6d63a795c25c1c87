"""`gemmcheck.record`."""

import inspect
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ...engine.folder import prepare_folder
from ...properties.case import Case
from ...properties.ops import Op
from ...properties.specs.spec import op_named
from ..reference import Reference
from . import callfile
from .describe import case_of

Kernel = Callable[..., Any]
_MORE = "more tensors"


@contextmanager
def record(
    kernel: Kernel | str,
    op: str,
    *,
    to: str | os.PathLike[str],
    spec: object = None,
    arguments: Callable[..., Mapping[str, Any]] | None = None,
) -> Iterator[Kernel]:
    """Record the sizes, strides and group sizes with which `kernel` is called inside the block. No values are kept.

        with gemmcheck.record(my_matmul, op="mm", to="calls.json"):
            model(batch)

    Then verify them with `calls="calls.json"`. Calls that the file already holds are kept.

    A torch operator is seen wherever it is called, and any other kernel wherever a module's global names it. The
    block is also given a recording copy of the kernel, for an object that holds it in some other way.

    arguments: if the kernel is not called as the op is, a function that takes its arguments and returns the op's by
        name, as `lambda x, w: {"a": x, "b": w.T}`.
    """
    function = Reference.parse(kernel).resolve() if isinstance(kernel, str) else kernel
    if not callable(function):
        raise ValueError(f"{kernel!r} is neither a function nor text such as 'file.py:function'")
    path = Path(to).expanduser().absolute()
    recorder = _Recorder(op_named(op, spec), function, arguments)
    prepare_folder(path.parent)
    recorder.calls.update(callfile.read(path, recorder.op) if path.exists() else {})

    @wraps(function)
    def recording(*args: Any, **kwargs: Any) -> Any:
        return recorder.note(function(*args, **kwargs), args, kwargs)

    try:
        with ExitStack() as stack:
            if operator := _operator_behind(function):
                stack.enter_context((_Called if _is_composite(operator) else _Dispatched)(operator, recorder))
            else:
                stack.enter_context(_replaced(function, recording))
            yield function if operator else recording
    finally:
        if recorder.seen:
            callfile.write(path, recorder.calls)
    left_out = "; ".join(f"{count} where {reason}" for reason, count in recorder.left_out.most_common(5))
    if not recorder.seen:
        why = f"left out: {left_out}" if left_out else "if an object holds it, give that the function from `with … as`"
        raise ValueError(f"no call of {getattr(function, '__name__', function)} was recorded; {why}")
    if left_out:
        warnings.warn(f"gemmcheck.record left out some calls: {left_out}", stacklevel=3)


class _Recorder:
    def __init__(self, op: Op, kernel: Kernel, arguments: Callable[..., Mapping[str, Any]] | None) -> None:
        self.op, self._kernel, self._arguments = op, kernel, arguments or self._by_position
        self.calls: Counter[Case] = Counter()
        self.left_out: Counter[str] = Counter()
        self.seen = 0

    def note(self, result: Any, args: Any, kwargs: Any) -> Any:
        given = self._arguments(*args, **kwargs)
        if not isinstance(given, Mapping):
            raise ValueError(f"arguments returned a {type(given).__name__}; return a dict, as {{'a': x, 'b': w.T}}")
        try:
            if _MORE in given:
                raise ValueError(
                    f"it has a tensor that {self.op.name} does not; add it to the spec, or give arguments="
                )
            case = case_of(self.op, given, result)
            if case not in self.calls and len(self.calls) >= callfile.MOST_CALLS:
                raise ValueError(f"the file already had {callfile.MOST_CALLS:,} different calls")
        except ValueError as error:
            self.left_out[str(error)] += 1
        else:
            self.calls[case] += 1
            self.seen += 1
        return result

    def _by_position(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        with suppress(ValueError, TypeError):  # written in C, and with no signature
            bound = inspect.signature(self._kernel).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.arguments | bound.kwargs
        given = dict(zip(self.op.arguments, args, strict=False))
        more = [*args[len(given) :], *[kwargs.get("bias")] * ("bias" not in self.op.arguments)]
        given |= {_MORE: True} if any(map(torch.is_tensor, more)) else {}
        return given | {name: kwargs[name] for name in self.op.arguments[len(self.op.positional) :] if name in kwargs}


def _operator_behind(kernel: Any) -> Any:
    """The torch operator that this is, if it is one."""
    if inspect.isbuiltin(kernel) and str(kernel.__module__).partition(".")[0] == "torch":
        kernel = getattr(torch.ops.aten, kernel.__name__, None)
    kernel = getattr(kernel, "_opoverload", kernel)
    if type(kernel).__module__ != "torch._ops":
        return None
    return getattr(kernel, "overloadpacket", kernel)


def _is_composite(operator: Any) -> bool:
    """Such as `matmul`: the dispatcher sees only what it is made of."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return hasattr(operator, "default") and bool(operator.default.has_kernel_for_dispatch_key(key))


class _Called(TorchFunctionMode):
    """Sees an operator as a function, a method or a sign."""

    def __init__(self, operator: Any, recorder: _Recorder) -> None:
        super().__init__()
        self._name, self._recorder = operator.__name__.strip("_"), recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "").partition(".")[0].strip("_") == self._name:
            self._recorder.note(result, args, kwargs or {})
        return result


class _Dispatched(TorchDispatchMode):
    def __init__(self, operator: Any, recorder: _Recorder) -> None:
        super().__init__()
        self._operator, self._recorder = operator, recorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.overloadpacket is self._operator:
            return self._recorder.note(func(*args, **kwargs), args, kwargs)
        with self:  # in inference mode, such operators as `linear` arrive whole
            result = func.decompose(*args, **kwargs)
        return func(*args, **kwargs) if result is NotImplemented else result


@contextmanager
def _replaced(old: Kernel, new: Kernel) -> Iterator[None]:
    def swap(one: Kernel, other: Kernel) -> None:
        for module in list(sys.modules.values()):
            names = getattr(module, "__dict__", {})
            for name in [name for name, value in list(names.items()) if value is one]:
                setattr(module, name, other)

    swap(old, new)
    try:
        yield
    finally:
        swap(new, old)  # also in modules that were imported meanwhile
