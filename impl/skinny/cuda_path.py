"""The host side of kernel.cu: what it can serve, how a config becomes its constants, and its launch."""

import functools
import struct
from importlib import resources

import torch

from ..cuda import cubin_cache, driver, nvrtc
from ..cuda.prepared import Address, Prepared, Step
from ..frame.card import Card
from ..frame.config import Config, why_too_large
from ..frame.problem import VECTOR_BYTES, ceil_div

KERNEL_NAME = "skinny_cuda_kernel"
_LEAST_CAPABILITY = (9, 0)  # for mbarrier.try_wait and griddepcontrol
_WIDEST_BLOCK = 128  # the sums of a wider one would not fit in registers


def why_cannot_run(card: Card) -> str | None:
    """Why this card, or this installation, cannot run the kernel, or None if it can."""
    if card.capability < _LEAST_CAPABILITY:
        has, needs = ("{}.{}".format(*capability) for capability in (card.capability, _LEAST_CAPABILITY))
        return f"{card.name} has compute capability {has}, and the cuda path needs {needs}"
    return nvrtc.why_cannot_compile(_architecture(card))


def why_unreadable(a: torch.Tensor, b: torch.Tensor) -> str | None:
    """Why the kernel cannot copy these operands 16 bytes at a time along K, or None if it can."""
    for name, tensor, line, k_dim in (("a", a, "row", 1), ("b", b, "column", 0)):
        sizes, strides, vector = tensor.shape, tensor.stride(), VECTOR_BYTES // tensor.itemsize
        if excess := tensor.data_ptr() % VECTOR_BYTES:
            return f"{name} starts {excess} bytes past a 16-byte boundary, but should start on one"
        if sizes[k_dim] > 1 and strides[k_dim] != 1:
            return f"{name} has strides {strides}, but should be {line}-major, with a stride of 1 along K"
        if sizes[1 - k_dim] > 1 and strides[1 - k_dim] % vector:
            return f"{name} has strides {strides}, but its {line}s should be a multiple of {vector} elements apart"
    return None


def why_invalid(config: Config, card: Card) -> str | None:
    """What the kernel asks of a config beyond the rules that all kernels share."""
    if config.block_n > _WIDEST_BLOCK:
        return f"block_n is {config.block_n}, but the cuda path takes at most {_WIDEST_BLOCK}"
    if config.block_k < (least := max(64, 16 * config.num_warps)):
        return f"block_k is {config.block_k}, but with {config.num_warps} warps the cuda path needs at least {least}"
    return why_too_large(shared_bytes(config, config.block_m), card)


def token_rows(m: int) -> int:
    """The rows of `a` that the kernel makes room for. Nothing else about a call's sizes is compiled in."""
    return 8 if m <= 8 else 16


def shared_bytes(config: Config, tokens: int) -> int:
    """The size of the kernel's `Shared`, which it checks as it compiles."""
    stage_and_barriers = (config.block_n + tokens) * config.block_k * 2 + 16
    return config.num_stages * stage_and_barriers + config.num_warps * tokens * (config.block_n + 4) * 4


def source() -> str:
    return resources.files(__package__).joinpath("kernel.cu").read_text(encoding="utf-8")


def options(config: Config, tokens: int, card: Card) -> list[str]:
    """The compiler's command line, which suits both NVRTC and nvcc."""
    return [
        f"--gpu-architecture=sm_{_architecture(card)}",
        "--std=c++17",
        "--ftz=false",
        "--generate-line-info",
        f"-DTOKENS={tokens}",
        f"-DBLOCK_N={config.block_n}",
        f"-DBLOCK_K={config.block_k}",
        f"-DWARPS={config.num_warps}",
        f"-DSTAGES={config.num_stages}",
        f"-DSHARED_BYTES={shared_bytes(config, tokens)}",
    ]


def launch_cuda(out: torch.Tensor, a: torch.Tensor, b: torch.Tensor, config: Config, card: Card, pdl: bool) -> Prepared:
    """Enqueue a product that is not empty, with its device current."""
    (m, k), n, device = a.shape, b.shape[1], a.device.index
    tokens = token_rows(m)
    kernel, label = _load(config, tokens, card, device)
    launch = driver.Launch(kernel, ceil_div(n, config.block_n), f"{label} pdl={pdl}", pdl)
    one_wave = launch.blocks <= card.processors
    numbers = struct.pack("9q", *out.stride(), a.stride(0), b.stride(1), m, n, k, pdl, one_wave)
    prepared = Prepared([Step(launch, [*map(Address, range(3)), numbers], 12)], a.device)
    prepared.enqueue(out.data_ptr(), a.data_ptr(), b.data_ptr())
    return prepared


@functools.cache
def _load(config: Config, tokens: int, card: Card, device: int) -> tuple[driver.Kernel, str]:
    kernel = driver.load(
        *cubin_cache.compiled(source(), options(config, tokens, card)),
        KERNEL_NAME,
        device=device,
        threads=32 * (config.num_warps + config.num_stages),
        shared_bytes=shared_bytes(config, tokens),
    )
    fields = ("block_m", "block_n", "block_k", "num_warps", "num_stages")
    return kernel, " ".join(["path='cuda'", *(f"{name}={getattr(config, name)}" for name in fields), f"{tokens=}"])


def _architecture(card: Card) -> int:
    major, minor = card.capability
    return 10 * major + minor
