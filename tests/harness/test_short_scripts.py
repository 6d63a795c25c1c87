"""A reproducer is short, has the harness's own bits, and is reported in the form that was seen to fail."""

import inspect
import re
from dataclasses import replace
from itertools import cycle, product
from pathlib import Path

import pytest
import torch

from benchmarks.findings.scripts import PAGES, script_of
from gemmcheck.engine.rows.script_runs import raised_as
from gemmcheck.outcome import Kind, Outcome
from gemmcheck.properties.case import Case
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.properties.values import steps
from gemmcheck.properties.values.families import families_of
from gemmcheck.reproducer.elements import BY_PLACE, POINTWISE, element
from gemmcheck.reproducer.helpers import helpers_for
from gemmcheck.reproducer.script import scripts
from gemmcheck.reproducer.tensors import make
from gemmcheck.reproducer.values import BRIEF_STEPS
from gemmcheck.targets.adapter import adapter_source
from gemmcheck.targets.code import Code
from gemmcheck.targets.reference import Reference
from gemmcheck.targets.target import Target
from gemmcheck.triage.finding import Finding
from gemmcheck.triage.message import _where_the_nans_are

ONE = Case(op="mm", dtype="fp32", m=1, n=1, k=1, values="ones")
LAYOUTS = [Layout(), Layout(transposed=True), Layout(pad=3, offset=1), Layout(), Layout(broadcast=(0,)), Layout(step=2)]
TUNED = """\
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BY": by}) for by in (0, 1)], key=[])
@triton.jit
def store(out, BY: tl.constexpr):
    tl.store(out, tl.load(out) + BY)

def kernel(a, b):
    out = a @ b
    store[(1,)](out)
    return out
"""


def written(tmp_path, text, name="kernel"):
    (tmp_path / "theirs.py").write_text(text)
    return f"{tmp_path / 'theirs.py'}:{name}"


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(
    ("op", "dtype"), [("addmm", "fp16"), ("bmm", "fp32"), ("int_mm", "int8"), ("block_fp8_matmul", "e4m3")]
)
def test_its_operands_are_the_harnesss(op, dtype, padded):
    layouts, more = cycle(LAYOUTS), {"out_dtype": "int32"} if dtype == "int8" else {}
    for seed, values in enumerate(families_of(op_named(op))):
        for m, n, k, sampled in [(2, 1, 2, False), (3, 5, 70, False), (0, 2, 3, False), (2, 2, 300, True)]:
            case = Case(op=op, dtype=dtype, m=m, n=n, k=k, values=values, seed=seed * 2501, sampled=sampled, **more)
            case = case.with_layout("a", next(layouts)).with_layout("b", LAYOUTS[seed % len(LAYOUTS)])
            code = "\n".join(line for x in case.operands for line in make(case, x, '"cpu"', padded=padded))
            exec("\n".join([*helpers_for(code, BRIEF_STEPS), code]), made := {"torch": torch})
            for operand in build(case, torch.device("cpu")):
                ours, theirs = made[operand.name], operand.tensor
                assert (ours.dtype, ours.stride()) == (theirs.dtype, theirs.stride()), code
                assert ours.data_ptr() % 16 == theirs.data_ptr() % 16 or not ours.numel()
                torch.testing.assert_close(ours.float(), theirs.float(), rtol=0, atol=0, equal_nan=True, msg=code)


@pytest.mark.parametrize("axis", [-1, -2])
def test_each_step_gives_the_same_bits_in_plain_python(axis):
    inner = {"keys", "hashed", "one_of", "bell", "per_place", "elementwise"}
    assert {name for name, _ in inspect.getmembers(steps, inspect.isfunction)} - inner == {*BY_PLACE, *POINTWISE}
    given = {"seed": 70001, "limit": 9, "steps": 5, "by": -0.3, "one_in": 3, "axis": axis, "keep": 2, "binades": 30}
    given |= {"width": 2, "period": 3, "sign": -1, "value": "inf", "whole": (axis,), "below": 0.5}
    given |= {"unit": 0.25, "first": -1, "last": 3, "low": -0.5, "high": 1.0, "groups": (1, 0, 3), "of": 2, "plus": 1}
    given |= {"rows": 1, "columns": 3, "busy": (1,)}
    shape = (2, 5, 6)
    for name in {*BY_PLACE, *POINTWISE} - {"masked", "dealt", "local_places"}:  # which the presets' own test covers
        first, *names = inspect.signature(step := getattr(steps, name)).parameters
        own = given | ({"width": (1, 1, 2), "period": (2, 1, 3)} if "groups" in names else {})
        keywords = {key: own[key] for key in names}
        recipe = [*[("normal", {"seed": 1})] * (first == "x"), (name, keywords)]
        theirs = step(steps.normal(shape, 1) if first == "x" else shape, **keywords)
        ours = [element(recipe, shape, at) for at in product(*map(range, shape))]
        assert list(map(repr, ours)) == list(map(repr, theirs.double().flatten().tolist())), name


@pytest.mark.parametrize(("op", "dtype"), [("mm", "fp32"), ("addmm", "bf16"), ("block_fp8_matmul", "e4m3")])
def test_a_small_case_of_any_family_is_written_out(op, dtype):
    for seed, values in enumerate(families_of(op_named(op))):
        case = Case(op=op, dtype=dtype, m=2, n=3, k=4, values=values, seed=seed)
        target = Target(kernel=Code.of("torch:mm"), op=op)
        script = next(scripts(Finding(target, case, Outcome(Kind.EXCEPTION), case, {"device": "cpu"}, 30)))
        assert ("def " in script, len(script.splitlines()) <= 20) == (False, True), script


def test_one_from_a_gpu_is_plain_torch():
    case = replace(ONE, k=65)
    target, machine = Target(kernel=Code.of("torch:mm"), op="mm"), {"device": "cuda", "card": "a card"}
    outcome = Outcome(Kind.EXCEPTION, detail="KeyError: coding: none\rimport os")
    script = next(scripts(Finding(target, case, outcome, case, machine, 30)))
    compile(script.encode(), "repro.py", "exec")
    assert script.splitlines()[2:7] == [
        "import torch",
        "",
        'a = torch.ones(1, 65, dtype=torch.float32, device="cuda")',
        'b = torch.ones(65, 1, dtype=torch.float32, device="cuda")',
        "out = torch.mm(a, b)",
    ]


@pytest.mark.usefixtures("unexplained")
@pytest.mark.long
def test_a_fault_that_needs_the_harnesss_memory_gets_the_form_that_has_it(examine, tmp_path):
    kernel = "def kernel(a, b):\n    return a @ b + (not a.untyped_storage().resizable())\n"
    (fault,) = examine(written(tmp_path, kernel), ONE).faults
    assert fault.reproduced, fault.note
    assert "place(around_a" in fault.script


@pytest.mark.usefixtures("unexplained")
def test_a_named_autotuner_is_pinned_and_the_script_passes_once_that_config_is_mended(examine, run, tmp_path):
    (fault,) = examine(written(tmp_path, TUNED), replace(ONE, config=1)).faults
    assert fault.reproduced, fault.note
    assert "store.configs = [store.configs[1]]" in fault.script
    assert len(fault.script.splitlines()) <= 20
    written(tmp_path, TUNED.replace("+ BY", "+ 0 * BY"))
    (tmp_path / "repro.py").write_text(fault.script)
    assert run("repro.py") == (0, "The kernel passed.\n")


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (
            "import os\nfrom lib import f, g\nfrom torch import Tensor\ndef kernel(a: Tensor, b):\n    return f(a, b)",
            ["from lib import f", "def kernel(a, b):\n    return f(a, b)"],
        ),
        ("import torch\ndef kernel(a, b): return torch.zeros(1)", None),  # it is the kernel
        ("import lib\nlib.start()\ndef kernel(a, b): return lib.f(a, b)", None),
        ("import lib\ndef kernel(a, b): return lib.f(a, b, __file__)", None),
        ("import lib\ndef kernel(a, b):\n" + "    a = lib.f(a)\n" * 20, None),
    ],
)
def test_only_a_short_adapter_is_written_out(tmp_path, text, lines):
    assert adapter_source(Reference.parse(written(tmp_path, text))) == lines


def test_another_error_of_the_same_type_is_not_the_fault():
    where = "RuntimeError at ops.py:3: tile # is too large"
    assert raised_as(where, "Traceback\nRuntimeError: tile 64 is too large")
    assert not raised_as(where, "Traceback\nRuntimeError: Found no NVIDIA driver")


@pytest.mark.parametrize("page", sorted(PAGES.glob("*.md")), ids=lambda page: page.stem)
def test_a_findings_script_is_short_and_stands_alone(page: Path):
    compile(script := script_of(page), page.name, "exec")
    assert 0 < len(script.splitlines()) <= 40
    assert "sys.path" not in script


@pytest.mark.parametrize("layout", [Layout(), Layout(transposed=True, pad=1), Layout(step=2)], ids=str)
def test_a_message_names_the_nans_that_the_operands_hold(layout):
    case = Case(op="mm", dtype="fp32", m=6, n=9, k=4, values="nan", seed=1, layouts=(("b", layout),))
    held = [f"{x.name}{at}" for x in build(case, torch.device("cpu")) for at in x.tensor.isnan().nonzero().tolist()]
    named = re.findall(r"\w+\[.*?]", _where_the_nans_are(case))
    assert named
    assert named == held[:4]
