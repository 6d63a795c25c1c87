"""What counts as verified, and what does not."""

import os
import re
import subprocess
import sys
import time
from types import SimpleNamespace

import faulty
import pytest
import torch
import triton
import triton.language as tl

import gemmcheck
from gemmcheck import tally
from gemmcheck.engine.rows.verdict import FEWEST_CASES, conclude
from gemmcheck.executor.errors import classify
from gemmcheck.executor.executor import Executor
from gemmcheck.outcome import Kind, Launched, Outcome
from gemmcheck.properties import Case
from gemmcheck.reports.baseline import Losses, losses
from gemmcheck.reports.results import Job, Results, Status
from gemmcheck.reports.sections.notes import notes
from gemmcheck.targets.builtin import builtin_targets
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target


def test_a_right_kernel_passes_in_every_dtype(tmp_path):
    assert gemmcheck.verify(faulty.grouped, "grouped_mm", out=tmp_path) is None
    jobs = Results.read(tmp_path / "results.json").jobs
    assert [(job.dtype, job.status) for job in jobs] == [(d, "verified") for d in ("bf16", "fp16", "fp32")]
    assert all(job.cases == job.planned > 32 for job in jobs)


def test_two_seeds_measure_the_same_survey_so_that_lost_accuracy_shows(search):
    def in_slices(a, b):
        parts = (a[:, k : k + 2] @ b[k : k + 2] for k in range(0, 256, 2))
        return sum(parts) if b.shape == (256, 64) else faulty.right(a, b)

    then, same, worse = (Results([search(x, seed=seed)]) for seed, x in enumerate([faulty.right] * 2 + [in_slices]))
    worse.jobs[0].target = then.jobs[0].target
    assert losses(same, then) == Losses([], [], compared=1, measured=1)
    assert "at K=256" in losses(worse, then).accuracy[0]


def test_a_fault_raises_an_assertion_error_that_is_the_report(untried_scripts, tmp_path):
    with pytest.raises(AssertionError, match=r"(?s)Wrong value in faulty:zeros.*should be 1.*FAULT: 1 fault") as caught:
        gemmcheck.verify(faulty.zeros, op="mm", domain=gemmcheck.Domain(dtypes="bf16"), out=tmp_path)
    assert caught.type is gemmcheck.FaultFound
    assert str(next(tmp_path.glob("repro_*.py"))) in str(caught.value)


def test_refusals_are_grouped_by_where_they_were_raised_and_replaced_by_other_cases(search):
    job = search(faulty.takes_only_contiguous_a)
    assert (job.status, job.cases) == (Status.VERIFIED, job.planned)
    (where,) = job.refusals
    assert where.startswith("AssertionError at faulty.py:")


def test_refusals_that_differ_in_their_numbers_are_one_reason_that_keeps_its_digits():
    job = Job("kernel", "mm", "bf16")
    for k in (17, 33):
        try:
            raise ValueError(f"k % 16 == 0 does not hold of {k}")
        except ValueError as error:
            tally.record(job, Case(op="mm", dtype="bf16", m=1, n=1, k=k), classify(error, domain_declared=False))
    (line,) = next(notes([job])).items
    assert re.fullmatch(r" +2 × ValueError.*: k % 16 == 0 does not hold of 17", line)


@pytest.mark.long
def test_a_kernel_may_refuse_whole_dtypes(tmp_path):
    gemmcheck.verify(faulty.takes_only_fp16, "mm", out=tmp_path)
    assert [job.status for job in Results.read(tmp_path / "results.json").jobs] == ["refused", "verified", "refused"]


@pytest.mark.parametrize("kernel", [faulty.takes_only_empty_problems, faulty.runs_out_of_memory])
def test_a_search_that_checked_next_to_nothing_is_no_pass(search, kernel):
    job = search(kernel)
    assert (job.status, job.faults) == (Status.UNVERIFIED, [])


def test_a_kernel_that_refuses_everything_could_not_be_verified():
    with pytest.raises(gemmcheck.CouldNotVerify, match=r"(?s)TypeError.*accepted no case"):
        gemmcheck.verify("torch:relu", "mm")


@pytest.mark.long
def test_a_search_that_mostly_ran_out_of_memory_is_no_pass(search):
    job = search(lambda a, b: (faulty.right if len(b) < 20 else faulty.runs_out_of_memory)(a, b), profile="default")
    assert (job.status, job.reason.startswith("memory ran out in a small case")) == (Status.UNVERIFIED, True)
    target = Target(kernel=Code.of(faulty.right), op="mm")
    assert conclude(job, target, "cpu", "") == (Status.UNVERIFIED, "most cases were skipped")


@pytest.mark.long
def test_naming_a_dtype_promises_that_it_is_accepted_and_no_more(search):
    only_fp32 = gemmcheck.Domain(dtypes="fp32")
    assert search(faulty.takes_only_contiguous_a, domain=only_fp32).status is Status.VERIFIED
    assert search(faulty.takes_only_fp16, domain=only_fp32).status is Status.UNVERIFIED


def test_a_requested_shape_that_is_refused_is_no_pass(search):
    def takes_a_short_k(a, b):
        assert len(b) < 7000
        return faulty.right(a, b)

    job = search(takes_a_short_k, shapes=({"k": 7168},))
    assert (job.status, job.reason) == (Status.UNVERIFIED, "the kernel ran no case of the shape {'k': 7168}")


def test_a_domain_with_no_case_that_fits_is_an_error(search):
    with pytest.raises(ValueError, match="every case in this domain is too large"):
        search(
            faulty.right,
            domain=gemmcheck.Domain(
                multiples=dict.fromkeys("mnk", 2**27), align=16, layouts={"a": "transposed", "b": "contiguous"}
            ),
        )


def test_a_kernel_may_resize_what_it_allocated(search):
    assert search(faulty.resizes_its_output).status is Status.VERIFIED


def test_a_budget_too_small_for_a_search_is_no_pass(search):
    job = search(faulty.is_slow, budget=2)
    assert job.status is Status.UNVERIFIED
    assert "budget" in job.reason


def test_a_tma_path_is_not_verified_on_a_gpu_until_its_ptx_shows_it():
    target = next(target for target in builtin_targets("mm") if target.path == "tma")
    verdict = type("Verdict", (), {"exact_nonzero": 1, "bound_used": 0, "counts": {"exact": 1}})()
    job, case = Job("mm", "mm", "bf16", planned=1), Case(op="mm", dtype="bf16", m=1, n=1, k=1)
    for tma, status in ((False, Status.UNVERIFIED), (True, Status.VERIFIED)):
        tally.record(job, case, Outcome(Kind.PASS, verdict=verdict, launches=(Launched("kernel", str(tma), tma),)))
        assert conclude(job, target, "cuda", "")[0] is status


@pytest.mark.parametrize(
    ("exact_cases", "owed", "status"),
    [(0, "", Status.UNVERIFIED), (1, "every layout", Status.UNVERIFIED), (1, "", Status.VERIFIED)],
)
def test_a_search_that_is_out_of_time_needs_an_exact_case_and_all_that_it_owes(exact_cases, owed, status):
    job = Job("mm", "mm", "bf16", planned=100, passed=21, exact_cases=exact_cases)
    assert conclude(job, Target(kernel=Code.of("torch:mm"), op="mm"), "cpu", "the budget ran out", owed)[0] is status


@pytest.mark.usefixtures("unexplained")
def test_a_requested_shape_is_tried(untried_scripts, search):
    def wrong_at_one_k(a, b):
        return faulty.right(a, b) + (len(b) == int("7167"))  # a plain number would be read from the source

    assert search(wrong_at_one_k).status is Status.VERIFIED
    (fault,) = search(wrong_at_one_k, shapes=({"m": 3, "k": 7167},), stop_at_fault=True).faults
    assert (fault.first_case["m"], fault.case["k"]) == (3, 7167)


def test_one_slow_call_is_neither_a_hang_nor_a_pass(search, tmp_path):
    marker = str(tmp_path / "slept")

    def slow_once(a, b):
        if not os.path.exists(marker):
            open(marker, "w").close()
            time.sleep(1000)
        return faulty.right(a, b)

    job = search(slow_once, timeout=1)
    assert (job.status, job.faults) == (Status.UNVERIFIED, [])
    assert "timed out once" in job.reason
    assert [(x.kind, x.note.endswith("it did not recur")) for x in job.suspects] == [("hang", True)]


@pytest.mark.usefixtures("unexplained", "untried_scripts")
def test_a_fault_does_not_hide_a_call_that_timed_out_once_and_its_case_replays(search, here, tmp_path):
    source = """
import os, time
def kernel(a, b):
    if not os.path.exists(__file__ + ".slept"):
        open(__file__ + ".slept", "w").close()
        time.sleep(1000)
    return (a.double() @ b.double()).to(a.dtype) + (len(b) > 16)
"""
    (tmp_path / "slow_once.py").write_text(source)
    job = search(f"{tmp_path / 'slow_once.py'}:kernel", timeout=1, stop_at_fault=True)
    (tmp_path / "results.json").write_text(Results([job]).to_json())
    status, output = here("report", "results.json", "--out", "made")
    (suspect,) = job.suspects
    assert (status, f"File: {suspect.file}" in output) == (1, True)
    (tmp_path / "slow_once.py.slept").unlink()
    status, output = here("replay", f"made/{suspect.file}", "--timeout", 1)
    assert (status, output.startswith("Hang in")) == (1, True)


def test_the_budget_does_not_turn_a_hang_into_a_pass_and_its_case_keeps_the_earlier_calls(
    search, here, monkeypatch, tmp_path
):
    source = """
import time
shapes = set()
def kernel(a, b):
    shapes.add((a.shape, b.shape))
    if len(shapes) > 24:
        open("hung", "w").close()
        time.sleep(1000)
    return (a.double() @ b.double()).to(a.dtype)
"""
    (tmp_path / "wears_out.py").write_text(source)
    hung = tmp_path / "hung"

    def clock():
        """The budget ends during the hang."""
        return time.time() + 10_000 * (hung.exists() and time.time() > hung.stat().st_mtime + 3)

    for module in ("client", "row"):
        monkeypatch.setattr(f"gemmcheck.engine.rows.{module}.time", SimpleNamespace(time=clock))
    job = search("wears_out.py:kernel", domain=gemmcheck.Domain(without="past_int32"), timeout=6, budget=1000)
    hung.unlink()
    assert (job.status, job.passed >= FEWEST_CASES, len(job.suspects)) == (Status.UNVERIFIED, True, 1)
    (tmp_path / "case.json").write_text(job.suspects[0].case_file)
    status, output = here("replay", "case.json", "--timeout", 1)
    assert (status, output.startswith("Hang in")) == (1, True)


def test_a_compiler_at_work_is_not_a_hang(search, tmp_path):
    marker = str(tmp_path / "compiled")
    spin = "import time\nend = time.time() + 3\nwhile time.time() < end: pass"

    def compiles_first(a, b):
        if not os.path.exists(marker):
            subprocess.run([sys.executable, "-c", spin], check=True)
            open(marker, "w").close()
        return faulty.right(a, b)

    assert search(compiles_first, timeout=1).status is Status.VERIFIED


@triton.jit
def _with_assembly(x):
    tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.arange(0, 16)], tl.int32, True, 1)


@triton.jit
def _with_a_bad_range(x):
    tl.arange(0, 3)


def test_what_the_interpreter_cannot_run_is_no_fault(search):
    job = search(lambda a, b: _with_assembly[(1,)](a))
    assert (job.status, job.faults) == (Status.UNVERIFIED, [])
    assert "cannot run without a GPU" in job.reason


def test_an_error_from_inside_triton_is_no_refusal(untried_scripts, search):
    (fault,) = search(lambda a, b: _with_a_bad_range[(1,)](a), stop_at_fault=True).faults
    assert fault.kind == "exception"
    assert "power of 2" in fault.message


def test_an_error_from_cuda_is_no_refusal(search):
    def fails_to_launch(a, b):
        raise RuntimeError("CUDA error: invalid configuration argument")

    (fault,) = search(fails_to_launch, stop_at_fault=True).faults
    assert (fault.kind, fault.reproduced) == ("exception", True)


def test_autocast_that_a_setup_has_left_on_does_not_reach_the_examiner():
    executor = Executor(Target(kernel=Code.of(faulty.right, in_process=True), op="mm"), "cpu", lambda pulse: None)
    case = Case(op="mm", dtype="fp16", m=8, n=8, k=8, values="normal", repeats=2)
    plain = executor.run(case, measured=True)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        outcome = executor.run(case, measured=True)
    assert (outcome.kind, outcome.accuracy) == (Kind.PASS, plain.accuracy)
