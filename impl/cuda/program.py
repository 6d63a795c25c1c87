"""Hopper's kernels as source and as machine code."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import torch

from . import cubin_cache, driver, nvrtc

TYPES = {
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
}
_CAPABILITY = (9, 0)  # later cards have other instructions


class Program(NamedTuple):
    file: str  # within this package's parent
    name: str
    macros: tuple[str, ...]
    threads: int
    shared_bytes: int

    @property
    def options(self) -> list[str]:
        """The compiler's command line, which suits both NVRTC and nvcc."""
        return ["--gpu-architecture=sm_90a", "--std=c++17", "--ftz=false", "--generate-line-info", *self.macros]


def of(file: str, name: str, out: torch.dtype, threads: int, shared_bytes: int, **macros: object) -> Program:
    macros |= {"out_type": TYPES[out], "out_bytes": out.itemsize, "threads": threads, "shared_bytes": shared_bytes}
    return Program(
        file, name, tuple(f"-D{key.upper()}={value}" for key, value in macros.items()), threads, shared_bytes
    )


def why_cannot_run(path: str, card: str, capability: tuple[int, int]) -> str | None:
    """Why this card, or this installation, cannot run such a kernel, or None if it can."""
    if capability != _CAPABILITY:
        return "{} has compute capability {}.{}, and the {} path needs 9.0".format(card, *capability, path)
    return nvrtc.why_cannot_compile(90)


@functools.cache
def source(file: str | Path) -> str:
    """With the files that it includes in their places, so that a cache's key covers them."""
    at = Path(__file__).parents[1] / file
    text = at.read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda found: source(at.parent / found[1]), text, flags=re.MULTILINE)


@functools.cache
def load(program: Program, device: int) -> driver.Kernel:
    code = cubin_cache.compiled(source(program.file), program.options)
    return driver.load(*code, program.name, device=device, threads=program.threads, shared_bytes=program.shared_bytes)
