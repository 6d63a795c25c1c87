"""A callable that has a name: `file.py:function`, `package.module:function` or `torch.ops.namespace.op`."""

import ast
import importlib
import os
import re
import runpy
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..properties import syntax

_RESERVED = {*sys.stdlib_module_names, "torch", "triton", "numpy", "gemmcheck"}
_OPS = "torch.ops."
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED) or "site-packages" in Path(file).parts


def is_reserved(module: str) -> bool:
    """A user's file of such a name cannot be imported as a module: the other one is loaded already."""
    return module.partition(".")[0] in _RESERVED


def is_importable(module: str) -> bool:
    """Whether another process can have this module of the user's by importing it."""
    return not is_reserved(module) and module.partition(".")[0] not in ("__main__", "__mp_main__")


class Unregistered(ValueError):
    """An op is not in `torch.ops`, though a setup may yet put it there."""


@dataclass(frozen=True)
class Reference:
    location: str  # an absolute path to a file, or a module
    attribute: str  # or an op's whole name, from "torch.ops.", which loading the location registers
    keywords: dict[str, Any] = field(default_factory=dict)  # literals that every call is given
    root: str = ""  # the folder that holds the module, if it is not installed

    @classmethod
    def parse(cls, text: str) -> "Reference":
        """Keywords may follow, as in `f(tuned=True)`. Raises ValueError if it names no file. Nothing is imported."""
        if called := re.fullmatch(r"(.*?\w)\s*(\((\s*\w+\s*=.*|[^/]*)\))\s*", text):
            return replace(cls.parse(called[1]), keywords=_keywords(called[2]))
        location, _, attribute = (part.strip() for part in text.replace("::", ":").rpartition(":"))
        if not location and attribute.startswith(_OPS):
            location, _, attribute = attribute.partition(".")
        elif ":" not in text and not attribute.endswith((".py", ".so")):
            location, _, attribute = attribute.rpartition(".")
        if not location or not all(name.isidentifier() for name in attribute.split(".")):
            raise ValueError(f"{text!r} names no function; write file.py:function or package.module:function")
        if location.endswith((".py", ".so")) or os.sep in location:
            path = Path(location).expanduser().absolute()
            if not path.is_file():
                raise ValueError(f"there is no file {location} (looked for {path})")
            return cls(os.path.normpath(path), attribute)
        if not all(name.isidentifier() for name in location.split(".")):
            raise ValueError(f"{location!r} is neither a module's name nor a .py file")
        top = Path(location.partition(".")[0])
        local = top.with_suffix(".py").is_file() or (top.is_dir() and any(top.rglob("*.py")))
        return cls(location, attribute, root=os.getcwd() if local else "")

    def __str__(self) -> str:
        return f"{self.location}:{self.attribute}"

    @property
    def operator(self) -> str | None:
        """Its path under `torch.ops`, if it names an op."""
        whole = f"torch.{self.attribute}" if self.location == "torch" else self.attribute
        return whole.removeprefix(_OPS) if whole.startswith(_OPS) else None

    def resolve(self) -> Callable[..., Any]:
        """Import the callable, without its keywords. Raises ValueError, naming the cause."""
        if not callable(found := self.find()):
            raise ValueError(f"{self} is a {type(found).__name__}, but should be a function")
        return found  # type: ignore[no-any-return]

    def find(self) -> Any:
        """Whatever it names; with no attribute, the module."""
        found = self._load()
        if self.operator:
            return find_operator(self.operator)
        for name in filter(None, self.attribute.split(".")):
            if not hasattr(found, name):
                near = get_close_matches(name, dir(found), n=1)
                hint = f"; did you mean {near[0]!r}?" if near else ""
                raise ValueError(f"{self.location} has no function {self.attribute!r}{hint}")
            found = getattr(found, name)
        return found

    def _load(self) -> Any:
        root, module = self._importable()
        if root:
            sys.path.insert(0, root)
        try:
            if self._is_library:
                return importlib.import_module("torch").ops.load_library(self.location)
            found = importlib.import_module(module) if module else SimpleNamespace(**runpy.run_path(self.location))
        except (Exception, SystemExit) as error:
            raise ValueError(f"cannot import {self.location}: {type(error).__name__}: {error}") from error
        file = getattr(found, "__file__", None) or ""
        if os.path.isabs(self.location) and os.path.realpath(file) != os.path.realpath(self.location):
            raise ValueError(f"cannot import {self.location}: the name {module} is taken; rename the file")
        return found

    @property
    def _is_library(self) -> bool:
        return bool(self.operator) and os.path.isabs(self.location) and ".so" in Path(self.location).suffixes

    @property
    def folder(self) -> str:
        """The one that is put on the path for it, if any."""
        return self._importable()[0]

    def source(self, *, by_name: bool = False) -> tuple[list[str], str]:
        """The statements that import the callable in a script, and an expression for it.

        `by_name` binds the callable's own name, where the script is sure not to need that.
        """
        root, module = self._importable()
        if module.startswith("gemmcheck.") and not is_installed(__file__):
            root = str(Path(__file__).parents[2])
        lines = ["import sys", f"sys.path.insert(0, {root!r})"] if root else []
        if self._is_library:
            return [f"torch.ops.load_library({self.location!r})"], self.attribute
        run = f"runpy.run_path({self.location!r})"
        if self.operator:  # the file's globals are kept, since a Library takes its ops with it
            lines += [f"import {module}"] if module else ["import runpy", f"registered = {run}"]
            return lines, f"{_OPS}{self.operator}"
        if by_name and module:
            return [*lines, f"from {module} import {self.attribute.partition('.')[0]}"], self.attribute
        if "." in module and not is_reserved(module):  # a package may hide a module behind a function
            return [*lines, f"import {module}", "import sys"], f"sys.modules[{module!r}].{self.attribute}".rstrip(".")
        if module:
            return [*lines, f"import {module}"], f"{module}.{self.attribute}".rstrip(".")
        first, dot, rest = self.attribute.partition(".")
        return [*lines, "import runpy"], f"{run}[{first!r}]{dot}{rest}"

    def _importable(self) -> tuple[str, str]:
        """The folder to put on the path, and the module's name; no name for a file such as 03-matmul.py."""
        if not os.path.isabs(self.location):
            return self.root, self.location
        path = Path(self.location)
        stem = path.name.partition(".")[0] if path.suffix == ".so" else path.stem
        folder, names = path.parent, [] if stem == "__init__" else [stem]
        while (folder / "__init__.py").is_file() and folder.name.isidentifier():
            folder, names = folder.parent, [folder.name, *names]
        if path.suffix in (".py", ".so") and names and all(map(str.isidentifier, names)) and not is_reserved(names[0]):
            return str(folder), ".".join(names)
        return str(path.parent), ""


def _keywords(arguments: str) -> dict[str, Any]:
    """A bare word is text, since a shell takes its quotes away."""

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.Name):
            return {"true": True, "false": False}.get(node.id, node.id)
        return ast.literal_eval(node)

    with suppress(SyntaxError, ValueError):
        call = syntax.parse(f"f{arguments}", mode="eval").body
        if isinstance(call, ast.Call) and not call.args and all(each.arg for each in call.keywords):
            found = {str(each.arg): value(each.value) for each in call.keywords}
            if all(isinstance(x, int | float | str | None) for x in found.values()):
                return found
    raise ValueError(f"cannot read {arguments}; give keywords that are numbers, text or flags, as in f(tuned=True)")


def find_operator(path: str) -> Any:
    """The op or overload at a path such as "aten.mm.default"."""
    try:
        return attrgetter(path)(importlib.import_module("torch").ops)
    except AttributeError:
        raise Unregistered(
            f"{_OPS}{path} is not registered in the kernel process, which imports modules afresh. Register it in "
            f"a function passed as setup= or --setup, or name the file that does, as in ops.py:{_OPS}{path}"
        ) from None
