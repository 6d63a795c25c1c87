"""Faults that need state, aliasing, scale or a special shape are found unaided, shrunk and reproduced."""

import json

import faulty
import pytest
import stateful
import torch
import triton
import triton.language as tl

from gemmcheck import Domain
from gemmcheck.engine.workers.in_process import InProcess
from gemmcheck.engine.workers.program import Program
from gemmcheck.properties import Case
from gemmcheck.properties.layout import Layout
from gemmcheck.reports.results import Results, Status
from gemmcheck.reports.screen import last_screen
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

PLANTED = "benchmarks.planted."
pytestmark = pytest.mark.usefixtures("middling")


def mm(m=1, n=1, k=1, dtype="fp32", **more):
    return Case(op="mm", dtype=dtype, m=m, n=n, k=k, **more)


def first_fault(search, kernel, **settings):
    (fault,) = search(kernel, profile="middling", stop_at_fault=True, **settings).faults
    assert (fault.shrunk, fault.reproduced) == (True, True), fault.note
    return fault


@pytest.mark.long
def test_a_cache_keyed_by_address_needs_one_earlier_call_and_replays_in_a_fresh_process(search, cli, run, tmp_path):
    fault = first_fault(search, f"{stateful.__file__}:remembers_b_by_its_address")
    assert [(call["m"], call["n"], call["k"]) for call in (*fault.case["before"], fault.case)] == [(1, 1, 1)] * 2
    assert "after the earlier call" in fault.condition
    (tmp_path / "case.json").write_text(fault.case_file)
    assert cli("replay", "case.json", "--device=cpu")[0] == 1
    (tmp_path / "mended.py").write_text(
        fault.script.replace(".remembers_b_by_its_address", ".remembers_b_and_its_version")
    )
    assert run("mended.py") == (0, "The kernel passed.\n")


def test_a_kernel_may_grow_a_workspace_that_it_keeps(search):
    job = search(stateful.grows_a_workspace)
    assert (job.status, job.refusals, job.skips) == (Status.VERIFIED, {}, {})


def test_damage_to_a_kept_workspace_is_laid_on_the_call_that_did_it(monkeypatch):
    monkeypatch.setattr(stateful, "_packed", {})
    target = Target(kernel=Code.of(stateful.overruns_a_kept_workspace, in_process=True), op="mm")
    process = InProcess(Program(target, "cpu"))
    process.start()
    assert [process.run(mm(m), 30).kind for m in (2, 1, 2)] == ["stray write", "pass", "stray write"]


@pytest.mark.long
def test_a_known_crash_at_scale_does_not_end_the_search(search):
    job = search(stateful.crashes_when_far_and_has_a_wrong_table_entry, profile="middling")
    assert (sorted(fault.kind for fault in job.faults), job.reason) == (["crash", "wrong value"], "")


@pytest.mark.long
def test_state_that_builds_up_is_recorded_as_so_many_calls(search):
    fault = first_fault(search, stateful.fails_only_when_warm)
    case = Case.from_dict(fault.case)
    assert (len(case.before) + case.count, case.k) == (5, 1)


@pytest.mark.usefixtures("unexplained")
def test_a_race_in_three_calls_of_a_hundred_is_shrunk(search, tmp_path):
    fault = first_fault(search, f"{stateful.__file__}:races(log={str(tmp_path / 'processes')!r})")
    assert (fault.case["m"], fault.case["n"]) == (1, 1)
    assert 17 <= fault.case["k"] <= 33  # a trial misses it now and then
    assert fault.case["repeats"] >= 256


def test_a_fault_keeps_a_map_of_its_first_case(examine, untried_scripts, unexplained):
    def kernel(a, b, offs):
        out = faulty.grouped(a, b, offs)
        out[offs[0] :, 64:] += 1
        return out

    (fault,) = examine(kernel, Case(op="grouped_mm", dtype="fp32", m=7, n=67, k=3, groups=(2, 4))).faults
    assert (fault.map.shape, fault.map.cell, fault.map.groups) == ((7, 67), (1, 2), [2, 6])
    assert fault.map.grid == ["." * 34] * 2 + ["." * 32 + "##"] * 4 + [" " * 34]


@pytest.mark.long
def test_aliased_operands_are_tried_unless_the_kernel_is_excused(search):
    kernel = stateful.takes_aliased_operands_for_a_gram_matrix
    assert "--without aliasing" in first_fault(search, kernel).message
    assert search(kernel, domain=Domain(without="aliasing")).status is Status.VERIFIED


def test_an_offset_past_int32_is_found_with_little_data(search):
    fault = first_fault(search, stateful.wraps_the_offset_of_the_last_row)
    assert (fault.case["m"], fault.case["layouts"]) == (2, {"a": {"far": 31}})
    assert "a spans over 2³¹ elements" in fault.condition


@pytest.mark.long
def test_a_shape_in_the_kernels_own_table_is_tried(search):
    fault = first_fault(search, stateful.has_one_wrong_table_entry)
    assert fault.condition.startswith("N = 48 and K = 1792")


@pytest.mark.long
def test_distinct_faults_are_each_reported_once_with_their_conditions(search):
    job = search(stateful.has_three_faults, profile="middling")
    found = [fault.condition.partition(";")[0] for fault in job.faults]
    assert len(found) == 3, found
    (strided,) = {*found} - {"K > 64 and K % 64 ≠ 0", "M > 32"}
    alike = ("the column stride of b is over 1", "b is transposed or stepped")
    assert {*strided.split(" and ")} in ({"N > 1", "K > 1", x} for x in alike)
    assert any("each sum lacks the last K tile" in fault.message for fault in job.faults)


@pytest.mark.long
def test_the_terms_that_are_missing_are_named_beside_an_addend(examine):
    def kernel(c, a, b, alpha, beta):
        k = len(b) // 16 * 16 or len(b)
        return (alpha * (a[:, :k].double() @ b[:k].double()) + (beta * c.double() if beta else 0)).to(a.dtype)

    (fault,) = examine(kernel, Case(op="addmm", dtype="fp32", m=20, n=20, k=21, values="signs", beta=2.0)).faults
    assert fault.case["beta"] == 1
    assert "each sum lacks the last K tile" in fault.message


@pytest.mark.usefixtures("unexplained")
def test_a_read_into_an_unmapped_page_is_a_hazard_and_for_a_strict_kernel_a_fault(examine):
    case = mm(4, 4, 4, fence="close_after")
    lenient = examine(stateful.peeks_past_a, case)
    assert (lenient.faults, list(lenient.hazards)) == (
        [],
        ["a read past the end of an operand, which crashes if the page there is unmapped"],
    )
    (fault,) = examine(stateful.peeks_past_a, case, strict=True).faults
    assert (fault.kind, fault.case["fence"], fault.reproduced) == ("stray read", "close_after", True)


def test_the_interpreter_sees_a_read_whose_value_is_dropped(examine):
    kernel = PLANTED + "dense:load_unmasked"
    assert "whose value is not used" in next(iter(examine(kernel, mm(5, 5, 5)).hazards))
    (fault,) = examine(kernel, mm(5, 5, 5), strict=True).faults
    assert (fault.kind, fault.reproduced) == ("stray read", True)


@triton.jit
def tile(a, b, out, k, HINT: tl.constexpr):
    """Named as one of a reproducer's helpers is."""
    at = tl.arange(0, 16)
    x = tl.load(tl.multiple_of(a, HINT) + at[None, :] + 0 * at[:, None], at[None, :] < k, 0.0)
    y = tl.load(b + at[:, None] + 0 * at[None, :], at[:, None] < k, 0.0)
    tl.store(out, tl.max(tl.dot(x, y)))


def place(a, b, hint=4):
    """A dot product, in the default precision of `tl.dot`."""
    if a.shape[0] != 1 or b.shape[1] != 1 or not 0 < len(b) <= 16 or not a.is_contiguous() or not b.is_contiguous():
        raise ValueError("only short vectors")
    out = a.new_empty(1, 1)
    tile[(1,)](a, b, out, len(b), hint)
    return out


@pytest.mark.usefixtures("unexplained")
@pytest.mark.long
def test_tf32_shows_on_a_cpu_and_a_flag_accepts_it(examine):
    case = mm(k=4, values="full_width")
    (fault,) = examine(place, case).faults
    assert fault.reproduced, fault.note
    assert ("that is TF32" in fault.message, fault.advice) == (True, {})  # it takes too few cases for a search
    assert examine(place, case, precision=("tf32",)).status is Status.VERIFIED


def test_a_false_hint_of_alignment_is_seen(examine):
    case = mm(k=4).with_layout("a", Layout(offset=1))
    (fault,) = examine(lambda a, b: place(a, b, 16), case, strict=True).faults
    assert (fault.kind, fault.reproduced) == ("false hint", True)
    assert not examine(place, case, strict=True).faults


@pytest.mark.parametrize(
    ("kernel", "case", "words"),
    [
        ("one_bad_config", mm(k=64, dtype="bf16", config=3), "the autotune config is 3"),
        ("trials_accumulate", mm(dtype="bf16"), "the call autotunes"),
    ],
)
@pytest.mark.long(but_one_in=2)
def test_a_case_decides_what_an_autotuner_does(examine, kernel, case, words):
    (fault,) = examine(f"{PLANTED}tuned:{kernel}", case).faults
    assert words in fault.condition
    assert fault.reproduced


@pytest.mark.usefixtures("unexplained")
def test_a_grid_past_cudas_limits_is_found_on_a_cpu(examine):
    case = Case(op="bmm", dtype="bf16", batch=70_000, m=1, n=1, k=1, sampled=True)
    (fault,) = examine(PLANTED + "dense:batch_on_second_axis", case).faults
    assert (fault.kind, fault.reproduced) == ("exception", True)
    assert 65_536 <= fault.case["batch"] < 70_000
    assert json.loads(fault.case_file)["case"]["sampled"]


@triton.jit
def _mark(marks):
    tl.store(marks + tl.program_id(0), 1)


@pytest.mark.parametrize("launches", [1, 2])
def test_an_earlier_call_that_is_sampled_is_run_in_part_too(examine, tmp_path, launches):
    def kernel(a, b):
        marks = a.new_zeros(len(a))
        for _ in range(launches):
            _mark[(len(a),)](marks)
        if len(a) > 1 and marks.all():
            (tmp_path / "ran whole").touch()
        return (a.double() @ b.double()).to(a.dtype)

    earlier = Case(op="mm", dtype="fp32", m=300, n=1, k=1, sampled=True)
    job = examine(kernel, Case(op="mm", dtype="fp32", m=1, n=2, k=2, before=(earlier,)))
    assert (job.passed, (tmp_path / "ran whole").exists()) == (1, False)


def test_a_slow_large_case_on_a_cpu_is_no_hang(examine):
    job = examine(PLANTED + "dense:right_mm", mm(k=32_000), timeout=0.5)
    assert (job.status, job.passed) == (Status.VERIFIED, 1)


def test_a_fault_in_an_earlier_call_of_another_dtype_is_said_to_be_in_that_one(examine):
    def kernel(a, b):
        return faulty.right(a, b) + (a.dtype == torch.float32)

    earlier = Case(op="mm", dtype="fp32", m=2, n=2, k=2)
    job = examine(kernel, Case(op="mm", dtype="bf16", m=2, n=2, k=2, before=(earlier,)))
    screen = last_screen(Results([job]), "", None)
    assert "Silently wrong on everyday input in fp32, always" in screen
    assert "0 failed" not in screen
