"""Which Python is a target's own, and not that of a library which it happens to use."""

import ast
import linecache
import sys
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import ModuleType

from ..properties.syntax import parse


@cache
def own_packages(home: str) -> frozenset[str]:
    """Of the target in that file. A file outside any package may be an adapter, so what it imports counts too."""
    imported: list[str] = []
    with suppress(SyntaxError, ValueError):  # the file has changed since it was imported
        is_loose = package_of(home) == _module_of(home) and Path(home).stem != "__init__"
        for node in ast.walk(parse("".join(linecache.getlines(home)))) if is_loose else ():
            imported += [x.name for x in node.names] if isinstance(node, ast.Import) else []
            imported += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
    return frozenset({package_of(home), *(name.partition(".")[0] for name in imported)})


def package_of(file: str) -> str:
    return _module_of(file).partition(".")[0]


@cache
def _module_of(file: str) -> str:
    # To look at an attribute of a lazy module would import it.
    plain = ((name, vars(x)) for name, x in list(sys.modules.items()) if type(x) is ModuleType)
    return next((name for name, own in plain if own.get("__file__") == file), _by_its_folders(Path(file)))


def _by_its_folders(path: Path) -> str:
    folders = takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents)
    return ".".join([path.stem, *(folder.name for folder in folders)][::-1])
