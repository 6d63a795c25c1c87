"""An adapter for the GPTQ product of auto-round 0.16.1: `auto-round-int4` in pyproject.toml.

It dequantises in Triton and multiplies in torch. Its layer asks for K and N in multiples of 32, and owns dense weights.
It needs a GPU.
"""

import torch
from auto_round_extension.triton.triton_utils.dequant import quant_matmul_248
from torch import Tensor


def int4_mm(a: Tensor, q: Tensor, scale: Tensor, zero: Tensor, group_size: int) -> Tensor:
    groups = torch.arange(a.shape[1], dtype=torch.int32, device=a.device) // group_size
    return quant_matmul_248(a, q, scale, zero, groups, bits=4)
