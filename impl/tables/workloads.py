"""What the fixed tables are timed on: shapes from public models, the configs to try, and operands for them."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch

from .. import catalog
from ..block_fp8.ops import BLOCK_FP8_MATMUL, block_fp8_matmul
from ..dense.ops import BMM, MM, bmm, mm
from ..frame.config import Config
from ..frame.dispatch import Op
from ..frame.problem import ceil_div
from ..grouped.ops import GROUPED_MM, grouped_mm
from ..listed.ops import GROUPED_GEMM, grouped_gemm
from ..m_grouped.ops import M_GROUPED_MM, m_grouped_mm
from ..skinny.ops import SKINNY_MM, skinny_mm

# An op with its operands bound, which takes the op's keywords.
Call = Callable[..., object]


class Workload(NamedTuple):
    op: Op
    matrices: int  # right-hand ones, in one call
    rows: tuple[int, ...]  # for each of them
    weights: tuple[tuple[int, int], ...]  # (N, K)
    dtype: torch.dtype = torch.bfloat16
    block_size: tuple[int, int] | None = None


# Projections of Llama 3 8B, Qwen2.5 7B and DeepSeek-V3.
_PROJECTIONS = ((6144, 4096), (4096, 4096), (4608, 3584), (3584, 3584), (2112, 7168), (7168, 2048))
# Attention: latent heads of 512, and heads of 64 and 128 against 128 and 1024 keys.
_HEADS = ((512, 128), (128, 512), (128, 64), (1024, 64), (1024, 128), (128, 1024))
# An expert's two products in DeepSeek-V3, Qwen3-235B and Qwen3-30B.
_EXPERTS = ((4096, 7168), (7168, 2048), (3072, 4096), (4096, 1536), (1536, 2048), (2048, 768))
# DeepSeek-V3, the narrower ones split over eight cards.
_QUANTISED = ((256, 7168), (2112, 7168), (4096, 7168), (7168, 2048), (3072, 1536), (4096, 512))
# Its projections as decoding meets them.
_DECODED = ((2112, 7168), (1536, 7168), (256, 7168), (3072, 1536), (7168, 2048), (4096, 512))

WORKLOADS = (
    Workload(MM, 1, (16, 256, 2048), _PROJECTIONS),
    Workload(BMM, 32, (16, 128, 1024), _HEADS),
    Workload(GROUPED_MM, 8, (32, 256, 1024), _EXPERTS),
    Workload(GROUPED_GEMM, 8, (32, 256, 1024), _EXPERTS),
    Workload(M_GROUPED_MM, 8, (128, 384, 1024), _EXPERTS),
    Workload(BLOCK_FP8_MATMUL, 1, (16, 128, 4096), _QUANTISED, torch.float8_e4m3fn, (128, 128)),
    Workload(SKINNY_MM, 1, (8, 16), _DECODED),
)

# Tried beside the shipped configs, by the size of an element: block_m, block_n, block_k, warps and stages.
# No op cuts any of them down, so that an entry names the tile that runs.
_WIDER = {
    1: (
        (16, 64, 128, 4, 4),
        (64, 16, 128, 4, 8),
        (64, 32, 128, 4, 8),
        (64, 64, 128, 4, 6),
        (64, 128, 128, 4, 3),
        (128, 64, 128, 4, 4),
        (128, 128, 128, 8, 4),
        (128, 128, 128, 8, 6),
    ),
    2: (
        (16, 64, 128, 4, 4),
        (64, 32, 128, 4, 6),
        (64, 64, 128, 4, 5),
        (64, 128, 64, 4, 4),
        (128, 64, 64, 4, 4),
        (128, 128, 64, 4, 3),
        (128, 128, 64, 8, 5),
        (128, 256, 64, 8, 3),
    ),
}
_WIDER_SKINNY = ((16, 16, 256, 4, 8), (16, 32, 128, 4, 8), (16, 32, 256, 4, 6), (16, 64, 256, 4, 4))


def preferred_paths(workload: Workload) -> tuple[str, str]:
    """What dispatch prefers for contiguous operands, wgmma aside, and what it takes without that."""
    return ("cuda", "triton") if workload.op == SKINNY_MM else ("tma", "pointer")


def configs_to_try(workload: Workload, path: str) -> list[Config]:
    if path in ("wgmma", "simt"):
        return list(catalog.shipped_configs(workload.op.name, path, workload.dtype))
    tiles = _WIDER_SKINNY if workload.op == SKINNY_MM else _WIDER[workload.dtype.itemsize]
    wider = (
        Config(block_m=m, block_n=n, block_k=k, num_warps=warps, num_stages=stages) for m, n, k, warps, stages in tiles
    )
    return [*catalog.shipped_configs(workload.op.name, preferred_paths(workload)[0], workload.dtype), *wider]


def make_call(workload: Workload, m: int, n: int, k: int, device: torch.device) -> Call:
    """A call on new random operands, with the weights stored as `nn.Linear` stores them."""
    op, count = workload.op, workload.matrices
    a, b = (torch.randn(count, rows, k, dtype=torch.bfloat16, device=device).to(workload.dtype) for rows in (m, n))
    if workload.block_size:
        bn, bk = workload.block_size
        a_scale, b_scale = (torch.rand(rows, ceil_div(k, bk), device=device) for rows in (m, ceil_div(n, bn)))
        return functools.partial(block_fp8_matmul, a[0], b[0], a_scale, b_scale, (bn, bk), torch.bfloat16)
    if op == MM:
        return functools.partial(mm, a[0], b[0].T)
    if op == SKINNY_MM:
        return functools.partial(skinny_mm, a.new_empty(m, n), a[0], b[0].T)
    if op == BMM:
        return functools.partial(bmm, a, b.mT)
    if op == GROUPED_GEMM:
        return functools.partial(grouped_gemm, list(a), list(b.mT), None, 1.0, 0.0)
    if op == GROUPED_MM:  # real groups are uneven, and seldom end where a tile does
        sizes = (m + (m // 3 if group % 2 else -(m // 3)) for group in range(count))
        offs = torch.tensor(list(itertools.accumulate(sizes)), dtype=torch.int32, device=device)
        return functools.partial(grouped_mm, a.flatten(0, 1), b.mT, offs)
    m_indices = torch.arange(count * m, dtype=torch.int32, device=device) // m
    return functools.partial(m_grouped_mm, a.flatten(0, 1), b, a.new_empty(count * m, n), m_indices)
