"""What is a refusal, what is a slip, and what is not the kernel's doing at all. The kernels are model-written."""

import os
import subprocess
import threading

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from faulty import right

import gemmcheck
from gemmcheck.properties import Case

FP32 = gemmcheck.Domain(dtypes="fp32")
FAULT, REFUSAL = "FAULT", "COULD NOT VERIFY: refusal"


class Unsupported(Exception):
    pass


def unpacks_too_few(a, b):
    (_,) = a.shape


def parses_a_word(a, b):
    int("wide")


def looks_in_a_list(a, b):
    [16, 32].index(len(a))


def calls_a_helper_wrongly(a, b):
    right(a)


def misuses_numpy(a, b):
    np.broadcast_to(np.ones(3), 2)


def misuses_the_standard_library(a, b):
    threading.Semaphore(-1)


def views_wrongly(a, b):
    a.view(7, -1)


def joins_wrongly(a, b):
    torch.cat([a, b])


def transposes_by_mistake(a, b):
    torch.mm(a, b.T)


def mixes_dtypes(a, b):
    torch.nn.functional.linear(a.double(), b.T)


def cuts_k_for_a_special_kernel(a, b):
    torch._int_mm(a[:, :1].to(torch.int8), b.to(torch.int8))


def gives_an_op_no_schema(a, b):
    torch.ops.aten.mm(a, b, b, b)


def wraps_a_slip(a, b):
    try:
        range(0.5)
    except Exception as error:
        raise RuntimeError("the kernel failed") from error


def wraps_a_refusal(a, b):
    try:
        assert not len(a)
    except Exception as error:
        raise RuntimeError("the kernel failed") from error


def has_no_table_entry(a, b):
    try:
        {}[a.dtype]
    except KeyError:
        raise ValueError("no such dtype") from None


def has_its_own_error(a, b):
    raise Unsupported


def finds_itself_wrong(a, b):
    if not torch.equal(a @ b, a[:, 1:] @ b[1:]):
        raise RuntimeError("the kernel is off")


def _checks_when_compiled(a, b):
    torch._check(a.shape[1] % 2 == 0, lambda: "K must be even")
    return a @ b


def checks_when_compiled(a, b):
    return torch.compile(_checks_when_compiled, backend="eager")(a, b)


def misuses_torch_from_cpp(a, b):
    with torch._C.DisableTorchFunction():
        _narrow = torch._C._dispatch_find_schema_or_throw("aten::narrow", "")
        _call_boxed[0](_narrow, a, 1, 2, 64)


_call_boxed = [torch._C._dispatch_call_boxed]


def checks_with_torch(a, b):
    torch._check(len(a) > 99)


def adapts_a_special_kernel(a, b):
    return torch._int_mm(a, b)


def adapts_an_op_with_no_kernel_here(a, b):
    library = torch.library.Library("elsewhere", "FRAGMENT")
    library.define("mm(Tensor a, Tensor b) -> Tensor")
    return torch.ops.elsewhere.mm(a, b)


def adapts_an_extensions_function(a, b):
    from msgspec import _core

    return _core.convert(1, str)


@triton.jit
def _flawed(x, HOW: tl.constexpr):
    if HOW == "name":
        tl.zeroes((16,), tl.float32)
    if HOW == "method":
        tl.arange(0, 16).summ()
    if HOW == "keyword":
        tl.load(x, masked=True)
    tl.static_assert(HOW != "assertion", "not for these")


def in_triton(a, b, how):
    _flawed[(1,)](a, how)


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("unpacks_too_few", FAULT),
        ("parses_a_word", FAULT),
        ("looks_in_a_list", FAULT),
        ("calls_a_helper_wrongly", FAULT),
        ("misuses_numpy", FAULT),
        ("misuses_the_standard_library", FAULT),
        ("views_wrongly", FAULT),
        ("joins_wrongly", FAULT),
        ("transposes_by_mistake", FAULT),
        ("mixes_dtypes", FAULT),
        ("cuts_k_for_a_special_kernel", FAULT),
        ("gives_an_op_no_schema", FAULT),
        ("wraps_a_slip", FAULT),
        ("finds_itself_wrong", FAULT),
        ("misuses_torch_from_cpp", FAULT),
        ("checks_when_compiled", REFUSAL),
        ("in_triton(how=name)", FAULT),
        ("in_triton(how=method)", FAULT),
        ("in_triton(how=keyword)", FAULT),
        ("in_triton(how=assertion)", REFUSAL),
        ("wraps_a_refusal", REFUSAL),
        ("has_no_table_entry", REFUSAL),
        ("has_its_own_error", REFUSAL),
        ("checks_with_torch", REFUSAL),
        ("adapts_a_special_kernel", REFUSAL),
        ("adapts_an_op_with_no_kernel_here", REFUSAL),
        ("adapts_an_extensions_function", REFUSAL),
    ],
)
def test_only_a_deliberate_check_is_a_refusal(replay, name, verdict):
    status, output = replay(name)
    assert (status, verdict in output) == (1 if verdict == FAULT else 2, True), output


def builds_a_launcher(a, b):
    from triton.runtime.build import compile_module_from_src

    os.environ.pop("CC", None)
    os.environ["PATH"] = ""
    compile_module_from_src("int unheard_of;", "launcher")


def runs_nvcc(a, b):
    subprocess.run(["no-such-nvcc"], check=True)


def imports_late(a, b):
    import no_such_library  # noqa: F401


@pytest.mark.parametrize("name", ["builds_a_launcher", "runs_nvcc", "imports_late"])
def test_what_the_machine_lacks_is_not_the_kernels_fault(replay, name):
    status, output = replay(name)
    assert (status, "this machine lacks" in output) == (2, True), output


def guards_the_device(a, b):
    with torch.cuda.device(a.device):
        return right(a, b)


def test_nor_is_a_call_of_torch_cuda_on_a_cpu(replay):
    status, output = replay("guards_the_device")
    assert (status, "cannot run without a GPU" in output) == (2, True), output


def allocates(a, b):
    return torch.empty(2, 4).copy_(right(a, b))


def break_the_guards():
    from gemmcheck.properties.memory import guards

    guards.Guarded.alone = None


def test_a_failure_of_the_harness_during_a_call_is_not_the_kernels_fault():
    with pytest.raises(gemmcheck.CouldNotVerify, match="gemmcheck's own code failed"):
        gemmcheck.verify(allocates, "mm", domain=FP32, setup=break_the_guards)


def test_a_build_of_torch_for_rocm_is_refused_by_name():
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ValueError, match="built for ROCm"):  # noqa: PT012
        patch.setattr(torch.version, "hip", "7.0")
        gemmcheck.verify(right, "mm", device="cuda", in_process=True)


def test_the_last_line_names_what_was_refused(tmp_path, here):
    def choosy(a, b):
        assert a.dtype != torch.float16
        assert a.stride(-1) != 2
        return right(a, b)

    gemmcheck.verify(choosy, "mm", out=tmp_path / "own")
    last = here("report", "own")[1].splitlines()[-1]
    assert "100% of the plan ran; wholly refused: fp16; " in last
    assert "% of the other cases tried were refused" in last


def test_the_checks_of_a_tensor_descriptor_are_refusals(examine):
    def kernel(a, b):
        from triton.tools.tensor_descriptor import TensorDescriptor

        TensorDescriptor.from_tensor(a, [16, 16])

    job = examine(kernel, Case(op="mm", dtype="bf16", m=2, n=2, k=3))
    assert (job.faults, ["aligned" in reason for reason in job.refusals]) == ([], [True])
