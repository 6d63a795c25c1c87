"""Questions about the ops in `torch.ops`, which are named as in "namespace::op". Nothing here imports torch."""

import inspect
import re
import sys
from typing import Any

NOT_REGISTERED = "not registered"
_STOCK = ("aten::", "prim::", "prims::")


def path_of(value: Any) -> str | None:
    """Where an op, an overload or a result of `custom_op` is under `torch.ops`, as in "aten.mm.default"."""
    kinds = {cls.__name__ for cls in type(value).__mro__ if str(cls.__module__).startswith("torch.")}
    if "CustomOpDef" in kinds:
        return str(value._opoverload)
    return str(value) if kinds & {"OpOverload", "OpOverloadPacket"} else None


def custom_op_of(value: Any) -> str | None:
    """The name of an op that is not one of torch's own."""
    name = "::".join((path_of(value) or "").split(".")[:2])
    return name if is_custom(name) else None


def is_custom(name: str) -> bool:
    return "::" in name and not name.startswith(_STOCK)


def registrations(name: str) -> list[tuple[str, str]]:
    """The dispatcher's entries for an op: each dispatch key, and the file that registered it."""
    if not (torch := sys.modules.get("torch")):
        return []
    overloads = [f"{name}.{x.overload_name}".rstrip(".") for x in torch._C._jit_get_schemas_for_operator(name)]
    dump = "\n".join(map(torch._C._dispatch_dump, overloads))
    return re.findall(r"^(.+?): registered at (.+?):\d+", dump, re.MULTILINE)


def describe(name: str) -> str:
    """Which kernels it has, in words that do not depend on how they came to be registered."""
    keys = [key for key, _ in registrations(name)]
    own = sorted(key for key in keys if key.startswith(("CPU", "CUDA", "Composite")))
    return f"registered for {', '.join(own) or 'no device'}" if keys else NOT_REGISTERED


def definition(name: str) -> Any:
    """What `custom_op` or `triton_op` returned for it, if either made it."""
    return getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", {}).get(name)


def kernels_of(name: str) -> dict[str | None, Any]:
    """The user's functions behind such a definition, by type of device. None stands for any."""
    wrappers = getattr(definition(name), "_backend_fns", {})
    found = {device: _enclosed(inspect.unwrap(wrapper)) for device, wrapper in wrappers.items()}
    return {device: _enclosed(kernel) if _is_triton_ops(kernel) else kernel for device, kernel in found.items()}


def is_triton_op(name: str) -> bool:
    return _is_triton_ops(definition(name)._init_fn)


def _is_triton_ops(function: Any) -> bool:
    return getattr(function, "__module__", "") == "torch._library.triton"


def _enclosed(function: Any) -> Any:
    return inspect.getclosurevars(function).nonlocals["fn"]
