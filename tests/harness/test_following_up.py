"""Following up failures where each step waits for a process or a compiler, as on a GPU."""

import ctypes
import threading
from dataclasses import replace

import faulty
import pytest

from gemmcheck.engine.faults import Faults
from gemmcheck.engine.program import Program
from gemmcheck.engine.task import Task
from gemmcheck.properties import Case
from gemmcheck.reports.briefs import example
from gemmcheck.run.check import check, settings_here
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target
from gemmcheck.triage.explain.tried import RECOMPILED
from gemmcheck.triage.investigate import Investigation

CASE = Case(op="mm", dtype="fp32", m=2, n=2, k=2)
pytestmark = pytest.mark.usefixtures("untried_scripts")


@pytest.fixture(autouse=True)
def slow_to_start(monkeypatch):
    monkeypatch.setattr(Program, "slow_to_start", True)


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


def test_a_bad_address_on_a_card_that_takes_many_calls_is_reported_once_and_as_it_is(monkeypatch):
    finding = Faults._finding

    def on_a_card(faults, *seen):
        return replace(found := finding(faults, *seen), machine=found.machine | {"device": "cuda"})

    monkeypatch.setattr(Faults, "_finding", on_a_card)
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
