"""Kernels that declare no domain, and take few cases."""

import choosy
import pytest

from gemmcheck import Domain
from gemmcheck.engine.rows.client import Stop
from gemmcheck.engine.rows.row import Row
from gemmcheck.reports.results import Status

pytestmark = pytest.mark.usefixtures("untried_scripts")


@pytest.mark.parametrize(
    ("kernel", "op", "flags"),
    [
        (choosy.decode, "mm", ["--multiple n=8,k=32", "m=1..24", "--layout b=transposed"]),
        (choosy.tma, "mm", ["--align 16", "m=64..,n=64.."]),
        (choosy.listed, "mm", ["--only-shape n=40,k=96", "--only-shape n=24,k=200", "--only-shape n=136,k=72"]),
        pytest.param(choosy.one_in_a_hundred, "mm", ["--only-shape"], marks=pytest.mark.long),
        (choosy.only_accumulates, "addmm", ["--spec alpha=1,beta=1"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_domain_is_learned_from_refusals_and_searched(search, kernel, op, flags):
    job = search(kernel, op, "bf16")
    assert (job.status, job.cases >= job.planned) == (Status.VERIFIED, True), job.reason
    assert [flag for flag in flags if flag not in job.learned] == [], job.learned


@pytest.mark.usefixtures("unexplained")
def test_a_fault_inside_a_learned_domain_is_found(search):
    (fault,) = search(choosy.decode_with_a_slip, stop_at_fault=True).faults
    assert (fault.case["m"], fault.case["k"]) == (7, 32)


def test_a_fault_that_an_argument_check_lets_in_is_found(search):
    (fault,) = search(choosy.forgets_the_address, stop_at_fault=True).faults
    assert "misaligned" in fault.condition


@pytest.mark.usefixtures("unexplained")
def test_a_second_path_beside_the_learned_domain_is_searched(search):
    (fault,) = search(choosy.with_a_path_for_one_row, stop_at_fault=True, seed=1).faults
    assert (fault.case["m"], fault.case["k"] % 2) == (1, 1)


@pytest.mark.long
def test_the_order_that_scales_must_have_is_learned_and_is_not_taken_for_a_faults_cause(search):
    job = search(choosy.column_major_blocks, "scaled_mm+scales=block", "e4m3")
    assert ("--layout a_scale=transposed" in job.learned, "--range k" in job.learned) == (True, False)
    assert len(job.refusals) == 1
    assert [fault.message for fault in job.faults if "--layout" in fault.message] == [] != job.faults


@pytest.mark.long
def test_a_kernel_that_takes_no_sum_of_several_terms_is_not_verified(search):
    job = search(lambda a, b: choosy.require(len(b) == 1) or choosy.exact(a, b))
    assert (job.status, job.reason) == (Status.UNVERIFIED, "the kernel accepted no sum of several terms")


def test_a_mismatch_of_shapes_inside_a_kernel_is_no_refusal(search):
    (fault,) = search(lambda a, b: choosy.exact(a, b) + a.new_zeros(min(len(a), 20), 1), stop_at_fault=True).faults
    assert (fault.kind, fault.case["m"]) == ("exception", 21)


@pytest.mark.long
def test_a_silent_need_gets_its_fault_its_flag_and_a_search_inside_it(search):
    faults = search(choosy.whole_steps_only).faults
    assert len(faults) == 2
    assert any("declares it with --multiple k=16" in fault.message for fault in faults)
    (inside,) = search(choosy.whole_steps_only, domain=Domain(multiples={"k": 16})).faults
    assert any("N > 96" in fault.condition for fault in faults)
    assert (inside.case["n"], inside.case["k"]) == (97, 16)


@pytest.mark.long
def test_where_a_process_is_slow_to_start_crashes_teach_the_domain_and_are_shrunk_meanwhile(search, monkeypatch):
    monkeypatch.setattr("gemmcheck.engine.workers.process._SLOW_START", 0)
    job = search(choosy.crashes_unless_aligned)
    assert "--multiple n=8,k=8" in job.learned
    *crashes, wrong = sorted(job.faults, key=lambda fault: fault.kind)
    assert {(x.kind, x.shrunk) for x in (*crashes, wrong)} == {("crash", True), ("wrong value", True)}
    assert sorted(x.condition.partition(";")[0] for x in crashes) == ["K % 8 ≠ 0", "N % 8 ≠ 0"]
    if (sizes := [wrong.case[dim] for dim in "mnk"]) == [30, 8, 16]:
        pytest.xfail("until its review, a crash's condition is K % 16 ≠ 0, and that keeps the shrink from K = 8")
    assert sizes == [30, 8, 8]


def test_a_run_that_stops_while_it_learns_a_domain_has_its_plan_to_come(search, monkeypatch):
    def out_of_time(self, brief, first):
        self.job.passed = self.job.exact_cases = 100
        raise Stop("the budget ran out")

    def choosy(a, b):
        assert len(b) == 128
        return a @ b

    monkeypatch.setattr(Row, "_learn", out_of_time)
    job = search(choosy)
    assert (job.status, job.done < job.planned) == (Status.UNVERIFIED, True)
    assert "the rest of its plan" in job.reason
