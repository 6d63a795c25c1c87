"""The rules on who may import whom, and on what stays unloaded."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import gemmcheck
from gemmcheck import impl, properties

ROOT = Path(__file__).parents[2]
MAY_IMPORT = {"impl": set(), "oracles": set(), "properties": {"oracles"}, "reports": set()}


def project_imports(source, package):
    """The parts of the project that a module imports. The harness itself is "gemmcheck"."""
    for node in ast.walk(ast.parse(source)):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{name}" for name in names]
        for top, second, *_ in (f"{name}.".split(".") for name in names):
            if top in MAY_IMPORT:
                yield f"{top}, by a name that an installed copy does not have"
            elif top == "gemmcheck":
                yield second if second in MAY_IMPORT else top


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_what_the_layout_allows(part):
    files = list((ROOT / part).rglob("*.py"))
    assert files
    for file in files:
        package = ".".join(["gemmcheck", *file.parent.relative_to(ROOT).parts])
        assert set(project_imports(file.read_text(), package)) <= {part, *MAY_IMPORT[part]}, file


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("from ..oracles import judge", "oracles"),
        ("from .. import verify", "gemmcheck"),
        ("import gemmcheck.impl", "impl"),
    ],
)
def test_the_check_sees_each_way_of_importing(line, found):
    assert list(project_imports(f"def f():\n    {line}", "gemmcheck.reports")) == [found]


@pytest.mark.parametrize(
    ("module", "unloaded"),
    [
        ("gemmcheck.impl", {"hypothesis", "pytest"}),
        ("gemmcheck.plugin", {"torch", "triton", "hypothesis"}),
        *((f"gemmcheck.properties.{name}", {"torch"}) for name in ("strategies", "edges")),
        ("gemmcheck.properties.moves.sizing", {"torch", "hypothesis"}),  # and so `case`, `space` and `resizing`
        ("gemmcheck.cli.main", {"gemmcheck.properties", "gemmcheck.reports"}),  # the fork server starts before those
        ("gemmcheck.api", {"torch", "hypothesis", "gemmcheck.engine.engine"}),
        ("gemmcheck.cli.verify", {"torch", "triton"}),
    ],
)
def test_an_import_loads_nothing_heavy_that_it_does_not_need(module, unloaded):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert module in loaded.split()
    assert unloaded & set(loaded.split()) == set()


@pytest.mark.parametrize("package", [gemmcheck, impl, properties], ids=lambda package: package.__name__)
def test_every_public_name_loads_and_is_documented(package):
    docs = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    for name in package.__all__:
        assert getattr(package, name).__doc__
        assert name in docs
