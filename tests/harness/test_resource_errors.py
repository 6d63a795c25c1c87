"""A machine that is short of memory or of disk. Neither is the kernel's fault, and neither is a pass."""

import errno
import json
import os
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock

import faulty
import pytest
from triton.compiler.errors import CompilationError
from triton.runtime.errors import OutOfResources, PTXASError

import gemmcheck
from gemmcheck.engine.ledger import Ledger
from gemmcheck.executor.executor import Executor
from gemmcheck.executor.resource_errors import is_out_of_memory
from gemmcheck.host.capacity import SMALL_BYTES
from gemmcheck.outcome import Kind
from gemmcheck.properties import Case
from gemmcheck.reports.results import Conclusion, Job, Results, Status
from gemmcheck.run import session
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

CASE = Case(op="mm", dtype="fp32", m=2, n=2, k=2)


def wrapping(cause):
    error = ValueError("the launch failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "is_so"),
    [
        (MemoryError(), True),
        (wrapping(MemoryError()), True),
        (RuntimeError("Triton Error [CUDA]: out of memory"), True),
        (RuntimeError("CUDA error: cuModuleLoadData failed with CUDA_ERROR_OUT_OF_MEMORY"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`"), True),
        (RuntimeError("std::bad_alloc"), True),
        (OSError(errno.ENOMEM, os.strerror(errno.ENOMEM)), True),
        (PTXASError("`ptxas` failed with error code -9"), True),
        (PTXASError("`ptxas` failed with error code 255"), False),
        (OutOfResources(300_000, 232_448, "shared memory"), False),
        (IndexError("a read out of memory bounds"), False),
        (CompilationError("x = y  # or it runs out of memory", None, "y is not defined"), False),
    ],
    ids=str,
)
def test_a_want_of_memory_is_known_in_each_disguise(error, is_so):
    assert is_out_of_memory(error) is is_so


def test_a_process_that_aborts_for_want_of_memory_has_not_crashed(examine):
    def kernel(a, b):
        print("terminate called after throwing an instance of 'std::bad_alloc'", file=sys.stderr)
        os.abort()

    job = examine(kernel, CASE)
    assert (job.status, job.faults, job.skips) == (Status.UNVERIFIED, [], {"out of memory": 1})


@pytest.mark.long
def test_a_kernel_that_only_speaks_of_memory_has_still_crashed(examine, untried_scripts):
    def kernel(a, b):
        print("falls back if out of memory, or if there is No space left on device", file=sys.stderr)
        os.abort()

    assert [fault.kind for fault in examine(kernel, CASE).faults] == ["crash"]


def test_a_case_that_ran_out_of_memory_is_judged_in_a_new_process(examine, tmp_path):
    def kernel(a, b, marker=tmp_path / "pid"):
        if not marker.exists():
            marker.write_text(str(os.getpid()))
        return (faulty.runs_out_of_memory if marker.read_text() == str(os.getpid()) else faulty.right)(a, b)

    job = examine(kernel, CASE)
    assert (job.status, job.passed, job.skips) == (Status.VERIFIED, 1, {})


@pytest.mark.parametrize(
    ("short_in", "kernel", "kind"),
    [
        ("by_torch", faulty.right, Kind.PASS),
        ("by_torch", faulty.zeros, Kind.WRONG_VALUE),
        ("start_measuring", faulty.zeros, Kind.WRONG_VALUE),
        ("locate", faulty.zeros, Kind.WRONG_VALUE),
        ("Examiner._accepting", faulty.zeros, Kind.WRONG_VALUE),
        ("judge", faulty.changes_b, Kind.CHANGED_INPUT),
        ("judge", faulty.right, Kind.SKIP),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_a_want_of_memory_in_one_check_costs_no_verdict_of_another(monkeypatch, short_in, kernel, kind):
    monkeypatch.setattr(f"gemmcheck.executor.examiner.{short_in}", Mock(side_effect=MemoryError))
    executor = Executor(Target(kernel=Code.of(kernel, in_process=True), op="mm"), "cpu", lambda pulse: None)
    outcome = executor.run(Case(op="mm", dtype="fp32", m=8, n=8, k=8, values="normal"), measured=True)
    assert (outcome.kind, outcome.accuracy) == (kind, None)


def test_a_case_that_is_costly_only_to_judge_takes_a_turn():
    large = Case(op="mm", dtype="bf16", m=4096, n=4096, k=4096)
    assert not large.vast
    assert CASE.peak_bytes < large.nbytes < SMALL_BYTES < large.peak_bytes


def test_a_kernel_that_meets_a_full_disk_is_not_blamed(search):
    def kernel(a, b):
        try:
            Path("/dev/full").write_text("compiled code")
        except OSError as error:
            raise KeyError("no kernel") from error

    job = search(kernel)
    assert (job.status, job.faults, job.reason) == (Status.UNVERIFIED, [], "the disk is full: No space left on device")


@pytest.fixture
def full(monkeypatch, tmp_path):
    """The folders that are on a full disk. Anything written there goes to /dev/full."""
    folders, write = [], Path.write_text

    def write_text(path, *arguments, **keywords):
        return write(Path("/dev/full") if any(map(path.is_relative_to, folders)) else path, *arguments, **keywords)

    monkeypatch.setattr(Path, "write_text", write_text)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return folders


def row(dtype):
    return Job("kernel", "mm", dtype, status=Status.VERIFIED, passed=40).to_json()


def test_each_finished_row_is_on_disk_at_once_and_a_disk_that_clears_is_used_again(full, tmp_path):
    ledger = Ledger(tmp_path)
    ledger.update(row("fp32"))
    full.append(tmp_path)
    ledger.update(row("fp16"))
    assert (len(Results.read(tmp_path).jobs), Results.read(tmp_path).conclusion()) == (1, Conclusion.COULD_NOT_VERIFY)
    full.clear()
    ledger.update(row("bf16"))
    assert len(Results.read(tmp_path).jobs) == 3
    assert ledger.close("").conclusion() is Conclusion.VERIFIED


def test_results_go_elsewhere_from_a_full_disk_and_an_earlier_pass_does_not_stand_in(full, monkeypatch, tmp_path):
    monkeypatch.setattr(session, "active", [])
    out, how = tmp_path / "out", {"domain": gemmcheck.Domain(dtypes="fp32"), "device": "cpu", "profile": "quick"}
    gemmcheck.verify(faulty.right, "mm", out=out, **how)
    full.append(out)
    with pytest.raises(gemmcheck.CouldNotVerify, match="No space left on device"):
        gemmcheck.verify(faulty.right, "mm", out=out, **how)
    assert list(out.iterdir()) == []
    (rescued,) = tmp_path.glob("gemmcheck-out-*")
    assert [job.status for job in Results.read(rescued).jobs] == [Status.VERIFIED] * 2


def test_results_that_no_disk_takes_are_printed(full, tmp_path):
    full.append(tmp_path)
    (ledger := Ledger(tmp_path / "out")).update(row("fp32"))
    assert ledger.close("").conclusion() is Conclusion.COULD_NOT_VERIFY
    assert json.loads(ledger.whereabouts().partition("\n")[2])["jobs"] == [json.loads(row("fp32"))]
