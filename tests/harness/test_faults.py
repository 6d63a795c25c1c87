"""Each kind of fault is found, shrunk, explained and reproduced."""

import ast
from functools import partial
from pathlib import Path

import faulty
import pytest

from gemmcheck import Domain
from gemmcheck.reports.results import Status

PLANTED = Path(__file__).parents[2] / "examples" / "planted.py"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def sizes(fault):
    return fault.case["m"], fault.case["n"], fault.case["k"]


def imports(script):
    nodes = ast.walk(ast.parse(script))
    modules = [
        [n.module] if isinstance(n, ast.ImportFrom) else [a.name for a in n.names]
        for n in nodes
        if isinstance(n, ast.Import | ast.ImportFrom)
    ]
    return {name.partition(".")[0] for names in modules for name in names}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kernel", "kind", "simplest"),
    [
        ("wrong_result", "wrong value", (1, 1, 65)),
        pytest.param("illegal_address", "crash", (1, 65, 1), marks=pytest.mark.long),
        pytest.param("hang", "hang", (65, 1, 1), marks=pytest.mark.long),
    ],
)
def test_a_planted_fault_is_shrunk_and_reproduced_and_the_search_goes_on(search, device, kernel, kind, simplest):
    job = search(f"{PLANTED}:{kernel}", dtype="bf16", device=device, timeout=1 if device == "cpu" else 5)
    (fault,) = job.faults
    assert (fault.kind, sizes(fault), fault.case["layouts"], fault.case["values"]) == (kind, simplest, {}, "ones")
    assert (fault.shrunk, fault.reproduced) == (True, True)
    assert job.passed > 3
    assert ("gemmcheck" in imports(fault.script)) == (device == "cpu")
    assert len(fault.script.splitlines()) <= 20
    assert job.machine["card"] in fault.script
    assert job.machine["Triton"] in fault.script


@pytest.mark.parametrize("device", DEVICES)
def test_the_same_kernel_without_the_faults_is_verified(search, device):
    assert search(f"{PLANTED}:right", dtype="bf16", device=device).status is Status.VERIFIED


@pytest.mark.usefixtures("unexplained")
@pytest.mark.parametrize(
    ("kernel", "kind", "simplest", "words"),
    [
        (faulty.zeros, "wrong value", (1, 1, 1), "out[0, 0] is 0, but should be 1"),
        (faulty.leaves_the_last_row_unwritten, "wrong value", (33, 1, 1), "never written"),
        (faulty.reads_past_a, "wrong value", (1, 1, 1), "read"),
        (faulty.is_slightly_off_on_fractions, "wrong value", (1, 1, 1), "the bounded check fails"),
        (faulty.writes_past_its_output, "stray write", None, "1 past its end"),
        (faulty.writes_past_its_zeros, "stray write", None, "1 past its end"),
        (faulty.changes_b, "changed input", (1, 1, 1), "first b[0, 0]"),
        (faulty.returns_fp64, "wrong kind of result", (1, 1, 1), "is torch.float64, but should be torch.float32"),
        (faulty.segfaults, "crash", (1, 1, 21), "in segfaults"),
        (faulty.exits, "crash", (1, 1, 21), "exit status 0"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
@pytest.mark.long(but_one_in=2)
def test_a_fault_is_named_shrunk_and_reproduced(search, kernel, kind, simplest, words):
    (fault,) = search(kernel, stop_at_fault=True).faults
    assert (fault.kind, fault.reproduced) == (kind, True), fault.note
    assert simplest in (None, sizes(fault))
    assert words in fault.message
    assert imports(fault.script) <= {"sys", "torch", "faulty"}
    assert len(fault.script.splitlines()) <= 25


@pytest.mark.usefixtures("unexplained")
def test_a_fault_that_needs_a_layout_keeps_that_layout_alone(search):
    (fault,) = search(faulty.ignores_the_strides_of_b, stop_at_fault=True).faults
    assert list(fault.case["layouts"]) == ["b"]
    assert len(fault.case["layouts"]["b"]) == 1
    assert "strides [" in fault.message
    assert fault.reproduced


def test_an_exception_that_is_no_argument_check_is_a_fault(search):
    (fault,) = search(faulty.trips_over_an_empty_group, op="grouped_mm").faults
    assert (fault.kind, fault.case["groups"], fault.reproduced) == ("exception", [0], True)
    assert "IndexError at faulty.py:" in fault.message


@pytest.mark.usefixtures("unexplained")
def test_a_refusal_inside_a_declared_domain_is_a_fault(search):
    (fault,) = search(
        faulty.takes_only_contiguous_a, domain=Domain(layouts={"b": "contiguous"}), stop_at_fault=True
    ).faults
    assert (fault.kind, fault.reproduced) == ("refusal inside the domain", True)
    assert search(faulty.takes_only_contiguous_a, domain=Domain(layouts={"a": "contiguous"})).status is Status.VERIFIED


@pytest.mark.long
def test_a_reproducer_that_passes_in_a_fresh_process_is_said_to(search, tmp_path):
    (fault,) = search(partial(faulty.fails_once_ever, marker=str(tmp_path / "failed")), stop_at_fault=True).faults
    assert fault.reproduced is False
    assert "PASSES in a fresh process" in fault.note


@pytest.mark.usefixtures("unexplained")
@pytest.mark.long
def test_a_difference_between_calls_is_a_hazard_and_for_a_strict_target_a_fault(search, middling):
    job = search(faulty.varies_inside_the_bound, profile=middling)
    assert job.status is Status.VERIFIED
    assert "different results" in next(iter(job.hazards))
    (fault,) = search(faulty.varies_inside_the_bound, profile=middling, strict=True, stop_at_fault=True).faults
    assert (fault.kind, fault.reproduced) == ("unrepeatable result", True)


@pytest.mark.usefixtures("unexplained")
def test_what_a_kernel_says_stays_text_in_its_reproducer(search):
    (fault,) = search(faulty.shouts, stop_at_fault=True).faults
    assert fault.reproduced
    assert "\x1b" not in fault.script
    assert all(line.startswith("#") for line in fault.script.splitlines() if "sys.exit" in line)


@pytest.mark.long
def test_a_reproducer_passes_once_the_kernel_is_mended(search, run, tmp_path):
    (fault,) = search(f"{PLANTED}:wrong_result", dtype="bf16", stop_at_fault=True).faults
    (tmp_path / "mended.py").write_text(fault.script.replace("planted.wrong_result", "planted.right"))
    status, output = run("mended.py", CUDA_VISIBLE_DEVICES="")
    assert (status, output.splitlines()[-1]) == (0, "The kernel passed.")


@pytest.mark.usefixtures("unexplained")
@pytest.mark.parametrize(
    ("kernel", "op", "dtype", "kind", "simplest"),
    [
        (faulty.reads_c_when_beta_is_zero, "grouped_gemm", "fp16", "wrong value", {"problems": [[1, 1, 1]], "beta": 0}),
        (faulty.doubles_its_sums_and_reads_c_when_beta_is_zero, "grouped_gemm", "fp16", "wrong value", {"beta": 1}),
        (
            faulty.gives_alpha_to_the_first_problem_alone,
            "grouped_gemm",
            "fp32",
            "wrong value",
            {"problems": [[1] * 3] * 2},
        ),
        (faulty.drops_the_last_problem, "grouped_gemm", "bf16", "wrong kind of result", {"problems": [[1, 1, 1]]}),
        (faulty.takes_every_block_for_the_first_ones_group, "m_grouped_mm", "bf16", "wrong value", {"g": 2, "n": 1}),
        (faulty.writes_out_as_if_it_were_contiguous, "skinny_mm", "bf16", "stray write", {"k": 1}),
        (faulty.writes_only_once, "skinny_mm", "bf16", "wrong value", {"calls": "twice"}),
        (faulty.adds_into_out, "skinny_mm", "bf16", "wrong value", {"m": 1, "n": 1, "k": 1}),
        (faulty.keeps_scales_in_bf16, "block_fp8_matmul", "e4m3", "wrong value", {"rank": 2, "layouts": {}}),
        (faulty.spans_two_scale_blocks, "block_fp8_matmul", "e5m2", "wrong value", {"rank": 2, "m": 1, "n": 1}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
@pytest.mark.long(but_one_in=3)
def test_a_fault_in_any_op_is_shrunk_and_reproduced(search, kernel, op, dtype, kind, simplest):
    (fault,) = search(kernel, op=op, dtype=dtype, stop_at_fault=True).faults
    assert (fault.kind, fault.reproduced) == (kind, True), fault.note
    assert {name: fault.case[name] for name in simplest} == simplest


@pytest.mark.usefixtures("unexplained", "untried_scripts")
def test_a_case_that_needs_a_gpu_does_not_hide_the_faults_of_the_others(search):
    def kernel(a, b):
        if len(b) > 1:
            raise RuntimeError("Found no NVIDIA driver on your system")
        return faulty.zeros(a, b)

    assert [fault.kind for fault in search(kernel).faults] == ["wrong value"]
