"""The adapters and targets in examples/ for released kernels. Of their libraries, the tests have only torch."""

import __future__

import ast
import runpy
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings

import gemmcheck
from gemmcheck.executor.executor import Executor
from gemmcheck.outcome import Kind
from gemmcheck.properties import cases, tensors
from gemmcheck.run.request import project_tasks
from gemmcheck.targets.adapters import check_call
from gemmcheck.targets.code import Code
from gemmcheck.targets.project import find_project
from gemmcheck.targets.target import Target

EXAMPLES = Path(__file__).parents[1] / "examples"
PROJECT = find_project(EXAMPLES)
KERNELS = {name: keys["kernel"].partition(":") for name, keys in PROJECT.targets.items()}
ADAPTERS = {name: (file, function) for name, (file, _, function) in KERNELS.items() if file.endswith(".py")}
INT4_MM = runpy.run_path(str(EXAMPLES / "torch_kernels.py"))["int4_mm_for_cpu"]
OP = "dequant_mm+zero=offset"
DOMAIN = gemmcheck.Domain(multiples={"k": 128, "n": 16}, ranges={"m": (1, 8)}, layouts={"a": ["contiguous"]})


def functions_in(file):
    return [x for x in ast.parse((EXAMPLES / file).read_text()).body if isinstance(x, ast.FunctionDef)]


def target_named(name):
    return project_tasks(PROJECT, name, given={"device": "cpu"})[0].target


@pytest.mark.parametrize("file", sorted({file for file, _ in ADAPTERS.values()}))
def test_no_adapter_has_a_body_of_over_five_lines(file):
    assert max(x.end_lineno - x.body[0].lineno + 1 for x in functions_in(file)) <= 5


@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapters_parameters_fit_its_op(name):
    """Its file's functions are defined without the imports."""
    (file, function), defined = ADAPTERS[name], {"cache": cache}
    exec(compile(ast.Module(functions_in(file), []), file, "exec", __future__.annotations.compiler_flag), defined)
    check_call(defined[function], name, target_named(name).space.op)


def test_torchs_int4_product_never_gets_a_misaligned_a():
    """A search that kept meeting that crash has stalled a card's driver."""
    target = target_named("torch-int4")

    @settings(max_examples=20, derandomize=True, deadline=None)
    @given(cases(target.op, domain=target.domain))
    def check(case):
        a = tensors(case)[0]
        assert (a.is_contiguous(), a.data_ptr() % 16) == (True, 0)

    check()


def test_torchs_int4_product_passes_unless_its_scales_and_zero_points_are_swapped():
    def swapped(a, q, scale, zero, group_size):
        return INT4_MM(a, q, zero, scale, group_size)

    right, wrong = (
        Executor(Target(kernel=Code.of(kernel, in_process=True), op=OP), "cpu", lambda pulse: None)
        for kernel in (INT4_MM, swapped)
    )
    kinds = set()

    @settings(max_examples=6, derandomize=True, deadline=None)
    @given(cases(OP, domain=DOMAIN))
    def check(case):
        outcome = right.run(case)
        assert outcome.is_pass, outcome
        kinds.add(wrong.run(case).kind)

    check()
    assert Kind.WRONG_VALUE in kinds
