"""Questions about a user's live objects, asked without importing torch or Triton."""

import gc
import inspect
import linecache
import re
import sys
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from .compiled import compiled_from
from .operators import path_of
from .reference import Reference, is_importable, is_installed, is_reserved


def is_literal(value: object) -> bool:
    """Whether `repr` gives source for it that means the same in any process."""
    if type(value) is tuple:
        return all(map(is_literal, value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def is_triton_kernel(value: object) -> bool:
    """Whether it came from `triton.jit`, or from a decorator around that such as `triton.autotune`."""
    return any(cls.__name__ == "KernelInterface" for cls in type(value).__mro__)


def is_from_ctypes(value: object) -> bool:
    """Whether it is a library that ctypes has loaded, or a function of one."""
    return any(cls.__name__ in ("CDLL", "CFuncPtr") for cls in type(value).__mro__)


def function_within(value: Any) -> Any:
    while is_triton_kernel(value):
        value = value.fn
    return value


def is_in_a_test(value: Any) -> bool:
    """Whether its module uses pytest or gemmcheck, so that a reproducer should copy it rather than import it."""
    compiled = compiled_from(value)
    inner = function_within(compiled.original if compiled else value)
    if inspect.isfunction(inner) and _is_of_a_test(inner.__globals__):
        return True
    if compiled and (name := name_of(value)):
        return is_a_test(name[0])
    return is_a_test(getattr(inner, "__module__", ""))


def is_a_test(module: str) -> bool:
    return _is_of_a_test(getattr(sys.modules.get(module), "__dict__", {}))


def _is_of_a_test(scope: dict[str, Any]) -> bool:
    homes = (
        x.__name__ if inspect.ismodule(x) else getattr(x, "__module__", "")
        for x in scope.values()
        if inspect.ismodule(x) or inspect.isfunction(x)
    )
    ours = scope.get("__name__", "").startswith("gemmcheck.")
    return not ours and any(home in ("pytest", "gemmcheck", "gemmcheck.api") for home in homes)


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if inspect.iscode(constant):
            yield from code_objects(constant)


def closure_of(function: Any) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


def find_by_name(module: str, attribute: str) -> Any:
    return reduce(lambda owner, name: getattr(owner, name, None), attribute.split("."), sys.modules.get(module))


def name_of(value: Any) -> tuple[str, str] | None:
    """The module and attribute under which another process would find this very object."""
    if type(value).__module__ == "torch._ops":
        return ("torch", f"ops.{path}") if (path := path_of(value)) else None
    if extension := extension_of(value):
        holder = _holder_of(extension)
        return holder and (holder if value is extension else (holder[0], f"{holder[1]}.{value.__name__}"))
    inner = function_within(value)
    module = getattr(inner, "__module__", None)
    if module and module != "__main__":
        for attribute in (getattr(inner, "__qualname__", ""), getattr(inner, "__name__", "")):
            if find_by_name(module, attribute) is value:
                return module, attribute
    return _holder_of(value) if is_from_ctypes(value) or path_of(value) or compiled_from(value) else None


def _holder_of(value: Any) -> tuple[str, str] | None:
    """A global of the user's that importing sets to this object, which does not know its own name."""
    found = []
    for name, module in list(sys.modules.items()):
        scope = getattr(module, "__dict__", {})
        file = str(scope.get("__file__"))
        near = name == getattr(value, "__module__", None) or not is_installed(file)
        if file.endswith(".py") and near and is_importable(name):
            found += [(name, key) for key, item in scope.items() if item is value and _is_set_on_import(file, key)]
    return min(found, key=lambda pair: is_a_test(pair[0]), default=None)


def _is_set_on_import(file: str, name: str) -> bool:
    text = "".join(linecache.getlines(file))
    return bool(re.search(rf"\b{name}\b", text)) and not re.search(rf"^\s*global .*\b{name}\b", text, re.MULTILINE)


def extension_of(value: Any) -> Any:
    """The compiled module that it is, or is a function of, unless that is installed. It may not be in sys.modules."""
    if inspect.ismodule(value):
        file = str(vars(value).get("__file__"))
        return value if file.endswith(".so") and not is_installed(file) else None
    if not inspect.isbuiltin(value) or not (home := value.__module__) or is_reserved(home):
        return None
    modules = (x for x in gc.get_objects() if type(x) is ModuleType and vars(x).get(value.__name__) is value)
    return next(filter(extension_of, modules), None)


def reference_to(value: Any) -> Reference | None:
    if name := name_of(value):
        return reference_into(*name)
    if extension := extension_of(value):
        return Reference(str(Path(extension.__file__).absolute()), "" if value is extension else value.__name__)
    return None


def reference_into(module: str, attribute: str) -> Reference:
    """A reference that needs no help from this process's `sys.path`."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    by_file = file.endswith((".py", ".so")) and not is_installed(file) and not is_reserved(module)
    return Reference(str(Path(file).absolute()) if by_file else module, attribute)
