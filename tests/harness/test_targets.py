"""Targets as they come, and the promise never to check other code than the user meant."""

from functools import partial

import faulty
import pytest
import torch
import triton
import triton.language as tl

import gemmcheck
from gemmcheck.reports.results import Status
from gemmcheck.targets.source import source_of

FP32 = gemmcheck.Domain(dtypes="fp32")


def off_by(a, b, *, amount):
    return faulty.right(a, b) + amount


def a_local_triton_kernel():
    @triton.autotune([triton.Config({"ADD": 1}), triton.Config({"ADD": 2})], key=["size"])
    @triton.jit
    def spoil(out, size, ADD: tl.constexpr):
        tl.store(out, tl.load(out) + ADD, mask=size > 4)

    def launch(a, b):
        out = faulty.right(a, b)
        if out.numel():
            spoil[(1,)](out, len(b))
        return out

    return launch


def a_closure(amount):
    wrong, right = (lambda a, b: off_by(a, b, amount=amount)), (lambda a, b: faulty.right(a, b))  # noqa: F841
    return wrong


@pytest.mark.parametrize(
    "make",
    [
        lambda: partial(faulty.reads_past_a),
        lambda: a_closure(2),
        lambda: partial(off_by, amount=1),
        a_local_triton_kernel,
    ],
    ids=["partial", "lambda", "keywords", "local triton"],
)
@pytest.mark.long
def test_a_callable_with_no_name_is_checked_and_gets_a_working_reproducer(search, make):
    (fault,) = search(make(), stop_at_fault=True).faults
    assert (fault.kind, fault.reproduced) == ("wrong value", True), fault.note
    assert "import test_targets" not in fault.script


@pytest.mark.parametrize(
    "kernel", [torch.mm, torch.ops.aten.mm, torch.ops.aten.mm.default, "torch:matmul"], ids=range(4)
)
def test_a_function_of_torch_is_a_target(search, kernel):
    assert search(kernel).status is Status.VERIFIED


def test_a_library_built_from_source_is_still_imported_by_name(monkeypatch):
    monkeypatch.setattr(triton, "__file__", "/home/me/triton/python/triton/__init__.py")
    assert source_of(lambda: triton.cdiv(3, 2))[0] == ["import triton"]


@pytest.mark.long
def test_an_object_with_no_source_is_checked_and_its_reproducer_says_what_it_lacks(search):
    class Layer(torch.nn.Module):
        def forward(self, a, b):
            return faulty.zeros(a, b)

    layer = Layer()
    layer.register_buffer("weight", torch.ones(1))
    (fault,) = search(layer, stop_at_fault=True).faults
    assert fault.reproduced is False
    assert "no source was found" in fault.note


@pytest.mark.parametrize(
    ("owner", "name", "value", "named"),
    [
        (faulty, "BLOCK", 0, "faulty.BLOCK is 0 in your process, but 64"),
        (faulty, "right", faulty.zeros, "faulty.right is zeros"),
    ],
)
def test_a_patch_that_would_not_travel_stops_the_check(monkeypatch, owner, name, value, named):
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(ValueError, match=f"{named}.*setup="):
        gemmcheck.verify(faulty.blocked, "mm")


class Layer:
    def __call__(self, a, b):
        return self.product(a, b)

    def product(self, a, b):
        return self.launch(a, b)

    @staticmethod
    def launch(a, b):
        return faulty.blocked(a, b)


def call_with(kernel, a, b):
    return kernel(a, b)


@pytest.mark.parametrize(
    "kernel", [partial(call_with, faulty.blocked), Layer(), Layer().product], ids=["partial", "object", "method"]
)
def test_a_patch_behind_an_argument_or_another_method_stops_the_check(monkeypatch, kernel):
    monkeypatch.setattr(faulty, "BLOCK", 0)
    with pytest.raises(ValueError, match="BLOCK is 0 in your process"):
        gemmcheck.verify(kernel, "mm", domain=FP32)


def test_a_precision_flag_that_would_not_travel_stops_the_check():
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    try:
        with pytest.raises(ValueError, match="allow_bf16_reduced_precision_reduction is False in your process"):
            gemmcheck.verify(torch.mm, "mm")
    finally:
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = True


def test_a_setup_makes_the_patch_in_the_kernel_process_and_in_the_reproducer():
    with pytest.raises(gemmcheck.FaultFound, match="fails in a fresh process"):
        gemmcheck.verify(faulty.blocked, "mm", domain=FP32, setup=lambda: setattr(faulty, "BLOCK", 0))


def test_in_process_a_patch_holds_and_the_kernel_is_called_here(monkeypatch):
    calls = []
    monkeypatch.setattr(faulty, "right", lambda a, b: calls.append(a) or a @ b)
    gemmcheck.verify(faulty.blocked, "mm", domain=FP32, in_process=True)
    assert len(calls) >= 32


@pytest.mark.long
def test_a_kernel_in_a_main_script_is_checked(run, tmp_path):
    (tmp_path / "script.py").write_text(
        "import gemmcheck\n"
        "SCALE = 2\n"
        "def doubled(a, b):\n"
        "    return a @ b * SCALE\n"
        "gemmcheck.verify(doubled, 'mm', device='cpu', profile='quick', domain=gemmcheck.Domain(dtypes='fp32'))\n"
    )
    status, output = run("script.py")
    assert status == 1
    assert "is 2, but should be 1" in output
    assert "(fails in a fresh process)" in output
    assert len(list((tmp_path / "gemmcheck-out").glob("repro_*.py"))) == 1


@pytest.mark.parametrize("file", ["03-matmul.py", "select.py", "with space/my_kernel.py", "package/kernels.py"])
@pytest.mark.long
def test_a_file_of_any_name_is_loaded_and_reproduced(search, tmp_path, file):
    path = tmp_path / file
    path.parent.mkdir(exist_ok=True)
    (path.parent / "beside.py").write_text("SCALE = 2\n")
    if in_package := path.parent.name == "package":
        (path.parent / "__init__.py").touch()
    path.write_text(f"from {'.' * in_package}beside import SCALE\ndef matmul(a, b):\n    return a @ b * SCALE\n")
    (fault,) = search(f"{path}:matmul", stop_at_fault=True).faults
    assert fault.reproduced, fault.note


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"kernel": 3}, "3 is neither a function"),
        ({"kernel": lambda a: a}, r"takes \(a\), but mm is called with \(a, b\)"),
        ({"op": "matmul"}, "unknown op 'matmul'"),
        ({"profile": "fast"}, "unknown profile 'fast'"),
        ({"timeout": 0}, "timeout is 0"),
        ({"shapes": ["16x64"]}, "cannot read the sizes '16x64'"),
        ({"setup": lambda: 1 / 0}, "setup .* raised ZeroDivisionError"),
    ],
)
def test_a_bad_argument_is_a_value_error_and_no_fault(arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        gemmcheck.verify(**{"kernel": faulty.right, "op": "mm"} | arguments)
