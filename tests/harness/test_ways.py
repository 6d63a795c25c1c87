"""What can be known without a GPU of the ways to call a kernel on one."""

import ast
import builtins
import re
import symtable
from pathlib import Path

import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gemmcheck.outcome import Kind, Loaded, Outcome
from gemmcheck.properties import Case
from gemmcheck.properties.ways import GPU_WAYS, WAYS, streams
from gemmcheck.reproducer.script import scripts
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target
from gemmcheck.triage.finding import Finding

ROOT = Path(__file__).parents[2]


def test_a_stream_is_held_up_by_the_timer_that_all_processors_share():
    source = ASTSource(streams.hold_up, {})
    ptx = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]
    assert ptx.count("%globaltimer") >= 2
    assert "%clock" not in ptx


def globals_read(scope):
    own = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return own.union(*map(globals_read, scope.get_children()))


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_reproducer_defines_all_that_it_uses(way):
    case = Case(op="mm", dtype="bf16", m=1, n=1, k=1, calls=way.name, repeats=4, fence="after")
    target, machine = Target(kernel=Code.of("torch:mm"), op="mm"), {"device": "cuda", "card": "a card"}
    script = next(scripts(Finding(target, case, Outcome(Kind.CRASH), case, machine, 30)))
    top = symtable.symtable(script, "<reproducer>", "exec")
    defined = {symbol.get_name() for symbol in top.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    assert globals_read(top) - defined <= {*vars(builtins)}
    assert not re.search(r"(from|import) (\.|gemmcheck)", script)
    assert (f"calls = {way.name}(call" in script) == bool(way.calls)
    assert ("import triton.language as tl" in script) == (way.name in ("side_stream", "two_streams", "producer"))
    assert ("DEVICE = 'cuda:1'" in script) == (way.name == "other_device")
    assert not way.refusal or f'("{way.refusal}")' in script


@pytest.mark.parametrize(
    ("cards", "capability", "lacking"),
    [(0, (0, 0), {*GPU_WAYS}), (1, (9, 0), {"other_device"}), (2, (8, 9), {"producer"}), (2, (10, 0), set())],
)
def test_a_machine_says_which_ways_it_lacks(cards, capability, lacking):
    loaded = Loaded({}, None, cards=cards, capability=capability)
    assert {name for name, way in WAYS.items() if loaded.why_not(way)} == lacking


def names_a_way(node):
    """A way on a GPU: the plain calls are what any case starts from and shrinks to."""
    match node:
        case ast.ImportFrom(module, names):
            paths = (f"{module}.{alias.name}".split(".") for alias in names)
            return any("ways" in path and GPU_WAYS.keys() & path for path in paths)
        case ast.Constant(str(text)):
            return text in GPU_WAYS or any(f'"{name}"' in text for name in GPU_WAYS)
        case ast.Attribute(ast.Name("ways"), name):
            return name in GPU_WAYS
    return False


def lines_that_name_a_way(source):
    return [node.lineno for node in ast.walk(ast.parse(source)) if names_a_way(node)]


def test_no_file_but_its_own_and_the_table_names_a_way():
    files = [file.relative_to(ROOT) for part in ("properties", "gemmcheck") for file in (ROOT / part).rglob("*.py")]
    outside = [file for file in files if not (file.parent.name == "ways" and file.stem in GPU_WAYS)]
    assert len(outside) == len(files) - len(GPU_WAYS) > 50
    assert [f"{x}:{line}" for x in outside for line in lines_that_name_a_way((ROOT / x).read_text())] == []


@pytest.mark.parametrize(
    "line",
    [
        "from .ways.graph import WAY",
        "from ..properties.ways import producer",
        "case.calls == 'two_streams'",
        "f'{WAYS[\"other_device\"]}'",
        "ways.side_stream.WAY",
    ],
)
def test_the_check_sees_each_way_of_naming_one(line):
    assert lines_that_name_a_way(line) == [1]
