"""The functions that a reproducer carries: the harness's own, copied from source, so that both build the same bits."""

import ast
import inspect
import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from ..properties.syntax import parse
from ..properties.ways import WAYS

# They are read and not imported: to load torch would hold up the first report for seconds.
_SOURCES = (
    "properties/values/steps",
    *(f"properties/{name}" for name in ("memory/pages", "memory/tracing", "outputs/gradients", "ways/streams")),
    *(f"patches/{name}" for name in ("autotuners", "access_checks")),
    "reproducer/carried",
)
_RELATIVE_IMPORT = re.compile(r"^ +from \.\S* import (\([^)]*\)|.*)\n+", re.MULTILINE)


def free_names(source: str) -> set[str]:
    """The names that some code reads and does not bind as a variable, an argument or an alias."""
    nodes = list(ast.walk(parse(source)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {node.asname for node in nodes if isinstance(node, ast.alias) and node.asname}
    return {name.id for name in names} - bound - {node.arg for node in nodes if isinstance(node, ast.arg)}


def helpers_for(text: str, replaced: Mapping[str, str] | None = None) -> list[str]:
    """The source of each helper that the text calls, and of those that they call."""
    found: set[str] = set()
    waiting, known = [text], {**(replaced or {}), **helpers(), **(replaced or {})}
    while waiting:
        new = (free_names(waiting.pop()) & known.keys()) - found
        found |= new
        waiting += [known[name] for name in new]
    return [source for name, source in known.items() if name in found]


@cache
def helpers() -> dict[str, str]:
    """Without their annotations and relative imports, which name what the script does not import."""
    found = {}
    sources = [(files("gemmcheck") / f"{name}.py").read_text("utf-8") for name in _SOURCES]
    for source in (*sources, *(inspect.getsource(way.calls) for way in WAYS.values() if way.calls)):
        text = _RELATIVE_IMPORT.sub("", source)
        for node in parse(text).body:
            if isinstance(node, ast.FunctionDef):
                lines = [f"@{mark}" for mark in map(ast.unparse, node.decorator_list) if mark != "elementwise"]
                lines.append(f"def {node.name}({', '.join(arg.arg for arg in node.args.args)}):")
                found[node.name] = "\n".join(lines + text.splitlines()[node.body[0].lineno - 1 : node.end_lineno])
    return found
