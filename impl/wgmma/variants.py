"""What is compiled into each of the path's three kernels."""

import functools
from typing import NamedTuple

import torch

from ..cuda import program
from ..cuda.program import TYPES, Program
from ..frame.config import Config
from .arguments import ADDITION_BYTES, COPY_BYTES, HEADER_BYTES, PRODUCT_BYTES
from .layout import layout_of, read_size

PLAIN_THREADS = 256  # in a block of the kernels that copy and add
MOST_LISTED = 16  # products in one launch


class Variant(NamedTuple):
    """Of the main kernel, beside a config's tile and stages."""

    a: torch.dtype
    b: torch.dtype
    out: torch.dtype
    a_turned: bool  # not contiguous along K
    b_turned: bool
    grouping: str
    gathers: bool = False

    @property
    def capacity(self) -> int:
        return MOST_LISTED if self.grouping == "LIST" else 1


@functools.cache
def multiplying(variant: Variant, config: Config) -> Program:
    a_type, b_type = (TYPES[torch.bfloat16 if x == torch.float32 else x] for x in (variant.a, variant.b))
    return program.of(
        "wgmma/kernel.cu",
        "wgmma_kernel",
        variant.out,
        a_type=a_type,
        b_type=b_type,
        a_turned=int(variant.a_turned),
        b_turned=int(variant.b_turned),
        grouping=variant.grouping,
        gathers=int(variant.gathers),
        block_m=config.block_m,
        block_n=config.block_n,
        stages=config.num_stages,
        capacity=variant.capacity,
        argument_bytes=HEADER_BYTES + variant.capacity * PRODUCT_BYTES,
        **_reading(variant.a.itemsize),
        **layout_of(config, variant.a.itemsize, variant.out.itemsize, variant.gathers)._asdict(),
    )


@functools.cache
def staging(itemsize: int, capacity: int) -> Program:
    sizes = _reading(itemsize) | {"capacity": capacity, "argument_bytes": 8 + capacity * COPY_BYTES}
    return program.of("wgmma/stage.cu", "stage_kernel", torch.bfloat16, PLAIN_THREADS, 0, **sizes)


@functools.cache
def adding(out: torch.dtype) -> Program:
    return program.of("wgmma/add_parts.cu", "add_parts_kernel", out, PLAIN_THREADS, 0, argument_bytes=ADDITION_BYTES)


def _reading(itemsize: int) -> dict[str, int]:
    return {"item_bytes": read_size(itemsize), "split": int(itemsize == 4)}
