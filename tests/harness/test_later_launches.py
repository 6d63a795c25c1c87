"""Under the interpreter, a huge case runs a few programs of each launch. Those of a later one read what is missing."""

import pytest
import torch
import triton
import triton.language as tl

from gemmcheck.engine.task import Task
from gemmcheck.outcome import PARTLY_RUN
from gemmcheck.properties import Case
from gemmcheck.run.check import check, settings_here
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

pytestmark = pytest.mark.usefixtures("unexplained")

CASE = Case(op="mm", dtype="fp32", m=1, n=1, k=1, sampled=True)
PROGRAMS, FAR = 100, tl.constexpr(2**44)


@triton.jit
def first(table, HOW: tl.constexpr):
    """It leaves zeros in the table."""
    at = table + tl.program_id(0)
    if HOW == "atomic":
        tl.atomic_xchg(at, 0)
    for _ in range(300 if HOW == "long" else 1):
        tl.store(at, 0)


@triton.jit
def second(table, out, shift: tl.int64, HOW: tl.constexpr):
    """Each way is right if the table and the shift are zero, and stores far away if they are not."""
    entry, far = tl.load(table + 7), out + FAR
    if HOW == "address":
        tl.store(out + entry * FAR, 0)
    elif HOW == "reduced":
        tl.store(out + tl.max(tl.load(table + tl.arange(0, 8)[:, None]).T) * FAR, 0)
    elif HOW == "mask":
        tl.store(far, 0, entry != 0)
    elif HOW == "branch":
        if entry != 0:
            tl.store(far, 0)
    elif HOW == "loop":
        for _ in range(entry):
            tl.store(far, 0)
    elif HOW == "block pointer":
        tl.store(tl.make_block_ptr(out + entry * FAR, (1,), (1,), (0,), (1,), (0,)), tl.zeros((1,), tl.int64))
    elif HOW == "assumption":
        tl.assume(entry == 0)
    tl.store(out + shift * FAR, entry)


@triton.jit
def copy(source, out, BLOCK: tl.constexpr, WIDTH: tl.constexpr):
    at = tl.program_id(0).to(WIDTH) * BLOCK
    tl.store(out + at, tl.load(source + tl.program_id(0)) + 1)


def begun(how="plain"):
    table = torch.ones(PROGRAMS, dtype=torch.int64)
    first[(PROGRAMS,)](table, how)
    return table


def overflows(a, b, after="plain", width=tl.int32):
    table, out = begun(after), torch.empty(PROGRAMS * 2**25, dtype=torch.int8)
    if after == "two":
        second[(1,)](table, table, 0, "address")
    copy[(PROGRAMS,)](table, out, 2**25, width)
    return a @ b


@torch.library.custom_op("later_launches::largest", mutates_args=())
def largest(table: torch.Tensor) -> torch.Tensor:
    return torch.empty(int(table.max()))


READS = {
    "item": lambda table: table[7].item(),
    "tolist": lambda table: table.tolist()[7],
    "numpy": lambda table: int(table.numpy()[7]),
    "shape": lambda table: len(table.nonzero()),
    "inference": torch.inference_mode()(lambda table: int(bool(table[7]))),
    "custom_op": lambda table: len(largest(table)),
}
USES = ("address", "reduced", "mask", "branch", "loop", "block pointer", "assumption")


def right(a, b, how):
    table = begun()
    second[(PROGRAMS,)](table, torch.empty(1, dtype=torch.int64), READS.get(how, lambda _: 0)(table), how)
    return a @ b + table[7]


@pytest.mark.long
def test_an_overflow_in_a_later_launch_is_a_crash_in_the_call_and_in_the_reproducer(examine):
    (fault,) = examine(overflows, CASE, device="cpu").faults
    assert (fault.kind, fault.reproduced) == ("crash", True), fault.note


@pytest.mark.parametrize("after", ["atomic", "long", "two"])
def test_so_it_is_after_a_launch_that_cannot_be_judged(replay, after):
    status, output = replay(f"overflows(after={after})", sampled=True)
    assert (status, output.startswith("Crash")) == (1, True), output


def right_in_turn(a, b):
    how = (*USES, *READS, "widened")[b.shape[1] - 1]
    return overflows(a, b, width=tl.int64) if how == "widened" else right(a, b, how)


def test_what_depends_on_the_programs_that_were_left_out_is_no_fault():
    cases = tuple(CASE.changed(n=n + 1) for n in range(len(USES) + len(READS) + 1))
    target = Target(kernel=Code.of(right_in_turn), op="mm")
    (job,) = check([Task(target, "fp32", settings_here(device="cpu"), cases=cases, searches=False)]).jobs
    assert (job.faults, job.passed, job.skips) == ([], 0, {PARTLY_RUN: len(cases)}), job.reason
