"""The kernels' source, and each of their variants as machine code."""

import functools
import re
from importlib import resources
from typing import NamedTuple

import torch

from ..cuda import cubin_cache, driver
from ..frame.config import Config
from .arguments import ADDITION_BYTES, COPY_BYTES, HEADER_BYTES, PRODUCT_BYTES
from .layout import layout_of, read_size

PLAIN_THREADS = 256  # in a block of the kernels that copy and add
MOST_LISTED = 16  # products in one launch
_TYPES = {
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
}


class Variant(NamedTuple):
    """Everything that is compiled into the main kernel, beside a config's tile and stages."""

    a: torch.dtype
    b: torch.dtype
    out: torch.dtype
    a_turned: bool  # not contiguous along K
    b_turned: bool
    grouping: str

    @property
    def capacity(self) -> int:
        return MOST_LISTED if self.grouping == "LIST" else 1


class Program(NamedTuple):
    file: str
    name: str
    macros: tuple[str, ...]
    threads: int
    shared_bytes: int

    @property
    def options(self) -> list[str]:
        """The compiler's command line, which suits both NVRTC and nvcc."""
        return ["--gpu-architecture=sm_90a", "--std=c++17", "--ftz=false", "--generate-line-info", *self.macros]


@functools.cache
def source(name: str) -> str:
    """With the files that it includes in their places, so that a cache's key covers them."""
    text = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda found: source(found[1]), text, flags=re.MULTILINE)


@functools.cache
def multiplying(variant: Variant, config: Config) -> Program:
    a_type, b_type = (_TYPES[torch.bfloat16 if x == torch.float32 else x] for x in (variant.a, variant.b))
    return _program(
        "kernel.cu",
        "wgmma_kernel",
        variant.a.itemsize,
        variant.out,
        a_type=a_type,
        b_type=b_type,
        a_turned=int(variant.a_turned),
        b_turned=int(variant.b_turned),
        grouping=variant.grouping,
        block_m=config.block_m,
        block_n=config.block_n,
        stages=config.num_stages,
        capacity=variant.capacity,
        argument_bytes=HEADER_BYTES + variant.capacity * PRODUCT_BYTES,
        **layout_of(config, variant.a.itemsize, variant.out.itemsize)._asdict(),
    )


@functools.cache
def staging(itemsize: int, capacity: int) -> Program:
    size = 8 + capacity * COPY_BYTES
    return _program("stage.cu", "stage_kernel", itemsize, torch.bfloat16, capacity=capacity, argument_bytes=size)


@functools.cache
def adding(out: torch.dtype) -> Program:
    return _program("add_parts.cu", "add_parts_kernel", 2, out, argument_bytes=ADDITION_BYTES)


def _program(
    file: str,
    name: str,
    itemsize: int,
    out: torch.dtype,
    *,
    threads: int = PLAIN_THREADS,
    shared_bytes: int = 0,
    **own: object,
) -> Program:
    values = own | {"item_bytes": read_size(itemsize), "split": int(itemsize == 4)}
    values |= {"out_type": _TYPES[out], "out_bytes": out.itemsize, "threads": threads, "shared_bytes": shared_bytes}
    return Program(
        file, name, tuple(f"-D{key.upper()}={value}" for key, value in values.items()), threads, shared_bytes
    )


@functools.cache
def load(program: Program, device: int) -> driver.Kernel:
    code = cubin_cache.compiled(source(program.file), program.options)
    return driver.load(*code, program.name, device=device, threads=program.threads, shared_bytes=program.shared_bytes)
