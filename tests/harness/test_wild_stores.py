"""Under the interpreter, a store that clears the guards and lands in the heap."""

import gc

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from gemmcheck.properties import Case

pytestmark = pytest.mark.usefixtures("unexplained")

CASE = Case(op="mm", dtype="fp32", m=1, n=1, k=1)


@triton.jit
def poke(base, distance, HOW: tl.constexpr):
    at = base + distance
    if HOW == "store":
        tl.store(at, 1)
    elif HOW == "add":
        tl.atomic_add(at, 1)
    elif HOW == "swap":
        tl.atomic_cas(at, 0, 1)
    else:
        tl.store(at, 1, distance == 0)


def poke_at(address, how):
    base = torch.zeros(1, dtype=torch.int32)
    poke[(1,)](base, (address - base.data_ptr()) // 4, how)


def into_the_heap(a, b, how):
    bystander = np.zeros(4, np.int32)
    poke_at(bystander.ctypes.data, how)
    return a @ b


def stores(a, b):
    return into_the_heap(a, b, "store")


def adds(a, b):
    return into_the_heap(a, b, "add")


def swaps(a, b):
    return into_the_heap(a, b, "swap")


def masks_it_off(a, b):
    return into_the_heap(a, b, "masked")


def reaches_a_tensor_that_is_no_argument(a, b):
    flag = torch.tensor([0], dtype=torch.int32)
    poke_at(flag.data_ptr(), "store")
    return a @ b * flag


def reaches_one_that_the_collector_does_not_list(a, b):
    flag = torch.tensor([0], dtype=torch.int32)
    gc.freeze()
    poke_at(flag.data_ptr(), "store")
    return a @ b * flag


def test_it_is_a_crash_in_the_call_and_in_the_reproducer(examine):
    (fault,) = examine(stores, CASE).faults
    assert (fault.kind, fault.reproduced) == ("crash", True), fault.note


@pytest.mark.usefixtures("untried_scripts")
@pytest.mark.parametrize("kernel", [adds, swaps])
def test_so_is_an_atomic(examine, kernel):
    assert [fault.kind for fault in examine(kernel, CASE).faults] == ["crash"]


@pytest.mark.parametrize(
    "kernel", [masks_it_off, reaches_a_tensor_that_is_no_argument, reaches_one_that_the_collector_does_not_list]
)
def test_a_store_to_any_tensor_or_to_nowhere_passes(examine, kernel):
    job = examine(kernel, CASE)
    assert (job.faults, job.passed) == ([], 1)
