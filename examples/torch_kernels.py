r"""What torch's own kernels need before they can be checked. The rest of them fit an op as they are.

pyproject.toml names those for a GPU, such as `torch-int4`. For a CPU:

    gemmcheck verify examples/torch_kernels.py:int4_mm_for_cpu --op dequant_mm --spec zero=offset,whole_groups \
        --device cpu --multiple n=16 --layout a=contiguous,offset,misaligned

On a GPU, `int4_mm` crashes on a misaligned `a`. A search that kept meeting that crash has stalled a card's driver.
"""

import torch
from torch import Tensor

INNER_K_TILES = 8  # of 16 codes each, as torchao packs them


def full_precision() -> None:
    """By default torch lets cuBLAS keep the partial sums of a split K in 16 bits. Forbid that."""
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False


def scaled_grouped_mm(a: Tensor, b: Tensor, sa: Tensor, sb: Tensor, offs: Tensor, out_dtype: torch.dtype) -> Tensor:
    return torch._scaled_grouped_mm(a, b, sa[:, 0], sb[:, 0], offs, out_dtype=out_dtype)


def int4_mm(a: Tensor, q: Tensor, scale: Tensor, zero: Tensor, group_size: int) -> Tensor:
    tiled = torch._convert_weight_to_int4pack(q.T.contiguous(), INNER_K_TILES)
    return torch._weight_int4pack_mm(a, tiled, group_size, torch.stack([scale, zero], dim=-1))


def int4_mm_for_cpu(a: Tensor, q: Tensor, scale: Tensor, zero: Tensor, group_size: int) -> Tensor:
    tiled = torch._convert_weight_to_int4pack_for_cpu(q.T.int().contiguous(), INNER_K_TILES)
    return torch._weight_int4pack_mm_for_cpu(a, tiled, group_size, torch.stack([scale, zero], dim=-1))
