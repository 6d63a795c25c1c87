"""What `torch.compile` was given, read back from what it returned."""

import inspect
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Compiled:
    original: Any
    options: dict[str, Any]  # the keywords of torch.compile

    def __str__(self) -> str:
        named = {name: getattr(value, "__name__", value) for name, value in self.options.items()}
        return f"compiled with {', '.join(f'{name}={value!r}' for name, value in named.items())}"


def compiled_from(value: Any) -> Compiled | None:
    """None unless the value is a compiled function or module, or a module on which `compile` was called."""
    if _is_dynamos(value, "eval_frame"):
        scope = inspect.getclosurevars(value).nonlocals
        context, original = scope.get("self"), scope.get("fn", value)
        if _is_dynamos(original, "external_utils"):  # a frame for a callable that has none
            original = inspect.getclosurevars(original).nonlocals.get("fn", original)
    elif type(value).__name__ == "OptimizedModule":
        context, original = value.dynamo_ctx, value._orig_mod
    elif is_torch_module(value) and (call := compiled_from(value._compiled_call_impl)):
        return Compiled(value, call.options)
    else:
        return None
    options: dict[str, Any]
    backend: Any = getattr(context, "callback", None)
    while hasattr(backend, "_torchdynamo_orig_backend"):
        backend = backend._torchdynamo_orig_backend
    if type(backend).__name__ == "_TorchCompileInductorWrapper":
        options = {"backend": "inductor", "options": dict(backend.config) or None}
    elif type(backend).__name__ == "_TorchCompileWrapper":
        stock = str(getattr(backend.compiler_fn, "__module__", "")).startswith("torch.")
        options = {"backend": backend.compiler_name if stock else backend.compiler_fn, **backend.kwargs}
    else:
        return None
    options |= {"dynamic": backend.dynamic, "fullgraph": getattr(context, "fullgraph", False) or None}
    return Compiled(original, {name: option for name, option in options.items() if option is not None})


def is_torch_module(value: object) -> bool:
    return any((cls.__module__, cls.__name__) == ("torch.nn.modules.module", "Module") for cls in type(value).__mro__)


def _is_dynamos(value: Any, module: str) -> bool:
    """By its globals, since it has taken the names of the function that it wraps."""
    return inspect.isfunction(value) and value.__globals__.get("__name__") == f"torch._dynamo.{module}"
