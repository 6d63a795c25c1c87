"""Faults that other GEMM kernels have had on Hopper. Each runs on a card, or else on a CPU."""

import tempfile

import pytest
import torch
from impl_cases import fp8_case, listed_case, m_grouped_case
from impl_operands import assert_exact, integers

from gemmcheck import impl


def paths_of(op):
    return pytest.mark.parametrize("path", impl.paths(op))


def ends(*rows, device):
    return torch.tensor(rows, dtype=torch.int32, device=device)


def check_group_stride(device, path):
    a, offs = integers(24, 128, device=device), ends(8, 16, 24, device=device)
    sliced = integers(3, 256, 64, device=device).contiguous()[:, :128]
    transposed = integers(3, 64, 128, device=device).contiguous().mT
    for b in (sliced, transposed):
        assert_exact("grouped_mm", (a, b, offs), path=path)


@paths_of("grouped_mm")
def test_sliced_or_transposed_weights_keep_their_group_stride(anywhere, path):
    anywhere(check_group_stride, "grouped_mm", path)


def check_k_tail(device, path):
    a, b = integers(16, 72, device=device).contiguous(), integers(2, 72, 64, device=device).contiguous()
    b[1] = torch.nan
    assert_exact("grouped_mm", (a, b, ends(16, 16, device=device)), path=path)


@paths_of("grouped_mm")
def test_the_k_tail_does_not_read_the_next_group(anywhere, path):
    anywhere(check_k_tail, "grouped_mm", path)


def check_fp16(device, path):
    listed_case(dtype=torch.float16, device=device).assert_exact(path=path)


@paths_of("grouped_gemm")
def test_listed_fp16_operands_are_read_as_fp16(anywhere, path):
    anywhere(check_fp16, "grouped_gemm", path)


def check_unread_addend(device, path):
    case = listed_case(beta=0, device=device)
    for c in case.arguments[2]:
        c.fill_(torch.nan)
    case.assert_exact(path=path)


@paths_of("grouped_gemm")
def test_nan_in_c_is_ignored_when_beta_is_zero(anywhere, path):
    anywhere(check_unread_addend, "grouped_gemm", path)


def check_empty_last_problem(device, path):
    listed_case(others=[(0, 40, 88)], device=device).assert_exact(path=path)


@paths_of("grouped_gemm")
def test_the_last_problem_may_have_no_rows(anywhere, path):
    anywhere(check_empty_last_problem, "grouped_gemm", path)


def check_split_k(device, path):
    fp8_case(16, 256, 7168, device=device).assert_exact(path=path)  # the slices' sums do not fit bf16
    case = fp8_case(16, 64, 7168, out_dtype=torch.float32, device=device)
    case.arguments[2].uniform_(1, 2)  # so that the order of the additions shows
    first, *others = (case.call(path=path) for _ in range(3))
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("path", ["split_k", "wgmma"])
def test_split_k_rounds_once_and_repeats_bit_for_bit(anywhere, path):
    anywhere(check_split_k, "block_fp8_matmul", path)


def check_small_blocks(device, path):
    config = impl.Config(block_m=64, block_n=128, block_k=128)
    block = (64, 128) if path == "wgmma" else (64, 64)
    fp8_case(16, 256, 512, block=block, device=device).assert_exact(path=path, config=config)


@paths_of("block_fp8_matmul")
def test_a_tile_larger_than_a_scale_block_takes_each_blocks_scale(anywhere, path):
    anywhere(check_small_blocks, "block_fp8_matmul", path)


@pytest.mark.gpu
@paths_of("block_fp8_matmul")
def test_an_fp8_output_may_pass_int32(path):
    if reason := impl.unavailable("block_fp8_matmul", path, "cuda"):
        pytest.skip(reason)
    if torch.cuda.mem_get_info()[0] < 16 * 2**30:
        pytest.skip("needs 16 GiB free")
    case = fp8_case(66_000, 32_768, 32, device="cuda")
    last_rows = case.call(path=path)[-512:].clone()
    torch.cuda.empty_cache()
    a, b, a_scale, *others = case.arguments
    assert torch.equal(last_rows, case.reference(a[-512:], b, a_scale[-512:], *others))


def check_far_apart(path):
    """The storage is a sparse file, so only the pages that hold values take memory."""
    case, stride = fp8_case(3, 16, 48, block=(128, 128) if path == "wgmma" else (32, 32)), 2**30 + 16
    a, b, a_scale, *others = case.arguments
    with tempfile.NamedTemporaryFile() as file:
        buffer = torch.from_file(file.name, shared=True, size=2 * stride + 4096, dtype=torch.float32)
        far_a = buffer.view(a.dtype).as_strided(a.shape, (stride, 1), 1024).copy_(a)
        far_scale = buffer.as_strided(a_scale.shape, (stride, 1)).copy_(a_scale)
        case._replace(arguments=(far_a, b, far_scale, *others)).assert_exact(path=path)


@paths_of("block_fp8_matmul")
def test_offsets_into_fp8_operands_and_scales_may_pass_int32(request, path):
    request.getfixturevalue("emulated" if path == "wgmma" else "interpreted")(check_far_apart, path)


def check_sliced_weights(device, path):
    case = m_grouped_case(128, 128, 128, device=device)
    a, _, out, m_indices = case.arguments
    b = integers(2, 128, 256, device=device).contiguous()[:, :, :128]
    case._replace(arguments=(a, b, out, m_indices.clamp(max=1))).assert_exact(path=path)


@paths_of("m_grouped_mm")
def test_indexed_weights_sliced_along_k_keep_their_strides(anywhere, path):
    anywhere(check_sliced_weights, "m_grouped_mm", path)


@pytest.mark.gpu
@paths_of("bmm")
def test_a_batch_may_pass_65535(path):
    if reason := impl.unavailable("bmm", path, "cuda"):
        pytest.skip(reason)
    assert_exact("bmm", (integers(65_536, 2, 8, device="cuda"), integers(65_536, 8, 8, device="cuda")), path=path)
