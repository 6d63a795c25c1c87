"""Send a live callable to the kernel process: by name where it has one, and otherwise by value."""

import importlib
import importlib.util
import io
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import ModuleType
from typing import Any

import cloudpickle

from .compiled import compiled_from
from .inspection import extension_of, find_by_name, is_from_ctypes, is_triton_kernel, name_of, reference_to
from .operators import path_of, registrations
from .reference import Reference, Unregistered, find_operator, is_installed
from .registration import Registration

# For each of the user's modules: its file, and its folders if it is a package.
ModuleMap = dict[str, tuple[str | None, list[str] | None]]

_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


@dataclass(frozen=True)
class Pickled:
    payload: bytes
    modules: ModuleMap
    # For each custom op that it needs: the modules that may register it, and the pickled calls that would.
    operators: dict[str, tuple[list[str], bytes]]

    @classmethod
    def pack(cls, function: Callable[..., Any], needs: dict[str, Registration]) -> "Pickled":
        try:
            operators = {name: (how.modules, _dumps(how.calls)) for name, how in needs.items()}
            payload = _dumps(function)
        except Exception as error:
            raise ValueError(
                f"cannot send {function!r} to the kernel process ({error}); "
                "define it at the top level of a module, or pass in_process=True"
            ) from error
        return cls(payload, _user_modules(), operators)

    def unpack(self) -> Callable[..., Any]:
        sys.meta_path.insert(0, _Finder(self.modules))
        try:
            for name, (modules, calls) in self.operators.items():
                _register(name, modules, calls)
            return pickle.loads(self.payload)  # type: ignore[no-any-return]
        except Unregistered:
            raise
        except (Exception, SystemExit) as error:
            raise ValueError(f"the kernel process cannot load it: {type(error).__name__}: {error}") from error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Adds Triton kernels, which must be wrapped anew where they may be interpreted, ops, and compiled code."""

    def reducer_override(self, value: Any) -> Any:
        if path := path_of(value):
            return find_operator, (path,)
        if type(value).__name__ == "_OpNamespace":
            return find_operator, (value.name,)
        if isinstance(value, ModuleType) and type(value) is not ModuleType and sys.modules.get(value.__name__) is value:
            # Such as torch.ops, which cloudpickle takes for no module.
            return importlib.import_module, (value.__name__,)
        kernel, compiled, extension = is_triton_kernel(value), compiled_from(value), extension_of(value)
        in_place = compiled and compiled.original is value
        if (kernel or extension or is_from_ctypes(value) or (compiled and not in_place)) and (name := name_of(value)):
            return _import, name
        if extension:
            return Reference.find, (reference_to(value),)
        if compiled and in_place:  # a module's own state leaves that out
            return object.__new__, (type(value),), (value.__getstate__(), compiled.options), None, None, _restore
        if compiled:
            return _compile, (compiled.original, compiled.options)
        if kernel and not is_triton_kernel(value.fn):
            given = getattr(value, "kwargs", None) or vars(value)  # the interpreter keeps them apart
            return _jit, (value.fn, {option: given.get(option) for option in _JIT_OPTIONS})
        return super().reducer_override(value)


def _dumps(value: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def _register(name: str, modules: list[str], calls: bytes) -> None:
    import torch

    for module in modules:
        importlib.import_module(module)
    for call in () if registrations(name) else pickle.loads(calls):
        attrgetter(call.function)(torch)(*call.args, **call.keywords)


def _compile(original: Any, options: dict[str, Any]) -> Any:
    import torch

    return torch.compile(original, **options)


def _restore(module: Any, saved: tuple[Any, dict[str, Any]]) -> None:
    module.__setstate__(saved[0])
    module.compile(**saved[1])


def _import(module: str, attribute: str) -> Any:
    importlib.import_module(module)
    return find_by_name(module, attribute)


def _jit(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    import triton

    return triton.jit(function, **options)


def _user_modules() -> ModuleMap:
    """Test modules and files loaded by path may not be found again by their names alone."""
    found: ModuleMap = {}
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})
        file, folders = attributes.get("__file__"), attributes.get("__path__")
        if name != "__main__" and isinstance(file, str) and file.endswith((".py", ".so")) and not is_installed(file):
            found[name] = file, None if folders is None else list(folders)
    for name in list(found):
        while (name := name.rpartition(".")[0]) and name not in found:
            package = vars(sys.modules[name]) if name in sys.modules else {}
            if not package.get("__file__"):
                found[name] = None, list(package.get("__path__", ()))
    return found


class _Finder(MetaPathFinder):
    def __init__(self, modules: ModuleMap) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        file, folders = self._modules[name]
        if file:
            return importlib.util.spec_from_file_location(name, file, submodule_search_locations=folders)
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = folders
        return spec
