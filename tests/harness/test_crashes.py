"""Crashes as a GPU has them, imitated on a CPU."""

import os
import signal
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import cycle
from types import SimpleNamespace

import faulty
import pytest
import torch

from gemmcheck.engine.rows.script_runs import _same_failure
from gemmcheck.engine.task import Task
from gemmcheck.engine.workers.exit_status import with_last_words
from gemmcheck.engine.workers.process import KernelProcess
from gemmcheck.engine.workers.program import Program
from gemmcheck.outcome import Kind, Outcome
from gemmcheck.properties import Case
from gemmcheck.properties.layout import Layout
from gemmcheck.reports.results import Status
from gemmcheck.reports.sections.briefs import circumstances
from gemmcheck.run.check import check, settings_here
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target
from gemmcheck.triage.condition import Clause, Condition
from gemmcheck.triage.evidence import Evidence
from gemmcheck.triage.finding import Finding
from gemmcheck.triage.known import Known, Register
from gemmcheck.triage.reproduce import reproduce
from gemmcheck.triage.review import Reviewer

CASE = Case(op="mm", dtype="fp32", m=2, n=2, k=2)
ILLEGAL, MISALIGNED = "CUDA error: an illegal memory access was encountered", "CUDA error: misaligned address"
FAILED = "CUDA error: unspecified launch failure"


@pytest.mark.long
def test_one_assertion_is_one_fault_however_its_process_ends(examine):
    def kernel(a, b):
        print("kernel.cu:54: Assertion `delta >= 0` failed.", file=sys.stderr, flush=True)
        os._exit(3 + len(a) % 2)

    (fault,) = examine(kernel, CASE).faults
    assert (fault.case["m"], fault.reproduced) == (1, True), fault.note


def renamed_after(crashes, log, crashes_when):
    """A kernel whose crash goes by another name once there have been so many."""

    def kernel(a, b):
        if not crashes_when(a, b):
            return faulty.right(a, b)
        with open(log, "a") as file:
            file.write(".")
        os._exit(3 if os.path.getsize(log) <= crashes else 4)

    return kernel


@pytest.mark.parametrize(
    "crashes",
    [1, pytest.param(2, marks=pytest.mark.long), pytest.param(3, marks=pytest.mark.long), 4],
    ids=["at once", "when tried again", "once reproduced", "half way down"],
)
@pytest.mark.long(but_one_in=2)
def test_a_crash_whose_name_changes_is_shrunk_and_explained(examine, tmp_path, crashes):
    kernel = renamed_after(crashes, str(tmp_path / "log"), lambda a, b: len(b) > 2)
    (fault,) = examine(kernel, replace(CASE, m=5, n=5, k=5)).faults
    assert ([fault.case[dim] for dim in "mnk"], fault.shrunk, fault.reproduced) == ([1, 1, 3], True, True), fault.note
    assert "K > 2" in fault.condition


@pytest.mark.long
def test_a_crash_does_not_shrink_into_one_of_another_name(examine):
    (fault,) = examine(lambda a, b: os._exit(3 if len(b) > 2 else 4), replace(CASE, k=5)).faults
    assert (fault.case["k"], "exit status 3" in fault.message) == (3, True)


@pytest.mark.long
def test_a_crash_in_an_earlier_call_is_not_taken_for_that_of_the_last(examine):
    def kernel(a, b):
        return os._exit(3) if len(a) > 6 else os._exit(4) if len(b) > 2 else faulty.right(a, b)

    (fault,) = examine(kernel, replace(CASE, k=5, before=(replace(CASE, m=9),))).faults
    assert (fault.case["m"], "exit status 3" in fault.message) == (7, True)


@pytest.mark.parametrize("names", [(ILLEGAL, MISALIGNED), ()])
def test_each_name_of_a_crash_counts_in_later_cases_and_in_its_reproducer(names):
    target, crash = Target(kernel=Code.of("torch:mm"), op="mm"), Outcome(Kind.CRASH, MISALIGNED, MISALIGNED)
    finding = Finding(target, CASE, crash, CASE, {}, 1, condition=Condition(()), crash_names=frozenset(names))
    (register := Register(target.space)).faults.append(Known([finding]))
    assert register.claims(CASE, (Kind.CRASH, ILLEGAL)) == bool(names)
    assert register.explains(CASE, Outcome(Kind.WRONG_VALUE), lambda case, fresh: True) == bool(names)
    assert _same_failure(finding, 1, f"torch.AcceleratorError: {ILLEGAL}") == bool(names)


@pytest.mark.usefixtures("untried_scripts", "unexplained")
def test_a_crash_that_recurs_under_another_name_is_not_put_down_to_one_that_never_did(tmp_path):
    renamed = renamed_after(1, str(tmp_path / "log"), lambda a, b: len(b) > 2)

    def kernel(a, b, marker=str(tmp_path / "once")):
        if not os.path.exists(marker):
            os.mkdir(marker)
            os._exit(3)
        return renamed(a, b)

    task = Task(Target(kernel=Code.of(kernel), op="mm"), "fp32", settings_here(), searches=False)
    (job,) = check([replace(task, cases=(CASE, replace(CASE, k=5)))]).jobs
    assert [fault.case["k"] for fault in job.faults] == [2, 3]


def with_a_k_tail_and_a_segfault(crashes_when, **sizes):
    def kernel(a, b):
        return os.kill(os.getpid(), signal.SIGSEGV) if crashes_when(*a.shape) else faulty.right(a, b) + (len(b) % 8 > 0)

    task = Task(Target(kernel=Code.of(kernel), op="mm"), "fp32", settings_here(), searches=False)
    return check([replace(task, cases=(replace(CASE, k=5), replace(CASE, **sizes)))]).jobs[0]


@pytest.mark.usefixtures("untried_scripts")
def test_a_bad_address_belongs_to_a_silent_fault_that_it_comes_and_goes_with():
    job = with_a_k_tail_and_a_segfault(lambda m, k: m == 77 and k % 8, m=77, k=6)
    assert ([fault.kind for fault in job.faults], len(job.suspects)) == (["wrong value"], 1)
    assert circumstances(job.faults[0], ["fp32"]) == "in fp32, when K % 8 ≠ 0; also seen as: crash"


def silent_faults(*formulas):
    target = Target(kernel=Code.of("torch:mm"), op="mm")
    register = Register(target.space)
    for formula in formulas:
        condition = Condition((Clause(formula[0], formula, formula),))
        finding = Finding(target, CASE, Outcome(Kind.WRONG_VALUE), CASE, {}, 1, condition=condition)
        register.faults.append(Known([finding]))
    return register


def strays(register, case, kind_of):
    space = Target(kernel=Code.of("torch:mm"), op="mm").space
    return register.strayed_into(case, space, lambda cases: [Outcome(kind_of(x)) for x in cases])


@pytest.mark.parametrize(("other", "strayed"), [(Kind.REFUSAL, True), (Kind.WRONG_VALUE, True), (Kind.CRASH, False)])
def test_of_the_cases_outside_a_silent_fault_one_must_pass_and_none_crash(other, strayed):
    kinds = cycle((other, Kind.PASS))
    assert strays(silent_faults("k % 8 != 0"), replace(CASE, k=100), lambda case: next(kinds)) == strayed


@pytest.mark.parametrize(
    ("error", "may"),
    [
        ("an illegal instruction was encountered", True),
        ("operation not supported on global/shared address space", True),
        ("device-side assert triggered", False),
    ],
)
def test_only_some_errors_may_come_of_a_wild_address(error, may):
    assert Outcome(Kind.CRASH, f"CUDA error: {error}").may_have_strayed == may


def test_the_search_keeps_away_from_a_silent_fault_that_keeps_crashing():
    register, avoided = silent_faults("k % 8 != 0"), []
    for k in (6, 7):
        assert strays(register, replace(CASE, k=k), lambda case: Kind.PASS)
        avoided.append((register.is_fatal(replace(CASE, k=9)), register.conditions(fatal_only=True)))
    assert avoided == [(False, ()), (True, ("k % 8 != 0",))]


def reviewer_of(register, failed, passed, review=None):
    evidence = Evidence(CASE.dtype, ())
    for sizes, kind in ((failed, Kind.WRONG_VALUE), (passed, Kind.PASS)):
        for k in sizes:
            evidence.add(replace(CASE, k=k), Outcome(kind))
    reviewer, no = Reviewer(register, evidence), lambda case: False
    for side in register.sides:
        reviewer.add(SimpleNamespace(finding=side, hid_it=no, is_in_doubt=no, review=partial(review or id, side)))
    return reviewer


@pytest.mark.parametrize(("failed", "alone"), [((2,), True), ((2, 16), False)])
def test_a_run_that_is_stopped_says_that_no_other_case_failed_only_if_none_did(failed, alone):
    register = silent_faults("k % 8 != 0")
    assert strays(register, replace(CASE, k=6), lambda case: Kind.PASS)
    finding = reviewer_of(register, failed, passed=(3, 8)).unrefuted(register.sides[0])
    assert (finding.in_words.endswith("and no other did so"), finding.has_crashed) == (alone, True)


def test_a_side_that_another_covers_is_not_reviewed_and_leaves_it_every_case():
    register, reviewed = silent_faults("k % 8 == 2", "k % 8 != 0"), []
    narrow, wide = register.sides
    register.faults[:] = [Known([narrow, wide := replace(wide, case=replace(CASE, k=3))])]

    def review(side, evidence):
        reviewed.append((side, register.claims(CASE, besides=side.case)))

    reviewer_of(register, failed=(2, 3), passed=(8,), review=review).review()
    assert (reviewed, register.claims(CASE, besides=wide.case)) == ([(wide, False)], True)


def test_a_bad_address_inside_two_silent_faults_is_tried_outside_both():
    register, case = silent_faults("k % 8 != 0", "n % 8 != 0"), replace(CASE, k=6, n=6)
    assert strays(register, case, lambda x: Kind.WRONG_VALUE if x.k % 8 or x.n % 8 else Kind.PASS)
    assert register.astray_in(case) == register.faults


def test_a_bad_address_may_be_that_of_a_silent_fault_in_an_earlier_call():
    case = replace(CASE, k=8, before=(replace(CASE, k=6),))
    assert strays(silent_faults("k % 8 != 0"), case, lambda x: Kind.PASS)


@pytest.mark.long
@pytest.mark.usefixtures("untried_scripts")
@pytest.mark.parametrize("k", [8, 6], ids=["outside its condition", "inside it"])
def test_a_bad_address_that_needs_nothing_of_a_silent_fault_is_another(k):
    job = with_a_k_tail_and_a_segfault(lambda m, k: m == 77, m=77, k=k)
    assert [fault.kind for fault in job.faults] == ["wrong value", "crash"]


@pytest.mark.parametrize("kind", [Kind.PASS, Kind.REFUSAL, Kind.SKIP, Kind.CRASH])
def test_only_a_pass_outside_its_condition_puts_a_bad_address_down_to_a_silent_fault(kind):
    register = silent_faults("k % 8 != 0")
    assert strays(register, replace(CASE, k=6), lambda case: kind) == (kind is Kind.PASS)


def test_a_case_that_went_on_to_give_a_wrong_value_does_not_count_as_a_crash():
    target, wrong, crash = (
        Target(kernel=Code.of("torch:mm"), op="mm"),
        Outcome(Kind.WRONG_VALUE),
        Outcome(Kind.CRASH, ILLEGAL, ILLEGAL),
    )
    register, evidence = Register(target.space), Evidence(CASE.dtype, ())
    reviewer = Reviewer(register, evidence)
    for formula, outcome, n in [("k % 64 != 0", wrong, 1), ("k == 1", crash, 9999)]:
        case, condition = replace(CASE, k=1, n=n), Condition((Clause("k", formula, formula),))
        register.faults.append(Known([finding := Finding(target, case, outcome, case, {}, 1, condition=condition)]))
        reviewer.add(SimpleNamespace(finding=finding, hid_it=lambda case: False, is_in_doubt=lambda case: False))
        evidence.add(case, outcome)
    evidence.add(replace(CASE, k=64), Outcome(Kind.PASS))
    assert reviewer.concluded()[register.faults[1]].in_words.startswith("sometimes when k == 1: 1 of 2 such cases")


@pytest.mark.parametrize(
    ("names", "over_read"),
    [((ILLEGAL, FAILED), True), ((FAILED, ILLEGAL), True), ((FAILED,), False), ((ILLEGAL, None), False)],
    ids=["renamed later", "renamed at first", "never an address", "only once"],
)
def test_a_crash_at_a_fence_is_an_over_read_if_it_recurs_and_either_name_is_a_bad_address(names, over_read):
    fenced = (Outcome(Kind.CRASH, name) if name else Outcome(Kind.PASS) for name in cycle(names))
    with closing(KernelProcess(Program(Target(kernel=Code.of("torch:mm"), op="mm"), "cpu"))) as process:
        process._run = lambda case, *_: next(fenced) if case.fence else Outcome(Kind.PASS)
        outcome = process.run(replace(CASE, fence="after"), 1)
    assert (outcome.kind, "past the end" in outcome.hazard) == (Kind.PASS if over_read else Kind.CRASH, over_read)


def test_a_cuda_error_between_calls_is_a_hazard_if_a_new_process_has_none(examine, tmp_path):
    def kernel(a, b, marker=str(tmp_path / "once")):
        def stack(*arguments):
            raise RuntimeError(FAILED)

        if not os.path.exists(marker):
            os.mkdir(marker)
            torch.stack = stack
        return faulty.right(a, b)

    job = examine(kernel, CASE)
    assert (job.status, list(job.hazards)) == (
        Status.VERIFIED,
        ["a CUDA error between calls, and none in a new process"],
    )


def test_a_fault_that_was_met_on_two_streams_is_shrunk_without_them_if_it_can_be():
    wrong = Outcome(Kind.WRONG_VALUE)
    reproduction = reproduce(replace(CASE, calls="two_streams", repeats=8), wrong, (), lambda case, fresh: wrong)
    assert (reproduction.case, reproduction.rare) == (CASE, False)


def test_a_vast_case_is_tried_no_more_often_than_a_crash_since_each_trial_costs_a_process():
    far, tried = CASE.with_layout("a", Layout(far=31)), []
    wrong = Outcome(Kind.WRONG_VALUE)
    assert reproduce(far, wrong, (), lambda case, fresh: tried.append(fresh) or wrong).case == far
    assert tried == [True, True]


def test_a_crash_quotes_no_warning():
    said = "lib.py:3: SyntaxWarning: invalid escape\n  pattern = 1\nW0102 05:52:36.6 log.py:6] old\nkernel.cu: it broke"
    detail = with_last_words(Outcome(Kind.CRASH, ILLEGAL, ILLEGAL), f"{said}\nUserWarning: so did this").detail
    assert detail == f"{ILLEGAL}\nduring the call it printed:\nkernel.cu: it broke"


@pytest.mark.usefixtures("untried_scripts")
def test_the_search_goes_on_beside_the_shrinking_of_a_far_crash(search, middling, monkeypatch):
    def kernel(a, b):
        if max(a.stride()) > 2**20 and len(b) > 1 and a.stride(1) > a.stride(0):
            os.abort()
        return faulty.right(a, b)

    monkeypatch.setattr("gemmcheck.engine.workers.process._SLOW_START", 0)
    job = search(kernel, profile=middling)
    assert [(fault.kind, fault.shrunk, fault.case["k"]) for fault in job.faults] == [("crash", True, 2)]
    assert job.done == job.planned


WILD = """
import torch, triton, triton.language as tl

@triton.jit
def copy(a, out):
    tl.store(out, tl.load(a + 2**45))

def mm(a, b):
    copy[(1,)](a, out := a @ b)
    return out
"""


def test_a_crash_is_placed_in_a_library_that_has_a_folder_named_triton(tmp_path):
    (file := tmp_path / "triton" / "kernels.py").parent.mkdir()
    file.write_text(WILD)
    with closing(KernelProcess(Program(Target(kernel=Code.of(f"{file}:mm"), op="mm"), "cpu"))) as process:
        detail = process.run(Case(op="mm", dtype="fp32", m=2, n=2, k=2), 30).detail
    assert f"the load at {file}:6 is" in detail
    assert f'File "{file}", line 6' in detail
