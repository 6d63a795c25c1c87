"""Adapters for GemLite 0.6.0, with its own packing: `gemlite-int4` and `gemlite-mxfp4` in pyproject.toml.

It refuses a partial group. Below 64 rows it adds the parts of K atomically, in the output's dtype.
`pack` copies from the host, which a graph cannot capture.
"""

import torch
from torch import Tensor

import gemmcheck


def int4_mm(a: Tensor, q: Tensor, scale: Tensor, zero: Tensor, group_size: int) -> Tensor:
    from gemlite.core import TORCH_TO_DTYPE, GemLiteLinear  # the import needs a GPU

    (n, k), dtype = q.shape, TORCH_TO_DTYPE[a.dtype]
    return GemLiteLinear(4, group_size, k, n, dtype, dtype).pack(q, scale, zero)(a)


def mxfp4_mm(a: Tensor, b: Tensor, a_scale: None, b_scale: Tensor, out_dtype: torch.dtype) -> Tensor:
    from gemlite.helper import A16W4_MXFP

    codes = gemmcheck.unpack_codes(b.view(torch.uint8), 4).contiguous()
    return A16W4_MXFP(a.device, a.dtype).from_weights(codes, b_scale.contiguous())(a)
