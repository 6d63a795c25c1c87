import json
from pathlib import Path

import scaled_dots
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

SCRIPT = Path(__file__).with_name("interpreted_kernels.py")


def wrong_operations(run, *arguments):
    status, output = run("-W", "ignore", SCRIPT, *arguments, TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    assert status == 0, output
    return {name: result for name, result in json.loads(output.splitlines()[-1]).items() if result is not True}


def test_the_mended_interpreter_computes_as_a_gpu_does(run):
    assert wrong_operations(run, "mended") == {}


def test_the_interpreter_still_needs_mending(run):
    mended = {"arithmetic", "torch.bfloat16 dot", "tuned loop", "loop cast", "dot_scaled e4m3 scales"}
    assert mended <= wrong_operations(run).keys()


def test_the_mxfp4_example_compiles_for_hopper_to_the_steps_that_the_interpreter_follows():
    constants = {name: scaled_dots.EXAMPLE[name] for name in ("TILE", "BLOCKS")}
    types = dict.fromkeys(("a", "b", "a_scale", "b_scale"), "*u8") | dict.fromkeys(("m", "n", "k_bytes"), "i32")
    types |= {"out": "*bf16", "strides": (("i32", "i32"),) * 4} | dict.fromkeys(constants, "constexpr")
    source = ASTSource(scaled_dots.EXAMPLE["_matmul"], types, constants)
    steps = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ttgir"].splitlines()
    assert sum("arith.mulf" in step and "xbf16" in step for step in steps) >= 2
    # A shift alone would leave the byte 0 at zero.
    assert any("arith.maxui" in step for step in steps) == bool(scaled_dots.LEAST_SCALE)
