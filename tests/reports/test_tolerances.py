"""What the report says of tolerances, held against `torch.testing.assert_close` itself."""

import sys
from dataclasses import replace

import pytest
import torch
from samples import FIXTURES, NEWEST, passed

from gemmcheck.oracles.verdict import Measured, Verdict
from gemmcheck.outcome import Kind as Verdicts
from gemmcheck.outcome import Outcome
from gemmcheck.properties import Case
from gemmcheck.properties.layout import Layout
from gemmcheck.reports.measures import Errors
from gemmcheck.reports.results import Job
from gemmcheck.reports.tolerances import K_TILE, Kind, Tolerance, kinds
from gemmcheck.tally import record

sys.path.append(str(FIXTURES.with_name("oracles")))
from summation import fp8_tensor_core, in_order, tensor_core

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32, "e4m3": torch.float8_e4m3fn}


def operands(dtype, k, side, std=1.0):
    generator = torch.Generator().manual_seed(k)
    return [(std * torch.randn(x, generator=generator)).to(DTYPES[dtype]) for x in ((side, k), (k, side))]


def close(out, reference, atol, rtol):
    return torch.allclose(out.to(reference.dtype), reference, atol=atol, rtol=rtol)


def promoted(a, b):
    return sum(fp8_tensor_core(a[:, k : k + 128], b[k : k + 128]) for k in range(0, len(b), 128))


@pytest.mark.parametrize("k", [64, 1024, 4096])
@pytest.mark.parametrize(
    ("dtype", "out", "kernel"),
    [
        ("bf16", "bf16", tensor_core),
        ("fp16", "fp32", tensor_core),
        ("fp32", "fp32", in_order),
        ("e4m3", "fp32", promoted),
    ],
)
def test_a_suggestion_passes_a_right_kernel_with_room_to_spare_and_rejects_faults(dtype, out, kernel, k):
    kind, (a, b) = Kind("mm", dtype, out, (), []), operands(dtype, k, 24)
    reference = (a.double() @ b.double()).to(DTYPES[out])
    assert close(kernel(a, b), reference, kind.atol(k) / 2, kind.rtol)
    for wrong in (torch.zeros(24, 24), a[:, 1:].double() @ b[1:].double(), 1.02 * reference):
        assert not close(wrong, reference, kind.atol(k), kind.rtol)


def test_a_suggestion_for_fp16_holds_where_small_operands_give_subnormal_outputs():
    kind, (a, b) = Kind("mm", "fp16", "fp16", (), []), operands("fp16", 64, 512, std=0.01)
    out, reference = a.float() @ b.float(), (a.double() @ b.double()).half()
    assert close(out, reference, kind.atol(64, 0.01), kind.rtol)
    assert not close(out, reference, 8e-9, kind.rtol)
    assert Tolerance(8e-9, kind.rtol).fails_a_right_kernel(kind, 64, 0.01)


def test_a_suggestion_for_tf32_holds_though_the_run_did_not_use_it():
    (kind,), (a, b) = kinds([replace(passed().jobs[0], precision=["tf32"])]), operands("fp32", 256, 256)
    cut_a, cut_b = ((x.view(torch.int32) & -(2**13)).view(torch.float32) for x in (a, b))
    assert close(cut_a @ cut_b, (a.double() @ b.double()).float(), kind.atol(256) / 2, kind.rtol)


def in_narrow_slices(a, b):
    return sum(x.float().mm(y.float()).to(a.dtype) for x, y in zip(a.chunk(32, 1), b.chunk(32), strict=True))


def with_a_rounded_product(a, b):
    return ((a.float() @ b.float()).to(a.dtype).float() + 0.7).to(a.dtype)


def dequantised(a, b):
    return (0.3 * a.float()).bfloat16().float() @ (b.float() / 0.3).bfloat16().float()


@pytest.mark.parametrize("k", [64, 4096])
@pytest.mark.parametrize(
    ("declared", "dtype", "out", "kernel"),
    [
        ("split_k_16bit", "bf16", "bf16", in_narrow_slices),
        ("split_k_16bit", "fp16", "fp16", in_narrow_slices),
        ("bias_after_cast", "bf16", "bf16", with_a_rounded_product),
        ("dequantised_16bit", "e4m3", "fp32", dequantised),
        ("fast_fp8", "e4m3", "fp32", fp8_tensor_core),
    ],
)
def test_a_suggestion_allows_for_a_declared_liberty_that_the_run_did_not_see(declared, dtype, out, kernel, k):
    unseen = [replace(passed().jobs[0].accuracy[0], k=k, kernel=Errors(elements=4096))]
    kind, (a, b) = Kind("mm", dtype, out, (declared,), unseen), operands(dtype, k, 48)
    reference = (a.double() @ b.double() + 0.7 * (declared == "bias_after_cast")).to(DTYPES[out])
    assert close(kernel(a, b), reference, kind.atol(k) / 2, kind.rtol)
    assert not close(torch.zeros(48, 48), reference, kind.atol(k), kind.rtol)


def test_an_error_that_was_measured_at_a_short_k_holds_for_longer_ones():
    cell = replace(passed().jobs[0].accuracy[0], k=256, kernel=Errors(elements=4096, error=2.0**-8))
    kind = Kind("mm", "bf16", "bf16", (), [cell])
    assert kind.atol(64) < 0.001 < 1 < kind.atol(256) == kind.atol(1024)


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        ({}, True),
        ({"aliased": True}, False),
        ({"sampled": True}, False),
        ({"layouts": (("a", Layout(broadcast=(1,))),)}, False),
    ],
)
def test_only_operands_of_independent_values_widen_a_suggestion(change, counts):
    job, measured = Job("kernel", "mm", "bf16"), Measured(4096, 1, 0, 0.1, 2.0**-12, 2.0**-8, 1, [4096])
    case = Case(op="mm", dtype="bf16", m=64, n=64, k=64, values="normal", **change)
    record(job, case, Outcome(Verdicts.PASS, verdict=Verdict(), accuracy=(measured, None)))
    (kind,) = kinds([job])
    assert (len(job.accuracy), kind.atol(64) > 0.01) == (1, counts)


def test_a_measured_error_above_the_model_widens_atol_and_a_declared_precision_needs_one():
    job = passed().jobs[0]
    (usual,) = kinds(passed().jobs)
    for cell in job.accuracy:
        cell.kernel.error = 2.0**-11
    (declared,) = kinds([replace(job, precision=["tf32"])])
    assert declared.atol(256) == pytest.approx(4 * 2.0**-11 * 164, rel=0.05)
    assert declared.atol(256) > 100 * usual.atol(256)
    assert (4096 in usual.ranges, 4096 in declared.ranges) == (True, False)


@pytest.mark.parametrize(
    ("atol", "rtol", "std", "fault"),
    [
        ("1e-4*K", "0.016", 0.02, "ALL ZEROS"),
        ("50", "0", 1, f"a dropped K tile of {K_TILE} and"),
        ("12", "0.01", 1, "a dropped term and"),
        ("1e-2", "1e-2", 1, "a scale error of 1%"),
    ],
)
def test_what_a_tolerance_is_said_to_let_through_it_does_and_nothing_larger(atol, rtol, std, fault):
    tolerance, k = Tolerance.parse(atol, rtol), 1024
    assert tolerance.lets_through(k, std).startswith(fault)
    a, b = (x.double() for x in operands("fp32", k, 256, std))
    faults = {"ALL": a[:, :0] @ b[:0], "tile": a[:, K_TILE:] @ b[K_TILE:], "term": a[:, 1:] @ b[1:]}
    limits = tolerance.atol * k**tolerance.power, tolerance.rtol
    largest = next((name for name, wrong in faults.items() if close(wrong, a @ b, *limits)), "scale")
    assert largest in fault
    scale = tolerance.scale_error(k, std)
    assert [close(a @ b * (1 + times * scale), a @ b, *limits) for times in (0.8, 1.3)] == [True, False]


@pytest.mark.parametrize(("atol", "rtol", "fails"), [(1e-5, 1.3e-6, True), (1e-2, 1e-2, False)])
def test_a_tolerance_is_said_to_fail_a_right_kernel_if_it_does(atol, rtol, fails):
    a, b = operands("fp32", 1024, 64)
    assert Tolerance(atol, rtol).fails_a_right_kernel(Kind("mm", "fp32", "fp32", (), []), 1024) is fails
    assert close(in_order(a, b), (a.double() @ b.double()).float(), atol, rtol) is not fails


def test_less_than_an_ulp_fails_a_right_kernel():
    assert Tolerance(1e-2, 1e-3).fails_a_right_kernel(Kind("mm", "bf16", "bf16", (), []), 256)


@pytest.mark.parametrize("text", ["1e-4*K", "k * 1E-4", "atol = 0.0001 * k"])
def test_a_tolerance_is_read_as_people_type_it(text):
    assert Tolerance.parse(text, " rtol=.016") == Tolerance(1e-4, 0.016, 1)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--atol", "1e-2"], "give both"),
        (["--atol", "1e-4*N", "--rtol", "0"], "atol is '1e-4*N'"),
        (["--atol", "0", "--rtol", "1,6"], "rtol is '1,6'"),
        (["--std", "nan"], "--std is nan"),
    ],
)
def test_a_bad_tolerance_is_named(report, flags, complaint):
    status, output = report(NEWEST, *flags)
    assert (status, complaint in output) == (2, True), output


def test_the_report_judges_the_present_tolerance_for_the_users_own_operands(report):
    assert "ALL ZEROS" in report(NEWEST, "--atol", "1e-4*K", "--rtol", "0.016", "--std", "0.01")[1]
    assert "ALL ZEROS" not in report(NEWEST, "--atol", "1e-4*K", "--rtol", "0.016")[1]
