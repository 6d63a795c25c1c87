"""The package's modules import each other in one direction."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import gemmcheck

PACKAGE = Path(gemmcheck.__file__).parent


def imports_under(node):
    """Those that run when the module is imported."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
        for child in node.orelse if for_types else ast.iter_child_nodes(node):
            yield from imports_under(child)


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


def imported_by(path, modules):
    for node in imports_under(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        else:
            source = resolve_name("." * node.level + (node.module or ""), name_of(path.parent))
            yield from (name if (name := f"{source}.{alias.name}") in modules else source for alias in node.names)


def test_there_is_no_import_cycle():
    modules = {name_of(path): path for path in PACKAGE.rglob("*.py")}
    graph = {name: modules.keys() & imported_by(path, modules) for name, path in modules.items()}
    assert "gemmcheck.engine.scheduler" in graph["gemmcheck.engine.engine"]
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
