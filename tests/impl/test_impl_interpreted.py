"""Edges of the contract, under Triton's interpreter. The `check_` functions run in its process."""

import tempfile

import pytest
import torch
from impl_operands import (
    BAD_OFFSETS,
    OP_PATHS,
    assert_bad_offsets_are_clamped,
    assert_exact,
    expected,
    in_triton,
    integers,
    operands,
)

from gemmcheck import impl
from gemmcheck.impl.dense import kernel as dense


def available(op, path):
    if reason := impl.unavailable(op, path, "cpu"):
        pytest.skip(reason)
    return path


@pytest.fixture(params=in_triton(OP_PATHS), ids="-".join)
def op_path(request):
    return request.param[0], available(*request.param)


@pytest.fixture(params=[path for op, path in in_triton(OP_PATHS) if op == "grouped_mm"])
def grouped_path(request):
    return available("grouped_mm", request.param)


def check_sizes(op, path, sizes, transposed=False, config=None):
    assert_exact(op, operands(op, *sizes, transposed=transposed), path=path, config=config)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (67, 33, 71), (72, 40, 88)], ids=str)
def test_partial_tiles_leave_out_the_nan_beside_the_operands(interpreted, op_path, sizes, transposed):
    interpreted(check_sizes, *op_path, sizes, transposed)


@pytest.mark.parametrize("sizes", [(0, 3, 5), (3, 0, 5), (3, 5, 0)], ids=str)
def test_a_size_may_be_zero(interpreted, op_path, sizes):
    interpreted(check_sizes, *op_path, sizes)


def test_a_short_last_band_of_tiles_is_covered(interpreted, op_path):
    config = impl.Config(block_m=16, block_n=16, block_k=16, group_m=2)
    interpreted(check_sizes, *op_path, (48, 32, 16), False, config)


def shapes_with_no_matrices():
    a, b, offs = integers(5, 3), integers(0, 3, 4), torch.zeros(0, dtype=torch.int32)
    return impl.bmm(a.expand(0, 5, 3), b, path="tma").shape, impl.grouped_mm(a, b, offs, path="tma").shape


def test_there_may_be_no_matrices(interpreted):
    assert interpreted(shapes_with_no_matrices) == ((0, 5, 4), (5, 4))


def test_an_invalid_config_is_refused_even_for_an_empty_problem(interpreted):
    config = impl.Config(block_m=48, block_n=16, block_k=16)
    with pytest.raises(ValueError, match="block_m is 48"):
        interpreted(check_sizes, "mm", None, (0, 0, 0), False, config)


@pytest.mark.parametrize("offsets", BAD_OFFSETS, ids=str)
def test_bad_offsets_are_clamped(interpreted, grouped_path, offsets):
    interpreted(assert_bad_offsets_are_clamped, grouped_path, offsets, "cpu")


def check_poisoned_neighbours(path):
    a, b = integers(20, 72, transposed=True), integers(3, 72, 8).contiguous()
    a[:3], b[1] = torch.nan, torch.nan
    offs = torch.tensor([3, -1, 3, -1, 20, -1], dtype=torch.int32)[::2]
    assert torch.equal(impl.grouped_mm(a, b, offs, path=path)[3:], expected(a[3:], b[2]))


def test_nan_in_one_group_does_not_reach_another(interpreted, grouped_path):
    interpreted(check_poisoned_neighbours, grouped_path)


def check_far_apart(op, path, stride):
    """The storage is a sparse file, so only the pages that hold values take memory."""
    a, b, *offs = operands(op, 3, 8, 8)
    with tempfile.NamedTemporaryFile() as file:
        buffer = torch.from_file(file.name, shared=True, size=2 * stride + 4096, dtype=a.dtype)
        far_a = buffer.as_strided(a.shape, (64, stride, 1)[-a.ndim :]).copy_(a)
        far_b = buffer.as_strided(b.shape, (stride, 8, 1)[-b.ndim :], 1024).copy_(b)
        assert_exact(op, (far_a, far_b, *offs), path=path)


@pytest.mark.parametrize("stride", [2**30 + 8, 2**31 + 8])
def test_offsets_may_pass_int32(interpreted, op_path, stride):
    interpreted(check_far_apart, *op_path, stride)


def check_stepped_beside_column_major(op, path):
    a, b, *offs = operands(op, 9, 10, 11, transposed=True)
    assert_exact(op, (a, b.repeat_interleave(2, -1)[..., ::2], *offs), path=path)


@pytest.mark.parametrize(("op", "path"), [(op, path) for op, path in in_triton(OP_PATHS) if path != "tma"])
def test_a_stepped_operand_may_meet_a_column_major_one(interpreted, op, path):
    interpreted(check_stepped_beside_column_major, op, available(op, path))


def check_small_grid():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dense, "_MOST_PROGRAMS", 2)
        assert_exact("bmm", operands("bmm", 8, 8, 8))


def test_a_batch_beyond_the_largest_grid_takes_several_launches(interpreted):
    interpreted(check_small_grid)


def check_negated_view():
    a = torch.complex(torch.zeros(4, 4), integers(4, 4, dtype=torch.float32)).conj().imag
    assert a.is_neg()
    assert_exact("mm", (a, integers(4, 4, dtype=torch.float32)))


def test_a_lazily_negated_view_keeps_its_sign(interpreted):
    interpreted(check_negated_view)
