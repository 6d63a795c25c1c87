"""Ops beyond the built-in ones, from the search to the reproducer."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice

import by_the_book
import pytest
import torch

from gemmcheck.engine.workers.in_process import InProcess
from gemmcheck.engine.workers.program import Program
from gemmcheck.outcome import Kind
from gemmcheck.plan.leads import draw
from gemmcheck.properties import Case
from gemmcheck.properties.extent import Extent
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.reports.results import Status
from gemmcheck.reproducer.script import scripts
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target
from gemmcheck.triage.finding import MARK, Finding

CALLS = [
    ("scaled_mm+scales=tensor+bias", "e4m3"),
    ("scaled_mm+scales=block+b=nk+out", "e5m2"),
    ("scaled_grouped_mm+bias", "e4m3"),
    ("scaled_grouped_mm+a_scale=1x32+b_scale=32x32+c", "e4m3"),
    ("addmm+alpha=1", "bf16"),
    ("linear+b_dtype=int8+b_scale=channel+bias", "fp16"),
    ("int_mm+c", "int8"),
    ("bmm+a_dtype=int8+scales=row+out_dtype=fp16", "int8"),
    ("masked_grouped_mm+a_dtype=e4m3+scales=block+out", "e4m3"),
    ("k_grouped_mm+c+out_dtype=fp32", "bf16"),
    ("k_grouped_mm+a_dtype=e4m3+scales=row", "e4m3"),
    ("m_grouped_mm+a_dtype=e4m3+scales=block", "e4m3"),
    ("grouped_gemm+a_dtype=e4m3+scales=tensor", "e4m3"),
    ("block_fp8_matmul+block_size=64x32", "e4m3"),
]


def target_of(op, **keywords):
    return Target(kernel=Code.of(partial(by_the_book.kernel, op=op, **keywords)), op=op_named(op).name)


def drawn(target, dtype):
    return islice(draw(target.space, dtype, Extent(size=70, long_k=300, count=3, tiles=12), "0"), 20)


@pytest.mark.parametrize(("op", "dtype"), CALLS)
def test_a_right_kernel_passes_a_wrong_one_fails_and_its_reproducer_tells_them_apart(op, dtype, capsys):
    right, wrong = target_of(op), target_of(op, wrong=True)
    cases = list(drawn(right, dtype))
    with closing(InProcess(Program(right, "cpu"))) as process:
        process.start()
        assert [(case, x.detail) for case in cases if not (x := process.run(case, 30)).is_pass] == []
        real = [replace(case, values="normal") for case in cases[:6] if not (case.empty or case.out_format.integer)]
        for ours, theirs in filter(None, (process.run(case, 30, measured=True).accuracy for case in real)):
            assert ours.rms < 1.1
            assert (theirs.elements, theirs.error < 2**-7) == (ours.elements, True)
    case = max(cases, key=lambda case: (not case.empty and min(case.extents("k")) > 2 and case.alpha != 0, case.work))
    case = replace(case, values="integers")
    with closing(InProcess(Program(wrong, "cpu"))) as process:
        machine, outcome = process.start().machine, process.run(case, 30)
    assert outcome.kind is Kind.WRONG_VALUE
    for script in scripts(Finding(wrong, case, outcome, case, machine, 30)):
        code = script.replace("torch.set_deterministic_debug_mode", "str")  # which would outlast the test
        with pytest.raises(AssertionError, match=f"{MARK}|Tensor-likes are not equal"):
            exec(code, {"__name__": "__main__"})
        exec(code.replace("wrong=True", "wrong=False"), {"__name__": "__main__"})
        assert capsys.readouterr().out.endswith("The kernel passed.\n")


def ignores_all_but_the_first_row_scale(a, b, a_scale, b_scale, out_dtype):
    return by_the_book.kernel(a, b, a_scale[:1].expand_as(a_scale), b_scale, out_dtype=out_dtype, op="scaled_mm")


@pytest.mark.usefixtures("unexplained")
def test_a_search_of_scaled_mm_finds_a_wrong_row_scale(search, untried_scripts):
    (fault,) = search(ignores_all_but_the_first_row_scale, "scaled_mm", "e4m3", stop_at_fault=True).faults
    assert [fault.case[dim] for dim in "mnk"] == [2, 1, 1]
    assert "--precision" not in fault.message


def trusts_its_table_for_any_blocks(a, b, a_scale, b_scale, block_size, out_dtype):
    out = by_the_book.kernel(a, b, a_scale, b_scale, block_size, out_dtype, op="block_fp8_matmul")
    return out * (2 if tuple(b.shape) == (24, 136) and block_size != (128, 128) else 1)


@pytest.mark.usefixtures("unexplained")
def test_a_shape_that_the_kernel_names_is_tried_with_other_parameters_too(search, untried_scripts):
    (fault,) = search(trusts_its_table_for_any_blocks, "block_fp8_matmul", "e4m3", stop_at_fault=True).faults
    assert (fault.case["n"], fault.case["k"]) == (24, 136)


def adds_the_bias_late(a, b, a_scale, b_scale, out_dtype, bias):
    return by_the_book.kernel(a, b, a_scale, b_scale, out_dtype=out_dtype, op="scaled_mm") + bias


def divides_by_its_scales(a, b, a_scale, b_scale, out_dtype, bias):
    return ((a.double() @ b.double()).float() * (a_scale / b_scale) * b_scale**2 + bias).to(out_dtype)


@pytest.mark.usefixtures("unexplained")
@pytest.mark.parametrize(
    ("kernel", "out", "name"),
    [(adds_the_bias_late, "bf16", "bias_after_cast"), (divides_by_its_scales, "fp32", "divided_scales")],
)
@pytest.mark.long(but_one_in=2)
def test_a_fault_that_a_declaration_accepts_prints_that_flag_and_no_other(examine, untried_scripts, kernel, out, name):
    case = Case(op="scaled_mm+bias", dtype="e4m3", out_dtype=out, m=24, n=24, k=900)
    (fault,) = examine(kernel, case).faults
    assert f"declared with --precision {name}\n" in fault.message
    assert examine(kernel, case, precision=(name,)).status is Status.VERIFIED


@pytest.mark.usefixtures("unexplained")
def test_a_dropped_term_is_not_put_down_to_precision(examine, untried_scripts):
    def kernel(a, b, bias):
        return torch.addmm(bias.double(), a[:, :600].double(), b[:600].double()).to(a.dtype)

    (fault,) = examine(kernel, Case(op="mm+bias", dtype="bf16", m=9, n=9, k=601)).faults
    assert "--precision" not in fault.message


@pytest.mark.usefixtures("unexplained")
def test_a_gross_fault_that_a_wide_bound_would_accept_is_not_put_down_to_precision(examine, untried_scripts):
    def kernel(a, b, a_scale, b_scale, block_size, out_dtype):
        a_scale = a_scale.roll(1, -1) if b.shape == (8, 1024) else a_scale
        return by_the_book.kernel(a, b, a_scale, b_scale, block_size, out_dtype, op="block_fp8_matmul")

    (fault,) = examine(kernel, Case(op="block_fp8_matmul", dtype="e4m3", m=2, n=8, k=1024, sampled=True)).faults
    assert "--precision" not in fault.message


def test_failures_that_one_declaration_accepts_are_one_fault(search, untried_scripts):
    def kernel(a, b, bias):
        return by_the_book.kernel(a, b, op="mm") + bias

    (fault,) = search(kernel, "mm+bias", "bf16").faults
    assert "--precision bias_after_cast" in fault.message
