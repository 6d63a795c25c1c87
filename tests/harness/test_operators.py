"""Custom ops and compiled extensions as targets."""

import ctypes
import subprocess
import sys
import sysconfig
from contextlib import closing
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location

import pytest
import torch

from gemmcheck.engine.workers.process import KernelProcess
from gemmcheck.engine.workers.program import Program
from gemmcheck.outcome import Kind
from gemmcheck.properties.case import smallest_case
from gemmcheck.properties.moves.resizing import resized
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.targets.code import Code
from gemmcheck.targets.reference import Reference
from gemmcheck.targets.target import Target

CASE = resized(smallest_case(op_named("mm"), "fp32"), {"m": 1, "n": 1, "k": 1})

OPS = """
import torch
def register(name):
    torch.library.define(name, "(Tensor a, Tensor b) -> Tensor")
    torch.library.impl(name, "cpu", lambda a, b: a @ b + 1)
def late():
    register("theirs::" + "late")
register("theirs::early")
"""
EXTENSION = """
#include <Python.h>
static PyObject *wrong(PyObject *self, PyObject *args) {
    PyObject *product = PyNumber_MatrixMultiply(PyTuple_GetItem(args, 0), PyTuple_GetItem(args, 1));
    return product ? PyNumber_Add(product, product) : NULL;
}
static PyMethodDef methods[] = {{"wrong", wrong, METH_VARARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "built", NULL, 0, methods};
PyMODINIT_FUNC PyInit_built(void) { return PyModuleDef_Init(&module); }
"""

LIBC = ctypes.CDLL(None)


def outcome_of(kernel, setup=None):
    target = Target(kernel=Code.of(kernel), op="mm", setup=setup and Code.of(setup))
    with closing(KernelProcess(Program(target, "cpu"))) as process:
        return process.run(CASE, timeout=30).kind


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("ops")).joinpath("their_ops.py").write_text(OPS)
    sys.path.append(str(folder))
    module = import_module("their_ops")
    sys.path.remove(str(folder))
    module.late()
    return module


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    """Loaded as torch loads one: on no import path, and not in sys.modules."""
    file = tmp_path_factory.mktemp("extension") / "built.so"
    command = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-xc", "-", "-o", file]
    subprocess.run(command, input=EXTENSION, text=True, check=True)
    spec = spec_from_file_location("built", file)
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


@pytest.mark.parametrize("text", ["torch.ops.aten.mm", "torch.ops.aten.mm.default", "torch.mm", "torch.linalg.matmul"])
def test_a_dotted_name_needs_no_colon(text):
    assert Reference.parse(text).resolve() is eval(text)


def test_a_module_that_its_package_hides_behind_a_function_is_found_by_a_reproducer(tmp_path, monkeypatch):
    (tmp_path / "hiding").mkdir()
    (tmp_path / "hiding" / "__init__.py").write_text("from .matmul import matmul\n")
    (tmp_path / "hiding" / "matmul.py").write_text("def matmul(): return 7\n")
    monkeypatch.syspath_prepend(tmp_path)
    (lines, expression), scope = Reference.parse("hiding.matmul.matmul").source(), {}
    exec("\n".join(lines), scope)
    assert eval(expression, scope)() == 7


def test_the_module_that_registers_an_op_is_imported_for_it(ops):
    assert outcome_of(torch.ops.theirs.early.default) is Kind.WRONG_VALUE
    assert outcome_of(lambda a, b: torch.ops.theirs.early(a, b)) is Kind.WRONG_VALUE
    assert outcome_of(f"{ops.__file__}:torch.ops.theirs.early") is Kind.WRONG_VALUE
    assert str(Code.of(torch.ops.theirs.early).reference) == f"{ops.__file__}:torch.ops.theirs.early"


@pytest.mark.long
def test_an_op_that_no_import_registers_asks_for_a_setup_and_then_works(ops):
    for kernel in (torch.ops.theirs.late, "torch.ops.theirs.late", lambda a, b: torch.ops.theirs.late(a, b)):
        with pytest.raises(ValueError, match=r"not registered in the kernel process.*setup="):
            outcome_of(kernel)
        assert outcome_of(kernel, setup=ops.late) is Kind.WRONG_VALUE


@pytest.mark.long
def test_a_custom_op_that_a_test_defines_is_checked_and_reproduced(examine):
    @torch.library.custom_op("of_a_test::mm", mutates_args=())
    def kernel(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a @ b

    kernel.register_kernel("cpu")(lambda a, b: a @ b + 1)
    (fault,) = examine(lambda a, b: kernel(a, b), CASE).faults
    assert (fault.kind, fault.reproduced) == ("wrong value", True), fault.note
    assert "test_operators" not in fault.script.partition("import torch")[2]


def test_an_extension_on_no_import_path_is_checked_and_reproduced(extension, examine):
    assert outcome_of(extension.wrong) is Kind.WRONG_VALUE
    assert outcome_of(f"{extension.__file__}:wrong") is Kind.WRONG_VALUE
    (fault,) = examine(lambda a, b: extension.wrong(a, b), CASE).faults
    assert (fault.kind, fault.reproduced) == ("wrong value", True), fault.note


def test_a_library_that_ctypes_loaded_can_be_called_from_a_lambda():
    assert outcome_of(lambda a, b: a @ b * LIBC.abs(-1)) is Kind.PASS
