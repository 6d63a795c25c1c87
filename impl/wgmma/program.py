"""The kernel's source, and each of its variants as machine code."""

import functools
import re
from importlib import resources
from typing import NamedTuple

import torch

from ..cuda import cubin_cache, driver
from ..frame.config import Config
from .arguments import ARGUMENT_BYTES
from .layout import layout_of

KERNEL_NAME = "wgmma_kernel"
_TYPES = {
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
}


class Variant(NamedTuple):
    """Everything that is compiled in, beside a config's tile and stages."""

    a: torch.dtype
    b: torch.dtype
    out: torch.dtype
    a_turned: bool  # not contiguous along K
    b_turned: bool
    grouping: str


@functools.cache
def source(name: str = "kernel.cu") -> str:
    """With the files that it includes in their places, so that a cache's key covers them."""
    text = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda found: source(found[1]), text, flags=re.MULTILINE)


def macros(variant: Variant, config: Config) -> list[str]:
    layout = layout_of(config, variant.a.itemsize, variant.out.itemsize)
    values = {
        **{f"{name}_type": _TYPES[getattr(variant, name)] for name in ("a", "b", "out")},
        "item_bytes": variant.a.itemsize,
        "out_bytes": variant.out.itemsize,
        "a_turned": int(variant.a_turned),
        "b_turned": int(variant.b_turned),
        "grouping": variant.grouping,
        "block_m": config.block_m,
        "block_n": config.block_n,
        "stages": config.num_stages,
        "argument_bytes": ARGUMENT_BYTES,
        **layout._asdict(),
    }
    return [f"-D{name.upper()}={value}" for name, value in values.items()]


def options(variant: Variant, config: Config) -> list[str]:
    """The compiler's command line, which suits both NVRTC and nvcc."""
    return ["--gpu-architecture=sm_90a", "--std=c++17", "--ftz=false", "--generate-line-info", *macros(variant, config)]


def load(variant: Variant, config: Config, device: int) -> driver.Kernel:
    layout = layout_of(config, variant.a.itemsize, variant.out.itemsize)
    return _load(tuple(options(variant, config)), layout.threads, layout.shared_bytes, device)


@functools.cache
def _load(words: tuple[str, ...], threads: int, shared_bytes: int, device: int) -> driver.Kernel:
    code = cubin_cache.compiled(source(), words)
    return driver.load(*code, KERNEL_NAME, device=device, threads=threads, shared_bytes=shared_bytes)
