"""The adapters in examples/ for MoE and quantised kernels. Of their libraries, the tests have only torch."""

import ast
import runpy
from pathlib import Path

import pytest
from hypothesis import given, settings

import gemmcheck
from gemmcheck.executor.executor import Executor
from gemmcheck.outcome import Kind
from gemmcheck.properties import cases
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

EXAMPLES = Path(__file__).parents[1] / "examples"
FILES = ["conch_gemm.py", "gemlite_linear.py", "liger_moe.py", "torch_kernels.py", "vllm_moe.py"]
INT4_MM = runpy.run_path(str(EXAMPLES / "torch_kernels.py"))["int4_mm_for_cpu"]
OP = "dequant_mm+zero=offset"
DOMAIN = gemmcheck.Domain(multiples={"k": 128, "n": 16}, ranges={"m": (1, 8)}, layouts={"a": ["contiguous"]})


@pytest.mark.parametrize("name", FILES)
def test_no_adapter_has_a_body_of_over_five_lines(name):
    functions = [x for x in ast.parse((EXAMPLES / name).read_text()).body if isinstance(x, ast.FunctionDef)]
    assert max(x.end_lineno - x.body[0].lineno + 1 for x in functions) <= 5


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
