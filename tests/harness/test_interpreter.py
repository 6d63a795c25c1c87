import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import python_forms
import scaled_dots
import specialised_kernels
import torch
import triton
import triton.language as tl
from faulty import right
from interpreted_kernels import argument_checks
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gemmcheck.properties import Case

SCRIPT = Path(__file__).with_name("interpreted_kernels.py")


def wrong_operations(run, *arguments):
    status, output = run("-W", "ignore", SCRIPT, *arguments, TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    assert status == 0, output
    return {name: result for name, result in json.loads(output.splitlines()[-1]).items() if result is not True}


def test_the_mended_interpreter_computes_as_a_gpu_does(run):
    assert wrong_operations(run, "mended") == {}


def test_the_interpreter_still_needs_mending(run):
    mended = {"arithmetic", "torch.bfloat16 dot", "tuned loop", "dot_scaled e4m3 scales", *python_forms.FORMS}
    assert mended | dict(argument_checks()).keys() <= wrong_operations(run).keys()


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", python_forms.FORMS)
def test_the_compiler_gives_each_form_of_python_the_value_that_the_interpreter_must(name):
    form, expected = python_forms.FORMS[name]
    source = ASTSource(python_forms.store, {"out": "*i64", "FORM": "constexpr"}, {"FORM": form})
    code = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ttir"]
    stored = re.search(r"tt\.store \S+, (\S+)", code)[1]
    assert f"{stored} = arith.constant dense<{expected}>" in code


def test_a_launch_fails_under_the_interpreter_just_where_it_does_not_compile(run, monkeypatch):
    status, output = run("-W", "ignore", specialised_kernels.__file__, TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    assert status == 0, output
    interpreted = dict(zip(map(repr, specialised_kernels.LAUNCHES), json.loads(output.splitlines()[-1]), strict=True))
    hopper = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", hopper)

    def folded(*arguments):
        code = specialised_kernels.use.run(*arguments, grid=(1,), warmup=True).asm["ttir"]
        stored = re.search(r"tt\.store \S+, (\S+)", code)[1]
        return (constant := re.search(rf"{stored} = arith.constant (\S+)", code)) and int(constant[1])

    for launch in specialised_kernels.LAUNCHES:
        compiled, result = specialised_kernels.outcome(folded, *launch), interpreted[repr(launch)]
        assert isinstance(result, int) if compiled is None else result == compiled, launch
    assert "no attribute 'to'" in interpreted["('method', 1)"]
    assert [interpreted[repr((how, n))] for how in ("width", "division") for n in (1, 2)] == [-56, 400, -2, -1]


@triton.jit
def _widen(out, n, TALKS: tl.constexpr):
    if TALKS:
        print(f"n is {n}", out)
    tl.store(out, n.to(tl.int64))


def widens_its_rows(a, b, talks=False):
    _widen[(1,)](torch.empty(1, dtype=torch.int64), len(a), talks)
    return right(a, b)


@pytest.mark.long
def test_a_method_of_a_size_is_a_fault_where_that_is_1_in_the_call_and_in_the_reproducer(examine):
    (fault,) = examine(widens_its_rows, Case(op="mm", dtype="fp32", m=1, n=2, k=2), device="cpu").faults
    assert (fault.kind, fault.reproduced) == ("exception", True), fault.note


def test_it_passes_at_other_sizes_even_with_pythons_print(replay):
    status, output = replay("widens_its_rows(talks=True)")
    assert status == 0, output


@tl.core._aggregate
class _Cell:
    at: tl.tensor

    @triton.constexpr_function
    def __init__(self, at):
        self.at = at

    @triton.jit
    def clear(self):
        tl.store(self.at, 0)


@triton.jit
def _clear(out):
    _Cell(out).clear()


def uses_an_aggregate(a, b):
    _clear[(1,)](torch.empty(1))
    return right(a, b)


def test_a_method_that_an_aggregate_lacks_only_under_the_interpreter_is_no_fault(replay):
    status, output = replay("uses_an_aggregate")
    assert status != 1, output


@triton.jit
def _copy(source, out, m, n, HOW: tl.constexpr):
    rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    inside = rows < m and not columns >= n
    values = tl.load(source + min(rows, m - 1) * n + max(min(columns, n - 1), 0))
    if HOW == "either":  # to Python, the first operand
        inside = inside or rows < m
    elif HOW == "guarded_load":  # Python would stop at the first operand
        inside = inside and (m > 0 or tl.load(source + m * n) != 7)
    elif HOW == "min":  # to Python, the second operand
        values = min(values - 1, values)
    elif HOW == "misfit":
        inside = inside and tl.arange(0, 2)[:, None] < m
    tl.store(out + rows * n + columns, values, inside)


def copied(a, b, how):
    product = right(a, b)
    source, out = (torch.empty(product.shape) for _ in range(2))
    _copy[(1,)](source.copy_(product), out, *product.shape, how)
    return out


def test_a_right_kernel_with_pythons_logic_on_tensors_passes(replay):
    status, output = replay("copied(how=right)")
    assert status == 0, output
    assert "hazard" not in output.lower()


@pytest.mark.parametrize(
    ("how", "said"), [("either", "Stray write"), ("guarded_load", "Stray read"), ("min", "Wrong value")]
)
def test_a_fault_that_pythons_meaning_would_hide_is_found(replay, how, said):
    status, output = replay(f"copied(how={how})", strict=True)
    assert status == 1, output
    assert output.startswith(said), output


def test_operands_of_and_that_do_not_fit_are_the_kernels_fault(replay):
    status, output = replay("copied(how=misfit)")
    assert (status, output.startswith("Exception"), "incompatible dimensions" in output) == (1, True, True), output


def test_the_mxfp4_example_compiles_for_hopper_to_the_steps_that_the_interpreter_follows():
    constants = {name: scaled_dots.EXAMPLE[name] for name in ("TILE", "BLOCKS")}
    types = dict.fromkeys(("a", "b", "a_scale", "b_scale"), "*u8") | dict.fromkeys(("m", "n", "k_bytes"), "i32")
    types |= {"out": "*bf16", "strides": (("i32", "i32"),) * 4} | dict.fromkeys(constants, "constexpr")
    source = ASTSource(scaled_dots.EXAMPLE["_matmul"], types, constants)
    steps = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ttgir"].splitlines()
    assert sum("arith.mulf" in step and "xbf16" in step for step in steps) >= 2
    # A shift alone would leave the byte 0 at zero.
    assert any("arith.maxui" in step for step in steps) == bool(scaled_dots.LEAST_SCALE)
