"""compute-sanitizer's view of every path. Run as a script, this file is the program that it watches."""

import os
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

from gemmcheck import impl
from gemmcheck.plan.leads import draw
from gemmcheck.properties import tensors
from gemmcheck.properties.extent import Extent
from gemmcheck.targets.builtin import PATHS, builtin_target

CASES = 8
PLANTED = "planted"
RUNS = [("memcheck", op, path) for op in PATHS for path in PATHS[op]]
RUNS += [("racecheck", "skinny_mm", path) for path in ("cuda", "cuda+pdl")]

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")]


def sanitize(tool, *arguments):
    # With no caching allocator, each tensor's memory ends where the tensor does.
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "PYTHONPATH": path}
    options = [f"--tool={tool}", "--error-exitcode=9", "--report-api-errors=no", "--target-processes=application-only"]
    # By default it waits 10 s for the first CUDA call and then hangs, and on a busy machine imports take longer.
    options += ["--launch-timeout=500", "--max-connections=64"]
    options += ["--padding=4096"] if tool == "memcheck" else []
    done = subprocess.run(
        ["compute-sanitizer", *options, sys.executable, __file__, *arguments],
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    output = done.stdout + done.stderr
    if "Device not supported" in output:
        pytest.skip("compute-sanitizer does not support this device")
    return done.returncode, output


@pytest.mark.parametrize(("tool", "op", "path"), RUNS)
def test_the_sanitizer_finds_nothing(tool, op, path):
    if reason := impl.unavailable(op, path.partition("+")[0], "cuda"):
        pytest.skip(reason)
    status, output = sanitize(tool, op, path)
    assert (status, f"ran {CASES} cases" in output) == (0, True), output[:6000]


def test_the_sanitizer_would_see_a_read_of_one_element_too_many():
    status, output = sanitize("memcheck", PLANTED)
    assert status != 0
    assert "Invalid __global__ read" in output


def on_the_card(value):
    """With no guards around it, which the sanitizer would take for memory that the kernel may touch."""
    if isinstance(value, list):
        return [on_the_card(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    empty = torch.tensor([], dtype=value.dtype, device="cuda")
    return empty.set_(value.untyped_storage().cuda(), value.storage_offset(), value.shape, value.stride())


def run_cases(op, path):
    target = builtin_target(op, path, "fixed")
    kernel, dtypes = target.load(), target.space.dtypes
    extent = Extent(size=200, long_k=3000, count=4, tiles=300)
    for turn in range(CASES):
        drawn = draw(target.space, dtypes[turn % len(dtypes)], extent, f"{op} {path} {turn}")
        # Every other case has operands that allow 16-byte loads.
        wanted = (case for case in drawn if not case.empty and (turn % 2 or allows_vectors(case)))
        (case,) = islice(wanted, 1, 2)
        kernel(*map(on_the_card, tensors(case)))
        torch.cuda.synchronize()
        print(case, flush=True)
    print(f"ran {CASES} cases")


def allows_vectors(case):
    places = [case.placement(operand) for operand in case.operands if operand.argument in ("a", "b")][:2]
    steps = [(n, x.itemsize) for x in places for n in (x.offset, *x.stride) if n != 1]
    return all(1 in x.stride and x.offset != 1 for x in places) and all(n * size % 16 == 0 for n, size in steps)


def read_too_far():
    @triton.jit
    def copy_one(source, to):
        tl.store(to, tl.load(source + 5))

    copy_one[(1,)](on_the_card(torch.ones(5)), on_the_card(torch.ones(1)))
    torch.cuda.synchronize()


if __name__ == "__main__":
    read_too_far() if sys.argv[1] == PLANTED else run_cases(*sys.argv[1:])
