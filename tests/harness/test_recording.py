"""A model's own calls."""

from pathlib import Path

import by_the_book
import faulty
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gemmcheck
from gemmcheck.properties import cases, tensors
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.reports.results import Results
from gemmcheck.targets.calls import callfile
from gemmcheck.targets.calls.describe import case_of

FIXTURE = Path(__file__).parents[1] / "fixtures" / "calls_1.json"


def geometry(arguments):
    flat = [x for argument in arguments for x in (argument if isinstance(argument, list) else [argument])]
    strides = [
        (x.shape, x.dtype, [s for s, n in zip(x.stride(), x.shape, strict=True) if n > 1], x.data_ptr() % 64)
        for x in flat
        if torch.is_tensor(x) and x.numel()
    ]
    return strides, [x.tolist() for x in flat[2:] if torch.is_tensor(x) and x.dtype == torch.int32]


@settings(max_examples=60)
@given(st.sampled_from(list(OPS)).flatmap(lambda op: cases(op, max_size=20)).filter(lambda case: not case.empty))
def test_a_recorded_call_has_the_sizes_strides_alignment_and_groups_of_the_real_one(case):
    given = dict(zip(case.spec.arguments, tensors(case), strict=True))
    result = torch.empty(0, dtype=getattr(torch, case.out_format.torch_name))
    assert geometry(tensors(case_of(case.spec, given, result))) == geometry(given.values())


def wrong_at_one_stride(a, b, offs):
    return faulty.grouped(a, b, offs) * (2 if a.stride(0) == 37 and offs.tolist() == [3, 3, 11] else 1)


def model(ends):
    x, weights = torch.ones(11, 37).bfloat16(), torch.ones(3, 6, 20).bfloat16()
    return wrong_at_one_stride(x[:, 8:28], weights.mT, torch.tensor(ends, dtype=torch.int32))


@pytest.mark.usefixtures("unexplained")
def test_recorded_calls_add_up_and_are_verified_in_place_of_a_search(tmp_path, untried_scripts):
    file = tmp_path / "calls.json"
    with gemmcheck.record(wrong_at_one_stride, "grouped_mm", to=file):
        model([1, 2, 11]), model([1, 2, 11])
    gemmcheck.verify(wrong_at_one_stride, "grouped_mm", calls=file, out=tmp_path)
    assert [(job.dtype, job.cases) for job in Results.read(tmp_path / "results.json").jobs] == [("bf16", 4)]
    with gemmcheck.record(wrong_at_one_stride, "grouped_mm", to=file):
        model([3, 3, 11])
    assert callfile.read(file, OPS["grouped_mm"]) == callfile.read(FIXTURE, OPS["grouped_mm"])
    with pytest.raises(gemmcheck.FaultFound, match=r"\[3, 3, 11\]"):
        gemmcheck.verify(wrong_at_one_stride, "grouped_mm", calls=FIXTURE)


def test_a_recorded_call_that_is_refused_is_no_pass():
    def kernel(a, b, offs):
        assert offs[0] == 1
        return faulty.grouped(a, b, offs)

    with pytest.raises(gemmcheck.CouldNotVerify, match="a recorded call was not judged"):
        gemmcheck.verify(kernel, "grouped_mm", calls=FIXTURE)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_torch_operator_is_seen_inside_a_module(tmp_path, mode):
    layer = torch.nn.Linear(12, 7)
    with gemmcheck.record(torch.addmm, "addmm", to=tmp_path / "calls.json"), mode():
        layer(torch.ones(5, 12))
    (case,) = callfile.read(tmp_path / "calls.json", OPS["addmm"])
    assert (case.m, case.n, case.k, case.beta) == (5, 7, 12, 1)
    assert (case.layout("b").transposed, case.layout("c").broadcast) == (True, (0,))


def test_a_kernel_with_other_arguments_is_described_by_a_function(tmp_path):
    def linear(x, w):
        return by_the_book.kernel(x, w, op="linear")

    with gemmcheck.record(linear, "mm", to=tmp_path / "c.json", arguments=lambda x, w: {"a": x, "b": w.T}) as kernel:
        kernel(torch.ones(2, 3), torch.ones(4, 3))
    assert [(x.m, x.n, x.k) for x in callfile.read(tmp_path / "c.json", op_named("mm"))] == [(2, 4, 3)]


def test_an_operator_that_is_made_of_others_is_seen_however_it_is_called(tmp_path):
    with gemmcheck.record(torch.matmul, "mm", to=tmp_path / "calls.json"):
        a, b = torch.ones(2, 3), torch.ones(3, 4)
        _ = a @ b, a.matmul(b), torch.matmul(a, b), torch.ops.aten.matmul.default(a, b)
    assert list(callfile.read(tmp_path / "calls.json", OPS["mm"]).values()) == [4]


def test_a_call_that_no_case_stands_for_is_left_out_with_a_warning(tmp_path):
    linear, x, w = torch.nn.functional.linear, torch.ones(2, 3, 4, 5), torch.ones(6, 5)
    warned = pytest.warns(UserWarning, match="strides that one batch cannot.*a tensor that linear does not")
    with warned, gemmcheck.record(linear, "linear", to=tmp_path / "calls.json"):
        linear(x, w), linear(x.transpose(1, 2), w), linear(x, w, w[:, 0])
    assert [(case.batch, case.m) for case in callfile.read(tmp_path / "calls.json", OPS["linear"])] == [(6, 4)]


def test_recording_nothing_is_an_error_and_so_is_a_file_of_another_op(tmp_path):
    with pytest.raises(ValueError, match="no call of right"), gemmcheck.record(faulty.right, "mm", to=tmp_path / "c"):
        pass
    with pytest.raises(ValueError, match="holds calls of grouped_mm, not of mm"):
        gemmcheck.verify(faulty.right, "mm", calls=FIXTURE)
