"""Each path compiles for Hopper, through the real launch code, to the instructions that it promises."""

import re

import impl_standin
import pytest
import torch
from impl_cases import CASE_PATHS, CASES, E5M2, fp8_case, listed_case
from impl_operands import KERNEL_PATHS, in_triton, operands

from gemmcheck import impl
from gemmcheck.impl.frame import fixed
from gemmcheck.impl.frame.config import shared_bytes
from gemmcheck.impl.listed.upload import upload


@pytest.fixture(params=in_triton(KERNEL_PATHS), ids="-".join)
def kernel(request):
    if reason := impl.unavailable(*request.param, "cpu"):
        pytest.skip(reason)
    return request.param


def compiled(op, path, sizes=(), layout=(), config=None):
    getattr(impl, op)(*operands(op, *sizes, **dict(layout)), path=path, config=config)
    kernel = impl_standin.KERNELS[-1]
    return {**{stage: kernel.asm[stage] for stage in ("ttir", "ptx")}, "shared": kernel.metadata.shared}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_a_path_compiles_to_its_own_instructions(hopper, kernel, dtype):
    ptx = hopper(compiled, *kernel, (), {"dtype": dtype})["ptx"]
    found = {word for word in ("cp.async.bulk.tensor", "cp.async.cg", "wgmma", "tf32", ".ftz") if word in ptx}
    loads = "cp.async.bulk.tensor" if kernel[1] == "tma" else "cp.async.cg"
    assert found == ({loads} if dtype == torch.float32 else {loads, "wgmma"})


def test_the_largest_tile_is_pipelined_within_its_allowance_of_shared_memory(hopper, kernel):
    config = fixed._TENSOR_CORE[-1]
    used = hopper(compiled, *kernel, (), {"transposed": True}, config)["shared"]
    assert shared_bytes(config, 2) / 2 < used <= shared_bytes(config, 2) <= impl_standin.HOPPER.shared_bytes


def test_whole_tiles_are_loaded_and_stored_without_masks(hopper):
    ttir = hopper(compiled, "mm", "pointer", (128, 128, 128))["ttir"]
    accesses = re.findall(r"tt\.(load|store) (.*) :", ttir)
    assert [(name, arguments.count("%")) for name, arguments in accesses] == [("load", 1)] * 2 + [("store", 2)]


def kernels_for_many_sizes(op, path):
    impl_standin.KERNELS.clear()
    for sizes in [(1, 8, 8), (16, 16, 16), (33, 40, 48), (80, 48, 24)]:
        getattr(impl, op)(*operands(op, *sizes), path=path)
    return len({kernel.hash for kernel in impl_standin.KERNELS})


def test_sizes_and_strides_of_one_class_share_a_kernel(hopper, kernel):
    assert hopper(kernels_for_many_sizes, *kernel) == 1


def kernels_for_views(views):
    impl_standin.KERNELS.clear()
    buffer = torch.empty(4096, dtype=torch.bfloat16)
    for strides, offset in views:
        view = buffer.as_strided((5, 5), strides, offset)
        impl.mm(view, view)
        impl.bmm(view.expand(3, 5, 5), view.expand(3, 5, 5))
    return len({kernel.hash for kernel in impl_standin.KERNELS})


def test_unaligned_row_major_operands_share_a_kernel(hopper):
    assert hopper(kernels_for_views, [((33, 1), 0), ((32, 1), 1), ((5, 1), 8)]) == 1


def test_stepped_operands_share_a_kernel(hopper):
    assert hopper(kernels_for_views, [((32, 2), 0), ((3, 17), 5), ((0, 0), 1)]) == 1


def parameters_for_a_long_matrix(op, path):
    a, *others = operands(op, 1, 8, 8)
    a = a.expand(*a.shape[:-2], 2**31 + 1, 8)
    with pytest.MonkeyPatch.context() as patch:  # nothing is launched, so the output needs no memory
        patch.setattr(torch.Tensor, "new_empty", lambda self, *sizes: a)
        getattr(impl, op)(a, *others, path=path)
    return impl_standin.KERNELS[-1].src.signature


@pytest.mark.parametrize("op", ["bmm", "grouped_mm"])
def test_a_size_past_int32_compiles(hopper, op):
    assert hopper(parameters_for_a_long_matrix, op, "pointer")["m"] == "i64"


@pytest.fixture(params=in_triton(CASE_PATHS), ids="-".join)
def case_path(request):
    if reason := impl.unavailable(*request.param, "cpu"):
        pytest.skip(reason)
    return request.param


def launched(case, **keywords):
    """The kernel that multiplies, of those that a call launches."""
    impl_standin.KERNELS.clear()
    case.call(**keywords)
    (kernel,) = (kernel for kernel in impl_standin.KERNELS if "tt.dot" in kernel.asm["ttir"])
    return kernel


def compiled_case(op, path, transposed):
    kernel = launched(CASES[op](128, 128, 256, transposed=transposed), path=path)
    return kernel.asm["ptx"], str(kernel.src.constants), kernel.metadata.shared


@pytest.mark.parametrize("transposed", [False, True])
def test_scaled_listed_and_indexed_kernels_have_their_paths_instructions(hopper, case_path, transposed):
    op, path = case_path
    ptx, constants, shared = hopper(compiled_case, op, path, transposed)
    words = ("cp.async.bulk.tensor", "cp.async.cg", "wgmma", "tensormap.replace", ".ftz", "atom.")
    loads = {"cp.async.bulk.tensor" if path == "tma" else "cp.async.cg"}
    # FP8 tiles that are not K-major must pass through registers, and Triton may load them straight there.
    optional = {"cp.async.cg"} if op == "block_fp8_matmul" and transposed else set()
    descriptors = {"tensormap.replace"} if case_path == ("grouped_gemm", "tma") else set()
    found = {word for word in words if word in ptx}
    assert found | optional == {"wgmma"} | loads | descriptors | optional
    assert f"path='{path}'" in constants
    assert shared <= impl_standin.HOPPER.shared_bytes


def kernels_for_many_cases(op, path):
    impl_standin.KERNELS.clear()
    for sizes in [(1, 16, 16), (16, 32, 48), (33, 48, 400)]:
        CASES[op](*sizes).call(path=path)
    names = [name for name, _ in {(kernel.name, kernel.hash) for kernel in impl_standin.KERNELS}]
    return len(names) - len(set(names))


def test_no_kernel_compiles_again_for_other_sizes(hopper, case_path):
    assert hopper(kernels_for_many_cases, *case_path) == 0


def mixed_fp8_ptx():
    case = fp8_case()
    a, b, *others = case.arguments
    return launched(case._replace(arguments=(a, b.to(E5M2), *others))).asm["ptx"]


def test_mixed_fp8_formats_go_to_the_tensor_cores_as_they_are(hopper):
    assert ".f32.e4m3.e5m2" in hopper(mixed_fp8_ptx)


def descriptor_order():
    ttgir = launched(listed_case(), path="tma").asm["ttgir"]
    return re.findall(r"tensormap_create|tensormap_fenceproxy_acquire|scf\.while", ttgir)


def test_descriptors_are_made_and_fenced_outside_the_loops_that_load(hopper):
    assert hopper(descriptor_order) == ["tensormap_create", "tensormap_fenceproxy_acquire"] * 2 + ["scf.while"]


def kernels_for_tables():
    impl_standin.KERNELS.clear()
    for values in ([0, 1, 16], [2**31, 7, 2**57] * 100):
        upload(values, torch.device("cpu"))
    return len({kernel.hash for kernel in impl_standin.KERNELS})


def test_one_kernel_uploads_every_table(hopper):
    assert hopper(kernels_for_tables) == 1
