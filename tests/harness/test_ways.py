"""What can be known without a GPU of the ways to call a kernel on one."""

import ast

import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gemmcheck.executor import ways
from gemmcheck.outcome import Kind, Outcome
from gemmcheck.properties import Case
from gemmcheck.reproducer.script import write_script
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target
from gemmcheck.triage.finding import Finding


def test_a_stream_is_held_up_by_the_timer_that_all_processors_share():
    source = ASTSource(ways.hold_up, {})
    ptx = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]
    assert ptx.count("%globaltimer") >= 2
    assert "%clock" not in ptx


@pytest.mark.parametrize("way", ways.WAYS)
def test_a_reproducer_defines_all_that_it_uses(way):
    case = Case(op="mm", dtype="bf16", m=1, n=1, k=1, calls=way, repeats=4, fence="after")
    target, machine = Target(kernel=Code.of("torch:mm"), op="mm"), {"device": "cuda", "card": "a card"}
    script = write_script(Finding(target, case, Outcome(Kind.CRASH), case, machine, 30), "")
    nodes = list(ast.walk(ast.parse(script)))
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    used = {node.id for node in nodes if isinstance(node, ast.Name)} & {*vars(ways)} - {
        "torch",
        "triton",
        "tl",
        "__name__",
    }
    assert way in used <= defined
    assert ("import triton.language as tl" in script) == (way != "graph")
