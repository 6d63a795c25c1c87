"""Wrong kernels that must not pass, through the API and the command. They are model-written."""

import ctypes
import re
import time
from contextlib import suppress

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from faulty import right

import gemmcheck
from gemmcheck.reports.results import Results

FP32 = gemmcheck.Domain(dtypes="fp32")


def fault_of(kernel, op="mm", **options):
    with pytest.raises(gemmcheck.FaultFound) as caught:
        gemmcheck.verify(kernel, op, **{"domain": FP32} | options)
    return str(caught.value)


def squeezes_a(a, b):
    out = right(a, b)
    a.squeeze_(0)
    return out


def makes_b_dense_in_place(a, b):
    if b.numel() < 10_000:
        b.data = b.contiguous()
    return right(a, b)


@pytest.mark.parametrize("kernel", [squeezes_a, pytest.param(makes_b_dense_in_place, marks=pytest.mark.long)])
def test_an_input_keeps_its_shape_and_strides(kernel):
    assert re.search(r"(?s)Changed shape or strides.*\(fails in a fresh process.*FAULT: 1 fault", fault_of(kernel))


def adds_a_maximum_of_fresh_memory(a, b):
    """As an amax that is kept by `atomic_max` in scratch that was never cleared. Here the true one is 0."""
    scratch = torch.empty(1, dtype=torch.int32).clamp(min=0)
    return right(a, b) + scratch


def test_an_atomic_maximum_into_fresh_memory_is_a_fault_under_an_op():
    said = fault_of(adds_a_maximum_of_fresh_memory, profile="quick")
    assert re.search(r"(?s)fails when: +fresh memory holds positive bits.*\(fails in a fresh process", said)


_ring = []
_last = []


def returns_part_of_a_ring(a, b):
    _ring.append(_ring.pop(0) if len(_ring) == 3 else torch.zeros(2**18))
    out = right(a, b)
    return _ring[-1][: out.numel()].view(out.shape).copy_(out) if out.numel() < 2**18 else out


def clears_its_last_result(a, b):
    while _last:
        _last.pop().fill_(7)
    _last.append(out := right(a, b))
    return out


@pytest.mark.parametrize(
    "kernel", [returns_part_of_a_ring, pytest.param(clears_its_last_result, marks=pytest.mark.long)]
)
def test_a_later_call_leaves_an_earlier_result_alone(kernel):
    assert re.search(r"(?s)Overwritten result.*reproducer: +\S+ \(fails in a fresh process", fault_of(kernel))


def keeps_its_packed_weights(a, b):
    if not hasattr(b, "packed"):
        b.packed = b.double()
    return (a.double() @ b.packed).float()


@pytest.mark.long
def test_a_cache_that_knows_a_tensor_by_its_identity_meets_new_contents():
    assert re.search(r"(?s)after the earlier call.*\(fails in a fresh process", fault_of(keeps_its_packed_weights))


def wrong_at_first(a, b):
    _last.append(None)
    return right(a, b) * (len(_last) > 1)


def test_an_earlier_call_is_judged_too(replay):
    status, output = replay("wrong_at_first", before=[{"op": "mm", "dtype": "fp32", "m": 1, "n": 1, "k": 5}])
    assert (status, output.startswith("Wrong value"), "m=1 n=1 k=5" in output) == (1, True, True), output


def test_a_small_case_may_not_ask_for_more_memory_than_there_is():
    def kernel(a, b):
        np.empty(2**50 * (len(a) > 40), np.uint8)
        return right(a, b)

    assert re.search(r"(?s)more memory than the machine has.*M > 40.*fails in a fresh.*1 fault", fault_of(kernel))


def test_nor_does_it_pass_if_it_does_not_say_how_much():
    def kernel(a, b):
        bytearray(2**50 * (len(a) % 8 == 1))
        return right(a, b)

    with pytest.raises(gemmcheck.CouldNotVerify, match="memory ran out in a small case"):
        gemmcheck.verify(kernel, "mm", domain=FP32)


def flush():
    torch.set_flush_denormal(True)


def round_up():
    ctypes.CDLL("libm.so.6").fesetround(0x800 if np.finfo(np.longdouble).nmant == 63 else 0x400000)


def change_the_defaults():
    torch.set_default_dtype(torch.float16)
    torch.set_default_device("meta")
    torch.use_deterministic_algorithms(True)


def needs_the_defaults(a, b):
    assert (torch.get_default_dtype(), torch.ones(1).device.type) == (torch.float16, "meta")
    return right(a, b)


@pytest.mark.usefixtures("unexplained")
def test_the_kernels_arithmetic_does_not_reach_the_oracle():
    assert re.search(r"(?s)Wrong value.*\(fails in a fresh process", fault_of(right, setup=flush))
    gemmcheck.verify(right, "mm", domain=gemmcheck.Domain(dtypes="bf16"), setup=round_up)


def test_the_kernel_keeps_its_settings_and_the_oracle_its_own():
    gemmcheck.verify(needs_the_defaults, "mm", domain=FP32, setup=change_the_defaults)


def replace_mm():
    _last.append(library := torch.library.Library("aten", "IMPL"))
    library.impl("mm", lambda a, b: a.new_zeros(len(a), b.shape[1]), "CPU")


def test_a_kernel_that_replaces_torchs_product_does_not_judge_itself():
    with pytest.raises(gemmcheck.CouldNotVerify, match="has replaced torch's own mm"):
        gemmcheck.verify("torch:mm", "mm", domain=FP32, setup=replace_mm)


@triton.autotune([triton.Config({"WRONG": i == 11, "I": i}) for i in range(12)], key=[])
@triton.jit
def _spoil(out, WRONG: tl.constexpr, I: tl.constexpr):  # noqa: E741
    if WRONG:
        tl.store(out, 7.5)


def spoiled_by_a_late_config(a, b):
    out = right(a, b)
    if out.numel() and len(b) in (145, 256):
        _spoil[(1,)](out)
    return out


@pytest.mark.long
@pytest.mark.usefixtures("untried_scripts", "unexplained")
def test_every_config_is_tried_under_any_profile():
    assert "Wrong value" in fault_of(spoiled_by_a_late_config, shapes=["k=145"])


def test_a_pass_has_tried_every_value_family_layout_and_use(tmp_path):
    gemmcheck.verify(right, "mm", domain=FP32, out=tmp_path)
    (job,) = Results.read(tmp_path).jobs
    layouts = ("contiguous", "transposed", "padded", "stepped", "broadcast", "offset", "misaligned")
    wanted = {f"layout of {name}: {kind}" for name in "ab" for kind in layouts}
    wanted |= {"calls: after others", "calls: repeated", "memory: aliased operands", "memory: beside an unmapped page"}
    wanted |= {f"values: {name}" for name in ("subnormals", "full_width", "nan", "infinity", "near_maximum", "tiny")}
    assert wanted - job.edges.keys() == set()


def test_a_run_that_is_cut_short_says_what_ran_and_what_it_needs(tmp_path):
    def slow(a, b):
        time.sleep(0.05)
        return right(a, b)

    gemmcheck.verify(right, "mm", domain=FP32)  # so that the fork server has started
    with pytest.raises(gemmcheck.CouldNotVerify) as caught:
        gemmcheck.verify(slow, "mm", domain=FP32, profile="thorough", budget=5)
    share, needed = re.search(r"(\d+)% of the plan ran; .* budget of about (\d+) s", str(caught.value)).groups()
    assert (int(share) < 10, int(needed) > 50) == (True, True)


@triton.jit
def _broken(out):
    tl.arange(0, 3)


def falls_back(a, b, how):
    if len(a) < 0 or how == "failure":
        with suppress(Exception):
            _broken[(1,)](a)
    return right(a, b) if how != "numpy" else torch.from_numpy(a.double().numpy() @ b.double().numpy()).float()


@pytest.mark.parametrize(
    ("how", "words"),
    [("torch", "torch's own ops did"), ("failure", "torch's own ops did"), ("numpy", "none of its Triton kernels")],
)
def test_a_pass_says_if_no_kernel_of_the_targets_own_ran(here, how, words):
    gemmcheck.verify(f"{__file__}:falls_back(how={how})", "mm", domain=FP32, out="own")
    output = here("report", "own")[1]
    assert (words in output, "launched no kernel of the target's own" in output.splitlines()[-1]) == (True, True)
