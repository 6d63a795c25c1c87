"""Both paths of `skinny_mm` compile for Hopper, to the instructions that they promise."""

import re

import impl_standin
import pytest
from impl_child import child
from impl_cuda import ptx_of
from impl_standin import HOPPER
from skinny_operands import operands

from gemmcheck.impl.cuda import nvrtc
from gemmcheck.impl.skinny import cuda_path, ops

GLOBAL_ACCESS = re.compile(r"ld\.global|st\.global|cp\.async\.c[ag]")


def stand_in():
    impl_standin.install()
    ops.card_of = lambda op, a: HOPPER


@pytest.fixture(scope="module")
def hopper():
    with child(stand_in) as run:
        yield run


def triton_kernel(config, pdl):
    ops.skinny_mm(*operands(), path="triton", config=config, pdl=pdl)
    kernel = impl_standin.KERNELS[-1]
    return kernel.asm["ptx"], kernel.metadata.launch_pdl


@pytest.mark.parametrize("config", ops.shipped_configs("triton"), ids=str)
def test_triton_pipelines_both_operands_after_its_wait(hopper, config):
    ptx, starts_early = hopper(triton_kernel, config, True)
    assert starts_early
    assert ptx.index("griddepcontrol.wait") < GLOBAL_ACCESS.search(ptx).start()
    assert {word for word in ("cp.async.cg", "ld.global", "cp.async.bulk.tensor", ".ftz") if word in ptx} == {
        "cp.async.cg"
    }


def test_triton_starts_early_only_on_request(hopper):
    ptx, starts_early = hopper(triton_kernel, None, False)
    assert not starts_early
    assert "griddepcontrol" not in ptx


def triton_kernels_for_many_sizes():
    impl_standin.KERNELS.clear()
    for sizes in [(1, 1, 8), (16, 16, 16), (7, 33, 128)]:
        out, a, b = operands(*sizes)
        for layout in (out, out.T.contiguous().T):
            ops.skinny_mm(layout, a, b, path="triton")
    return len({kernel.hash for kernel in impl_standin.KERNELS})


def test_sizes_and_output_layouts_share_a_triton_kernel(hopper):
    assert hopper(triton_kernels_for_many_sizes) == 1


@pytest.mark.parametrize("tokens", [8, 16])
@pytest.mark.parametrize("config", ops.shipped_configs("cuda"), ids=str)
def test_the_cuda_source_compiles_to_its_own_instructions(config, tokens, tmp_path):
    ptx = ptx_of(cuda_path.source(), cuda_path.options(config, tokens, HOPPER), tmp_path)
    promised = {
        f".entry {cuda_path.KERNEL_NAME}(",
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32",
        "mbarrier.try_wait",
        "cp.async.cg",
        "griddepcontrol.launch_dependents",
    }
    forbidden = {"cp.async.bulk.tensor", ".ftz", "ld.global.nc", ".local", "atom."}
    assert {word for word in promised | forbidden if word in ptx} == promised
    assert ptx.index("griddepcontrol.wait") < GLOBAL_ACCESS.search(ptx).start()
    assert re.findall(r"^\s*\.param \.[ub](\d+)", ptx, re.MULTILINE) == ["64"] * 12  # as the launcher packs them


def test_a_compiler_error_shows_its_log():
    if reason := nvrtc.why_cannot_compile(90):
        pytest.skip(reason)
    with pytest.raises(RuntimeError, match="no such type"):
        nvrtc.compile_source("#error no such type", ["--gpu-architecture=sm_90"])
