"""Each way to call a kernel on a GPU shows its fault, in a reproducer too, and passes a right kernel."""

import shutil

import pytest

from gemmcheck.properties import Case
from gemmcheck.reports.results import Status

pytestmark = pytest.mark.gpu
PLANTED = "benchmarks.planted."


def case(op, **more):
    return Case(op=op, dtype="bf16", **{"m": 5, "n": 96, "k": 256} | more)


@pytest.mark.parametrize(
    ("wrong", "right", "call"),
    [
        ("streams:remembered", "streams:right", case("mm", calls="side_stream", repeats=2)),
        ("counted:shared_workspace", "counted:right", case("mm", calls="two_streams", repeats=8, m=128, k=640)),
        ("host_groups:remembered_sizes", "host_groups:right", case("grouped_mm", calls="graph", groups=(1, 4))),
        ("skinny:pdl_without_wait", "skinny:right_with_pdl", case("skinny_mm", calls="producer", repeats=3)),
        ("skinny:reads_sixteen_rows", "skinny:right", case("skinny_mm", m=1, n=1, k=8, fence="close_after")),
        ("dense:current_device", "dense:right_mm", case("mm", calls="other_device")),
    ],
    ids=lambda value: value.partition(":")[2] if isinstance(value, str) else "",
)
def test_a_use_of_the_card_tells_wrong_from_right(examine, wrong, right, call):
    job = examine(PLANTED + right, call, device="cuda", strict=True)
    if job.skips:
        pytest.skip(next(iter(job.skips)))
    assert job.status is Status.VERIFIED
    (fault,) = examine(PLANTED + wrong, call, device="cuda", strict=True).faults
    assert fault.reproduced, fault.note
    assert (fault.case["calls"], bool(fault.case.get("fence"))) == (call.calls, bool(call.fence))


def test_a_kernel_that_cannot_be_captured_refuses_graphs(examine):
    job = examine(lambda a, b: a @ b + 0 * a.sum().item(), case("mm", calls="graph"), device="cuda")
    assert not job.faults
    assert "cannot be captured" in next(iter(job.refusals))


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
def test_the_sanitizer_sees_a_read_whose_value_is_dropped(examine):
    smallest = case("skinny_mm", m=1, n=1, k=1, values="ones")
    assert examine(PLANTED + "skinny:right", smallest, device="cuda", sanitize="memcheck").status is Status.VERIFIED
    job = examine(PLANTED + "skinny:reads_sixteen_rows", smallest, device="cuda", sanitize="memcheck")
    assert job.status is Status.FAULT, job.reason
    (fault,) = job.faults
    assert (fault.kind, fault.reproduced) == ("sanitizer error", True)
    assert "Invalid __global__ read" in fault.message
