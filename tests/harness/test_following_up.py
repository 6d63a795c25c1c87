"""Following up failures where each step waits for a process or a compiler, as on a GPU."""

import ctypes
import os
import sys
import threading
from dataclasses import replace

import faulty
import pytest
from stand_in_rules import drawn

from gemmcheck.engine.rows.faults import Faults
from gemmcheck.engine.task import Task
from gemmcheck.engine.workers.program import Program
from gemmcheck.outcome import Kind, Outcome
from gemmcheck.properties import Case
from gemmcheck.properties.formula import Formula
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.reports.sections.briefs import example
from gemmcheck.run.check import check, settings_here
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target
from gemmcheck.triage.explain.tried import RECOMPILED
from gemmcheck.triage.investigate import Investigation
from gemmcheck.triage.misalignment import least_misalignment

CASE = Case(op="mm", dtype="fp32", m=2, n=2, k=2)
pytestmark = pytest.mark.usefixtures("untried_scripts")


@pytest.fixture(autouse=True)
def slow_to_start(monkeypatch):
    monkeypatch.setattr(Program, "slow_to_start", True)


@pytest.fixture
def on_a_card(monkeypatch):
    finding = Faults._finding

    def found_there(faults, *seen):
        return replace(found := finding(faults, *seen), machine=found.machine | {"device": "cuda"})

    monkeypatch.setattr(Faults, "_finding", found_there)


def faults_in(kernel, *cases):
    target = Target(kernel=Code.of(kernel), op="mm")
    return check([Task(target, "fp32", settings_here(processes=2), cases=cases, searches=False)]).jobs[0].faults


def wrong_for_a_long_k_and_changes_a_wide_b(a, b):
    out = faulty.right(a, b) + (a.shape[1] > 40)
    if b.shape[1] > 20 and b.numel():
        b[0, 0] += 1
    return out


def test_silent_faults_of_two_causes_are_shrunk_side_by_side(monkeypatch):
    both, shrink = threading.Barrier(2, timeout=60), Investigation.shrink
    monkeypatch.setattr(Investigation, "shrink", lambda work, **how: (both.wait(), shrink(work, **how)))
    monkeypatch.setattr(Investigation, "explain", lambda *_: None)
    faults = faults_in(wrong_for_a_long_k_and_changes_a_wide_b, replace(CASE, k=50), replace(CASE, n=30))
    found = [(x.kind, x.case["n"], x.case["k"]) for x in faults]
    assert found == [("wrong value", 1, 41), ("changed input", 21, 1)]


def writes_astray_for_a_long_k(a, b):
    """Into its own output, if that has over 20 rows."""
    if a.shape[1] <= 40:
        return faulty.right(a, b)
    return faulty.right(a, b) + 1 if len(a) > 20 else faulty.writes_past_its_output(a, b)


@pytest.mark.long
def test_a_wrong_value_that_an_earlier_stray_write_accounts_for_is_dropped_though_it_was_begun(monkeypatch):
    begun, shrink = threading.Event(), Investigation.shrink

    def shrink_after_the_wrong_value_begins(work, **how):
        begun.set() if work.finding.outcome.kind == "wrong value" else begun.wait(60)
        shrink(work, **how)

    monkeypatch.setattr(Investigation, "shrink", shrink_after_the_wrong_value_begins)
    (fault,) = faults_in(writes_astray_for_a_long_k, *(replace(CASE, m=m, n=9, k=50) for m in (2, 30)))
    assert begun.is_set()
    assert (fault.kind, fault.case["k"]) == ("stray write", 41)


def crashes_in_its_hundredth_call(a, b, calls=[]):  # noqa: B006 (the state of one process)
    calls.append(None)
    return ctypes.string_at(8) if len(calls) >= 100 else faulty.right(a, b)


@pytest.mark.usefixtures("on_a_card")
def test_a_bad_address_on_a_card_that_takes_many_calls_is_reported_once_and_as_it_is():
    (fault,) = faults_in(crashes_in_its_hundredth_call, *(replace(CASE, k=k, repeats=200) for k in (5, 6)))
    assert (fault.kind, fault.shrunk, fault.condition) == ("crash", False, "")
    assert fault.case["k"] in (5, 6)
    assert f"called {fault.case['repeats']} times" in example(fault)
    assert "--sanitize memcheck" in fault.message


def test_clean_rounds_that_are_made_as_one_have_as_many_trials():
    wide = RECOMPILED.at_once()
    assert wide.clean_rounds == 1
    assert wide.width == RECOMPILED.width * RECOMPILED.clean_rounds
    assert wide.width * wide.rounds >= RECOMPILED.width * RECOMPILED.rounds


def misaligned_when(log, when, column_major=False):
    def kernel(a, b):
        assert not column_major or b.stride(0) == 1, "b must be column-major"
        if when(a, b):
            with open(log, "a") as file:
                file.write(".")
            print("Assertion `misaligned address` failed.", file=sys.stderr, flush=True)  # which names the crash
            os._exit(3)
        return faulty.right(a, b)

    return kernel


ODD = replace(CASE, m=5, n=7, k=9, layouts=(("a", Layout(offset=1)), ("b", Layout(transposed=True, offset=3, pad=1))))


@pytest.mark.usefixtures("on_a_card")
@pytest.mark.parametrize(
    ("when", "condition"),
    [
        (lambda a, b: b.data_ptr() % 16, "b is not 16-byte aligned"),
        (lambda a, b: a.shape[1] % 4, "K % 4 ≠ 0"),
    ],
    ids=["layout", "size"],
)
def test_a_misaligned_address_on_a_card_is_explained_with_one_more_crash(tmp_path, when, condition):
    (fault,) = faults_in(misaligned_when(str(log := tmp_path / "crashes"), when, column_major=True), ODD)
    assert (fault.kind, fault.condition) == ("crash", f"{condition} (from few trials, so it may be too wide)")
    assert len(log.read_text()) == 3  # when it was seen, when it was told from a neighbour's, and in the trials
    assert "can stall a card's driver" in fault.message


@pytest.mark.usefixtures("on_a_card", "unexplained")
def test_a_misaligned_address_that_an_aligned_case_has_too_is_shrunk_as_any_crash_is(tmp_path):
    (fault,) = faults_in(misaligned_when(str(tmp_path / "crashes"), lambda a, b: len(a) > 1), CASE)
    assert (fault.shrunk, [fault.case[dim] for dim in "mnk"]) == (True, [2, 1, 1])


@pytest.mark.parametrize("op", ["bmm", "grouped_mm", "grouped_gemm", "block_fp8_matmul", "dequant_mm", "moe"])
def test_the_operand_that_is_misaligned_is_found_in_any_op(op):
    space = Space(op_named(op))
    first = space.op.operands[0].argument
    is_off, crashes = Formula(f"{first}.misaligned", space.op).holds, []

    def trial(case):
        crashes.extend([case] * is_off(case))
        return Outcome(Kind.CRASH, "CUDA error: misaligned address") if is_off(case) else Outcome(Kind.PASS)

    failed = next(filter(is_off, drawn(op)))
    case, _, condition = least_misalignment(failed, space, trial)
    assert crashes == [case]
    assert condition.holds(failed)
    assert condition.formula.startswith((f"not {first}.", f"any(not {first}.", f"{first}."))
