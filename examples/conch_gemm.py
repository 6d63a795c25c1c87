"""Adapters for conch-triton-kernels 1.3: `conch-int8` and `conch-int4` in pyproject.toml.

`scaled_gemm` takes the scales of `b` as a column. With `strict`, `mixed_precision_gemm` refuses a partial group.
Only its kernel's docstring says that a group must hold a tile's 64 codes.
"""

import torch
from conch.ops.quantization.gemm import mixed_precision_gemm, scaled_gemm
from torch import Tensor


def int8_mm(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, out_dtype: torch.dtype) -> Tensor:
    return scaled_gemm(a, b, a_scale, b_scale.T, out_dtype, strict=True)


def int4_mm(a: Tensor, q: Tensor, scale: Tensor, zero: Tensor, group_size: int) -> Tensor:
    return mixed_precision_gemm(a, q, scale, zero, 4, weight_bias=0, group_size=group_size, strict=True)
