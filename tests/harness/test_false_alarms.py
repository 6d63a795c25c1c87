"""Right kernels that must not be blamed. They are model-written."""

import os
import signal
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from faulty import right
from filelock import FileLock

import gemmcheck
from gemmcheck.reports.results import Results

FP32 = gemmcheck.Domain(dtypes="fp32")


@triton.jit
def _copy(source, out, count, STEP: tl.constexpr = 1):
    at = tl.program_id(0) * STEP
    tl.store(out + at, tl.load(source + at, at < count), at < count)


def with_a_grid(a, b, how):
    product, out = right(a, b), torch.empty(len(a), b.shape[1])
    grids = {
        "tensor": lambda meta: (meta["out"].numel(),),
        "number": lambda meta: [min(meta["count"], 99) // meta["STEP"]],
        "list": [out.numel()],
    }
    _copy[grids[how]](product, out, out.numel())
    return out


@pytest.mark.parametrize("how", ["tensor", "number", "list"])
def test_a_grid_gets_the_arguments_that_it_would_on_a_gpu(replay, how):
    status, output = replay(f"with_a_grid(how={how})")
    assert status == 0, output


@triton.jit
def _loads_wildly(out, distance, HOW: tl.constexpr):
    wild = tl.load(out + distance + tl.arange(0, 16))
    if HOW == "block_pointer":
        tl.store(out, tl.sum(tl.load(tl.make_block_ptr(out + distance, [16], [1], [0], [16], [0]))))
    derived = tl.sum(tl.where(wild > 0, wild.to(tl.float16), 1) * 2)
    if HOW == "masked_store":
        tl.store(out, derived, distance == 0)
    if HOW == "select":
        tl.store(out, tl.where(distance == 0, derived, tl.load(out)))
    if HOW == "branch":  # noqa: SIM102
        if derived > 0:
            tl.store(out, tl.load(out))


def loads_wildly(a, b, how):
    _loads_wildly[(1,)](out := right(a, b), 2**44, how)
    return out


def test_a_wild_load_that_the_compiler_drops_is_a_hazard(replay):
    status, output = replay("loads_wildly(how=unused)")
    assert (status, "Hazard: a read of unmapped memory" in output) == (0, True), output
    status, output = replay("loads_wildly(how=unused)", strict=True)
    assert (status, output.startswith("Stray read")) == (1, True), output


@pytest.mark.parametrize("how", ["masked_store", "select", "branch", "block_pointer"])
def test_one_that_it_keeps_is_a_crash_even_if_the_result_is_right(replay, how):
    status, output = replay(f"loads_wildly(how={how})")
    assert (status, output.startswith("Crash"), "test_false_alarms.py:" in output) == (1, True, True), output


def waits_for_a_build(a, b):
    with FileLock("lock"):
        return right(a, b)


def test_waiting_for_another_processs_build_is_no_hang(replay, tmp_path):
    """From 2.14, torch locks the build of an extension in this way."""
    script = "import filelock, time\nwith filelock.FileLock('lock'):\n    print(flush=True)\n    time.sleep(3)"
    replay("with_a_grid(how=list)")  # so that the fork server has started
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) as builder:
        builder.stdout.readline()
        status, output = replay("waits_for_a_build", "--timeout", 0.5)
    assert status == 0, output


def test_the_kernel_process_starts_without_torchs_file_baton(run):
    status, output = run(
        "-c",
        "import sys, torch; sys.modules['torch.utils.file_baton'] = None; "
        "import gemmcheck.executor.server as s; s.mend_build_locks()",
    )
    assert status == 0, output


def pretend_mps():
    gemmcheck.executor.kernel.is_under_mps = lambda device: True


def test_under_mps_no_page_is_unmapped(tmp_path):
    gemmcheck.verify(right, "mm", domain=FP32, setup=pretend_mps, out=tmp_path)
    (job,) = Results.read(tmp_path).jobs
    assert "memory: beside an unmapped page" not in job.edges
    assert any("under MPS" in reason for reason in job.untried)


def test_under_mps_a_crash_is_not_made_again(tmp_path):
    def kernel(a, b, log=tmp_path / "crashes"):
        if len(a) > 8:
            with log.open("a") as file:
                file.write(".")
            os.kill(os.getpid(), signal.SIGSEGV)
        return right(a, b)

    with pytest.raises(gemmcheck.CouldNotVerify, match=r"(?s)Seen, but not confirmed.*under MPS"):
        gemmcheck.verify(kernel, "mm", domain=FP32, setup=pretend_mps)
    assert (tmp_path / "crashes").read_text() == "."
