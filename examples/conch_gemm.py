r"""An adapter for `mixed_precision_gemm` of conch-triton-kernels 1.3.

    gemmcheck verify examples/conch_gemm.py:int4_mm --op dequant_mm \
        --spec pack=int32,zero=float,group_size=64/128,whole_groups

With `strict`, it refuses a partial group. Only its kernel's docstring says that a group must hold a tile's 64 codes.
"""

from conch.ops.quantization.gemm import mixed_precision_gemm
from torch import Tensor


def int4_mm(a: Tensor, q: Tensor, scale: Tensor, zero: Tensor, group_size: int) -> Tensor:
    return mixed_precision_gemm(a, q, scale, zero, 4, weight_bias=0, group_size=group_size, strict=True)
