"""Kernels that compile, import or tune themselves when they are called."""

import fcntl
import importlib
import os
import signal
import sys
import threading
import time
import types
from contextlib import closing
from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime import Autotuner

from gemmcheck.engine.workers.process import KernelProcess
from gemmcheck.engine.workers.program import Program
from gemmcheck.engine.workers.spawner import head
from gemmcheck.executor.errors import classify
from gemmcheck.host import sanitizer
from gemmcheck.outcome import HarnessError, Kind
from gemmcheck.patches.autotuners import steer_autotuners
from gemmcheck.properties.case import smallest_case
from gemmcheck.properties.memory.guards import Allocations
from gemmcheck.properties.moves.resizing import resized
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.targets.code import Code
from gemmcheck.targets.fingerprint import check_same, fingerprint
from gemmcheck.targets.target import Target

CASE = resized(smallest_case(op_named("mm"), "fp32"), {"m": 1, "n": 1, "k": 1})
HERE = os.path.dirname(__file__)


def process_of(kernel):
    return closing(KernelProcess(Program(Target(kernel=Code.of(kernel), op="mm"), "cpu")))


def adds_one(graph, inputs):
    return lambda *args: [x + 1 for x in graph(*args)]


def product(a, b):
    return a @ b


class Layer(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, a, b):
        return a @ b * self.scale


def compiled_in_place():
    layer = Layer(1)
    layer.compile(backend=adds_one)
    return layer


def decorated():
    @torch.compile(backend=adds_one, dynamic=True, fullgraph=True)
    def kernel(a, b):
        return a @ b

    return lambda a, b: kernel(a, b)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.compile(product, backend=adds_one),
        lambda: torch.compile(torch.mm, backend=adds_one),
        lambda: torch.compile(Layer(1), backend=adds_one),
        compiled_in_place,
        decorated,
    ],
    ids=["function", "builtin", "module", "in place", "decorated"],
)
def test_a_compiled_kernel_is_still_compiled_when_sent_and_when_written_out(make, monkeypatch):
    monkeypatch.setattr("sys.meta_path", list(sys.meta_path))
    code, scope = Code.of(make()), {"torch": torch, "__name__": "builtins"}
    exec("\n".join(code.source[0]), scope)
    for kernel in (code.load(), eval(code.source[1], scope)):
        assert kernel(torch.ones(1, 1), torch.ones(1, 1)).item() == 2


def test_a_function_is_not_taken_for_its_compiled_form():
    with pytest.raises(ValueError, match="the kernel is compiled with backend='eager' in your process"):
        check_same(fingerprint(torch.compile(product, backend="eager")), fingerprint(product))


@pytest.mark.long
def test_compiling_is_not_timed_and_goes_on_past_the_recompile_limit():
    def slow(graph, inputs):
        time.sleep(0.7)
        return adds_one(graph, inputs)

    def kernel(a, b):
        with torch._dynamo.config.patch(recompile_limit=1):
            return torch.compile(product, backend=slow, dynamic=False)(a, b)

    with process_of(kernel) as process:
        outcomes = [process.run(replace(CASE, m=m), timeout=0.5) for m in (2, 3)]
    assert [(x.kind, x.compilations) for x in outcomes] == [(Kind.WRONG_VALUE, 1)] * 2


def test_what_is_allocated_after_a_graph_break_is_poisoned():
    allocate = torch.compiler.disable(lambda: torch.empty(4), recursive=False)
    with Allocations(torch.device("cpu")) as allocations:
        assert torch.compile(lambda: allocate(), backend="eager")().isnan().all()
    assert allocations.guarded


def test_a_compiler_that_breaks_down_is_no_refusal():
    with pytest.raises(RuntimeError) as raised:
        torch.compile(lambda x: x + 1, backend=lambda graph, inputs: 1 / 0)(torch.ones(1))
    assert classify(raised.value, domain_declared=False).kind is Kind.EXCEPTION


def test_an_import_inside_a_call_is_not_timed_but_a_hang_after_it_is(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time\ntime.sleep(0.8)\n")
    (tmp_path / "then_hangs.py").touch()
    monkeypatch.syspath_prepend(tmp_path)

    def kernel(a, b):
        __import__("slow_to_import" if len(a) == 1 else "then_hangs")
        time.sleep(60 * (len(a) > 1))
        return a @ b

    with process_of(kernel) as process:
        assert [process.run(replace(CASE, m=m), timeout=0.4).kind for m in (1, 2)] == [Kind.PASS, Kind.HANG]


def test_neither_nvrtc_nor_a_wait_for_a_lock_is_timed(tmp_path):
    (tmp_path / "nvrtc.py").write_text("import time\nnvrtcCompileProgram = time.sleep\n")

    def kernel(a, b):
        if len(a) == 1:  # the second call finds it imported
            sys.modules.pop("cuda.bindings.nvrtc", None)
            bindings = sys.modules["cuda.bindings"] = types.ModuleType("cuda.bindings")
            bindings.__path__ = [str(tmp_path)]
        importlib.import_module("cuda.bindings.nvrtc").nvrtcCompileProgram(0.6)
        with (tmp_path / "lock").open("w") as held, (tmp_path / "lock").open("w") as wanted:
            fcntl.flock(held, fcntl.LOCK_EX)
            threading.Timer(0.6, held.close).start()
            fcntl.flock(wanted, fcntl.LOCK_EX)
        return a @ b

    with process_of(kernel) as process:
        outcomes = [process.run(replace(CASE, m=m), timeout=0.4) for m in (1, 2)]
    assert [(outcome.kind, outcome.compiled_otherwise) for outcome in outcomes] == [(Kind.PASS, True)] * 2


def test_a_killed_build_leaves_no_lock(tmp_path):
    def kernel(a, b):
        from torch.utils.file_baton import FileBaton

        assert FileBaton(str(tmp_path / "lock")).try_acquire()
        os.killpg(0, signal.SIGTERM)

    with process_of(kernel) as process, pytest.raises(HarnessError, match="killed from outside"):
        process.run(CASE, timeout=5)
    deadline = time.monotonic() + 5
    while (tmp_path / "lock").exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_sanitizers_report_is_found_among_all_that_a_kernel_prints(tmp_path):
    (tmp_path / "log").write_bytes(b"\xff\n" * 2**20 + b"no newline========= Invalid __global__ read of size 4\n")
    with (tmp_path / "log").open("rb") as log:
        assert sanitizer.reported(head(log, 200_000)).where == "Invalid __global__ read"


def with_a_foreign_tuner(a, b):
    sys.path.append(HERE)
    from foreign_tuners import entry

    entry[(1,)](out := a @ b)
    return out


def test_a_case_decides_the_config_of_a_subclass_of_autotuner_behind_a_wrapper_that_remembers():
    with process_of(with_a_foreign_tuner) as process:
        outcomes = [process.run(replace(CASE, config=config), timeout=30) for config in (0, 1, 0, None)]
    assert [(x.is_pass, x.config, x.configs) for x in outcomes] == [(False, 0, 2), (True, 1, 2)] * 2


@pytest.mark.long
def test_a_reproducer_pins_the_config_of_such_a_tuner(examine):
    (fault,) = examine(with_a_foreign_tuner, replace(CASE, config=0)).faults
    assert fault.reproduced, fault.note


def test_steering_is_undone_for_a_tuner_that_was_defined_meanwhile():
    stock, (_, undo) = Autotuner.run, steer_autotuners([0])

    class Own(Autotuner):
        def run(self):
            return "own"

    undo()
    assert (Autotuner.run, Own.run(None)) == (stock, "own")


def test_the_configs_of_a_tuner_beneath_another_decorator_are_compared():
    @triton.heuristics({"EVEN": lambda args: True})
    @triton.autotune([triton.Config({"ADD": 1}), triton.Config({"ADD": 2})], key=[])
    @triton.jit
    def add(out, ADD: tl.constexpr, EVEN: tl.constexpr): ...

    before = fingerprint(add)
    add.fn.configs.pop()
    with pytest.raises(ValueError, match="configs"):
        check_same(fingerprint(add), before)
