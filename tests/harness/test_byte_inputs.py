"""Fused kernels whose inputs are int8 or uint8. The faults are model-written."""

import pytest
import torch

import gemmcheck
from gemmcheck.executor.describing import describe
from gemmcheck.executor.executor import Executor
from gemmcheck.properties import Case
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.properties.values.families import families_of
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target


def w8a16(x, w, scale):
    return ((x.float() @ w.float().T) * scale.float()).to(x.dtype)


def w4a16(x, q, scale):
    return w8a16(x, torch.stack([q & 15, q >> 4], -1).flatten(1).float() - 8, scale)


def w8a8(a, b, scale):
    return ((a.float() @ b.float().T) * scale.float()).to(scale.dtype)


def in_int16(a, b, scale):
    return ((a.long() @ b.long().T).short().float() * scale.float()).to(scale.dtype)


def without_a_term(a, b, scale):
    return w8a8(a[:, :-1], b[:, :-1], scale)


INPUTS = {
    w8a16: "x[m,k] w[n,k]:int8 scale[n]",
    w4a16: "x[m,k] q[n,k/2]:uint8 scale[n]",
    w8a8: "a[m,k]:int8 b[n,k]:int8 scale[n]",
}


def failing(kernel, reference, *precision):
    """The families of values that show a fault."""
    kernel, code = (Code.of(x, in_process=True) for x in (kernel, reference))
    op = describe(code, INPUTS[reference], gemmcheck.Domain(), False, "cpu")[0]
    executor = Executor(Target(kernel=kernel, op=op, reference=code), "cpu", lambda pulse: None)
    case = Case(op=op, dtype="bf16", dims=(("m", 9), ("k", 300), ("n", 8)), precision=precision)
    cases = (case.changed(values=values, seed=seed) for values in families_of(case.spec) for seed in range(4))
    return {x.values for x in cases if executor.run(x).is_fault}


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (lambda x, w, scale: w8a16(x, w.to(torch.uint8), scale), w8a16),
        (lambda x, w, scale: w8a16(x, w.clamp(min=-127), scale), w8a16),
        (lambda x, q, scale: w4a16(x, q & 127, scale), w4a16),
        (in_int16, w8a8),
    ],
    ids=["read as unsigned", "no -128", "a lost high bit", "a sum in int16"],
)
def test_a_fault_that_needs_the_whole_range_of_a_byte_is_found(kernel, reference):
    assert failing(kernel, reference) >= {"normal", "outliers"}


def test_a_dropped_term_is_found_where_partial_sums_may_be_rounded():
    assert "integers" in failing(without_a_term, w8a8, "split_k_16bit")


def exactly(a, b, scale):
    return ((a.long() @ b.long().T).float() * scale.float()).to(scale.dtype)


@pytest.mark.parametrize(("kernel", "reference"), [(w8a16, w8a16), (w4a16, w4a16), (exactly, w8a8)])
def test_a_right_kernel_passes(kernel, reference):
    assert not failing(kernel, reference)


@pytest.mark.parametrize(
    ("marks", "least", "most"),
    [
        ("int8", -128, 127),
        ("int8>=0", 0, 127),
        ("int8>0", 1, 127),
        ("uint8", 0, 255),
        ("int8<9", 0, 8),
        ("int32<9>0", 1, 8),
        ("bool", 0, 1),
    ],
)
def test_whole_numbers_fill_their_range_and_keep_to_it(marks, least, most):
    op, seen = op_named(f"function(x[m,k] w[n,k]:{marks}) -> [m,n]"), set()
    for values in families_of(op):
        for seed in range(4):
            case = Case(op=op.name, dtype="bf16", dims=(("m", 1), ("k", 64), ("n", 64)), values=values, seed=seed)
            seen |= {*build(case, torch.device("cpu"))[1].tensor.flatten().tolist()}
    assert seen == {*range(least, most + 1)}
