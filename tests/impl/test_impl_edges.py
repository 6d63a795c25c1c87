"""Edges of `block_fp8_matmul`, `grouped_gemm` and `m_grouped_mm`, on a card or else on a CPU."""

import contextvars

import pytest
import torch
import triton
from impl_cases import CASE_PATHS, CASES, E5M2, fp8_case, fp8_integers, listed_case, m_grouped_case, scales
from impl_operands import integers
from triton.runtime import _allocation

from gemmcheck import impl
from gemmcheck.impl.listed.upload import upload

FP8, LISTED, M_GROUPED = CASES


def paths_of(op):
    return pytest.mark.parametrize("path", impl.paths(op))


def check_sizes(device, path, op, sizes, transposed=False):
    CASES[op](*sizes, device=device, transposed=transposed).assert_exact(path=path)


@pytest.mark.parametrize(
    ("op", "path", "transposed"),
    [(*pair, turned) for pair in CASE_PATHS for turned in (False, True) if (*pair, turned) != (FP8, "wgmma", True)],
)
def test_partial_tiles_leave_out_the_nan_around_operands_and_scales(anywhere, op, path, transposed):
    anywhere(check_sizes, op, path, op, (67, 33, 135), transposed)


@pytest.mark.parametrize(("op", "path"), CASE_PATHS)
@pytest.mark.parametrize("sizes", [(0, 16, 16), (8, 0, 16), (8, 16, 0)], ids=str)
def test_a_size_may_be_zero(anywhere, op, path, sizes):
    anywhere(check_sizes, op, path, op, sizes)


def check_leading_dims(device, path):
    case = fp8_case(device=device, dtype=E5M2)
    _, b, _, b_scale, *others = case.arguments
    a, a_scale = fp8_integers(2, 4, 304, device=device), scales(2, 4, 3, device=device)
    for view in (lambda x: x, lambda x: x[0, 0], lambda x: x[:, :3], lambda x: x[:1].expand(5, 4, -1), lambda x: x[:0]):
        case._replace(arguments=(view(a), b, view(a_scale), b_scale, *others)).assert_exact(path=path)


@paths_of(FP8)
def test_leading_dims_need_not_flatten(anywhere, path):
    anywhere(check_leading_dims, FP8, path)


def check_infinite_scale(device, path):
    bn = 64 if path == "wgmma" else 32
    case = fp8_case(5, bn + 16, 304, block=(bn, 128), out_dtype=torch.float32, device=device)
    right = case.reference(*case.arguments)
    _, _, a_scale, b_scale, *_ = case.arguments
    a_scale[-1, -1] = b_scale[-1, 0] = torch.inf
    out = case.call(path=path)
    assert torch.equal(out[:-1, :bn], right[:-1, :bn])
    assert out.isfinite().sum() == 4 * bn


@paths_of(FP8)
def test_an_infinite_scale_reaches_only_its_own_outputs(anywhere, path):
    anywhere(check_infinite_scale, FP8, path)


def check_scale_bits(device, path):
    one, scale = torch.ones(1, 1, device=device), 1 + 2**-23
    a = one.to(E5M2)
    for a_scale, b_scale in [(one * scale, one), (one, one * scale)]:
        assert impl.block_fp8_matmul(a, a, a_scale, b_scale, [512, 512], torch.float32, path=path).item() == scale


@paths_of(FP8)
def test_a_scale_keeps_its_last_bit(anywhere, path):
    anywhere(check_scale_bits, FP8, path)


def check_mixed_layouts(device, path):
    case = listed_case(others=[(9, 17, 33), (5, 3, 0), (16, 8, 24)], device=device)
    a, b, c, *_ = case.arguments
    a[1], b[3], c[0] = (integers(*x.shape, device=device, transposed=True) for x in (a[1], b[3], c[0]))
    case.assert_exact(path=path)


@paths_of(LISTED)
def test_a_list_may_mix_row_and_column_major_matrices(anywhere, path):
    anywhere(check_mixed_layouts, LISTED, path)


def check_unaligned_member(device, path):
    case = listed_case(device=device)
    case.arguments[1][1] = integers(16, 137, device=device)[:, 1:]
    case.assert_exact()
    with pytest.raises(ValueError, match=r"b\[1\] starts 2 bytes past a 16-byte boundary"):
        case.call(path=path)


def test_one_unaligned_matrix_rules_out_tma(anywhere):
    anywhere(check_unaligned_member, LISTED, "tma")


def check_broadcast(device, path):
    case = listed_case(device=device)
    for matrices in case.arguments[:3]:
        matrices[0] = matrices[0][:1].expand_as(matrices[0])
    case.assert_exact(path=path)


@paths_of(LISTED)
def test_a_listed_matrix_may_repeat_one_row(anywhere, path):
    anywhere(check_broadcast, LISTED, path)


def test_an_empty_list_gives_an_empty_list():
    assert impl.grouped_gemm((), (), None, 1, 0) == []


def check_allocator(device, path):
    def refuse(size, alignment, stream):
        raise AssertionError("the caller's allocator was used")

    def call():
        triton.set_allocator(refuse)
        listed_case(device=device).assert_exact(path=path)
        return _allocation._allocator.get()

    assert contextvars.copy_context().run(call) is refuse


def test_the_callers_allocator_is_neither_used_nor_replaced(anywhere):
    anywhere(check_allocator, LISTED, "tma")


def check_upload(device, path):
    values = [0, 1, 16, 2**31, 2**58 - 1, *range(200)]
    assert upload(values, torch.device(device))[: len(values)].tolist() == values


def test_a_table_reaches_the_device_unchanged(anywhere):
    anywhere(check_upload, LISTED, None)


def check_bad_indices(device, path):
    """A stray read would crash or show as NaN."""
    case = m_grouped_case(128, device=device)
    m_indices = case.arguments[3]
    for bad in (3, -2, 2**31 - 1, -(2**31)):
        m_indices[100:256] = bad
        case.assert_exact(path=path)


@paths_of(M_GROUPED)
def test_a_row_whose_index_is_out_of_range_is_padding(anywhere, path):
    anywhere(check_bad_indices, M_GROUPED, path)


def check_gaps(device, path, strides, offset):
    case = m_grouped_case(device=device)
    a, b, out, m_indices = case.arguments
    buffer = out.new_full((40_000,), 0.5)
    out = buffer.as_strided(out.shape, strides, offset)
    case = case._replace(arguments=(a, b, out, m_indices.repeat_interleave(3)[1::3]))
    assert case.call(path=path) is out
    case.assert_right(out)
    assert (buffer == 0.5).sum() == len(buffer) - out.numel()


@paths_of(M_GROUPED)
@pytest.mark.parametrize(("strides", "offset"), [((48, 1), 8), ((48, 1), 1), ((1, 392), 0), ((41, 2), 3)], ids=str)
def test_nothing_is_written_between_the_elements_of_out(anywhere, path, strides, offset):
    anywhere(check_gaps, M_GROUPED, path, strides, offset)


def check_no_groups(device, path):
    a, b, out, m_indices = m_grouped_case(device=device).arguments
    assert not impl.m_grouped_mm(a, b[:0], out, m_indices.fill_(-1), path=path).any()


def test_without_groups_every_row_is_zero(anywhere):
    anywhere(check_no_groups, M_GROUPED, None)


def check_tall_tile(device, path):
    config = impl.Config(block_m=256, block_n=32, block_k=32, num_warps=8)
    m_grouped_case(device=device).assert_exact(path=path, config=config)


def test_a_tall_tile_does_not_span_two_blocks(anywhere):
    anywhere(check_tall_tile, M_GROUPED, None)
