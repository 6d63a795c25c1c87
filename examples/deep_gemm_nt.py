"""Adapters for the NT kernels of sgl-deep-gemm 0.1.3: `deep-gemm-bf16` and `deep-gemm-fp8` in pyproject.toml.

They have nvcc compile a kernel for each N and K, as its grouped kernels do by default. The import needs a CUDA toolkit.
"""

import deep_gemm
import torch
from torch import Tensor


def bf16(a: Tensor, b: Tensor) -> Tensor:
    out = a.new_empty(len(a), len(b))
    deep_gemm.bf16_gemm_nt(a, b, out, compiled_dims="nk")
    return out


def fp8(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    out = a.new_empty(len(a), len(b), dtype=torch.bfloat16)
    deep_gemm.fp8_gemm_nt((a, a_scale), (b, b_scale), out, compiled_dims="nk")
    return out
