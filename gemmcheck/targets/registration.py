"""What another process must do to have a custom op that this one has. torch keeps no record of that."""

import mmap
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .inspection import is_a_test, name_of, reference_into
from .operators import definition, is_triton_op, kernels_of, registrations
from .reference import Reference, is_importable

_NOT_THE_USERS = re.compile(r"^/(usr/)?lib(64)?/(?!python)|/(torch|triton|nvidia|numpy|lib-dynload)/")


@dataclass(frozen=True)
class Call:
    function: str  # its path from `torch`
    args: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Registration:
    """The modules are imported first. The calls are for an op that is still missing after that."""

    modules: list[str]
    calls: list[Call]

    @classmethod
    def of(cls, name: str) -> "Registration":
        files = {file for _, file in registrations(name)}
        if not files:
            return cls([], [])
        loaded = {module: file for module in list(sys.modules) if (file := _file_of(module))}
        modules = _sources_of(name, files, loaded)
        calls = _definition_of(name) if _needs_defining(name) else []
        for library in _libraries_of(name, {file for file in files if not file.endswith(".py")}):
            if owners := [module for module, file in loaded.items() if os.path.realpath(file) == library]:
                modules.insert(0, owners[0])
            else:
                calls.append(Call("ops.load_library", (library,)))
        return cls([module for module in modules if not (calls and is_a_test(module))], calls)

    def reference(self, path: str) -> Reference | None:
        """A name for the op at that path under `torch.ops`, if one import or one library registers it."""
        attribute = f"torch.ops.{path}"
        match self.modules, self.calls:
            case [module], []:
                return reference_into(module, attribute)
            case [], [Call("ops.load_library", (library,))]:
                return Reference(library, attribute)
            case [], []:  # as a setup may
                return Reference("torch", f"ops.{path}")
        return None


def _file_of(module: str) -> str | None:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return file if is_importable(module) and isinstance(file, str) else None


def _sources_of(name: str, files: set[str], loaded: dict[str, str]) -> list[str]:
    """The modules that the dispatcher names, and those that spell out the op for a helper to register."""
    namespace, op = name.split("::")
    named = {module for module, file in loaded.items() if file in files}
    named |= {getattr(kernel, "__module__", "") for kernel in kernels_of(name).values()}
    if held := name_of(definition(name)):
        named.add(held[0])
    packages = {module.partition(".")[0] for module in named}
    whole, alone = re.compile(rf"""["']{name}\b"""), re.compile(rf"""(["']|::){op}["'(]""")
    found = []
    for module, file in loaded.items():
        text = ""
        with suppress(OSError):
            text = Path(file).read_text(errors="replace") if file.endswith(".py") else ""
        related = module.partition(".")[0] in packages or re.search(rf"""["']{namespace}["']""", text)
        registers = re.search(r"library\b|register|\.impl\(|\.define\(", text)
        if module in named or (registers and (whole.search(text) or (related and alone.search(text)))):
            found.append(module)
    return [module for module in found if module in named or not is_a_test(module)] or found


def _libraries_of(name: str, sources: set[str]) -> Iterator[str]:
    """The loaded libraries that were built from those files, whose names are in them."""
    if not sources:
        return
    mapped = re.findall(r" (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    for library in dict.fromkeys(path for path in mapped if not _NOT_THE_USERS.search(path)):
        with suppress(OSError), open(library, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            if any(data.find(x.encode()) >= 0 for x in sources) and data.find(name.partition("::")[0].encode()) >= 0:
                yield library


def _needs_defining(name: str) -> bool:
    """Whether importing would not make it, or would import a test."""
    held = name_of(definition(name))
    return any(
        (module := getattr(kernel, "__module__", "__main__")) == "__main__"
        or is_a_test(module)
        or (not held and "<locals>" in getattr(kernel, "__qualname__", ""))
        for kernel in kernels_of(name).values()
    )


def _definition_of(name: str) -> list[Call]:
    made, ((device, first), *others) = definition(name), kernels_of(name).items()
    written = [x.name for x in made._opoverload._schema.arguments if x.alias_info and x.alias_info.is_write]
    calls = [Call("library.register_kernel", (name, *other)) for other in others]
    if is_triton_op(name):
        return [Call("library.triton_op", (name, first), {"mutates_args": written}), *calls]
    keywords = {"mutates_args": written, "device_types": device, "schema": made._schema}
    calls += [Call("library.register_fake", (name, made._abstract_fn))] if made._abstract_fn else []
    return [Call("library.custom_op", (name, first), keywords), *calls]
