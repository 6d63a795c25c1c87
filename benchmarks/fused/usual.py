"""KernelBench's own test, of one entry: one shape, five trials, the forward alone, and `allclose`.

    python -m benchmarks.fused.usual ENTRY FILE.py DEVICE

The exit status is 0 if it passes. It has a process to itself, since a fault may crash it.
"""

import re
import runpy
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .catalog import ENTRIES, Entry

SIZES = {"m": 128, "k": 256, "n": 256, "i": 128, "g": 16, "p": 64, "e": 128}
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_WEIGHTS = ("w", "down")


def draw(entry: Entry, sizes: dict[str, int], device: str) -> Iterator[torch.Tensor]:
    """From `torch.rand`, but weights are as `nn.Linear` makes them, as in KernelBench's problems."""
    for name, dims, limit in re.findall(r"(\w+)\[(.*?)\](?::int64<(\w+))?", entry.inputs):
        shape = [int(times or 1) * sizes[size] for times, size in re.findall(r"(?:(\d+)\*)?([a-z]+)", dims)]
        if limit:
            yield torch.randint(sizes[limit], shape).to(device)
        else:
            values = (2 * torch.rand(shape) - 1) / shape[-1] ** 0.5 if name in _WEIGHTS else torch.rand(shape)
            yield values.to(device, DTYPES[entry.dtype])


def passes(entry: Entry, fused: Callable[..., Any], plain: Callable[..., Any], device: str) -> bool:
    tolerance = 1e-4 if entry.dtype == "fp32" else 1e-2
    torch.manual_seed(42)
    first = list(draw(entry, SIZES, device))
    names = re.findall(r"(\w+)\[", entry.inputs)
    for _ in range(5):
        # A model keeps its weights from one trial to the next.
        drawn = zip(names, first, draw(entry, SIZES, device), strict=True)
        inputs = [kept if name in _WEIGHTS else fresh for name, kept, fresh in drawn]
        expected, actual = (out if isinstance(out, tuple) else (out,) for out in (plain(*inputs), fused(*inputs)))
        for right, given in zip(expected, actual, strict=True):
            if right.shape != given.shape or not torch.allclose(right, given, atol=tolerance, rtol=tolerance):
                return False
    return True


def main(name: str, file: str, device: str) -> int:
    if device == "cpu":
        import gemmcheck.interpreter  # noqa: F401
    defined = runpy.run_path(file, run_name="k")  # Triton puts the module's name in its symbols
    return int(not passes(ENTRIES[name], defined["fused"], defined["plain"], device))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
