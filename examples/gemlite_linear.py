"""Adapters for GemLite 0.6.0: `gemlite-int4` and `gemlite-mxfp4` in pyproject.toml.

It refuses a partial group. Below 64 rows it adds the parts of K atomically, in the output's dtype.
The int4 adapter packs in each call, which copies from the host, and so a graph cannot capture it.
"""

from functools import cache

import torch
from torch import Tensor


def int4_mm(a: Tensor, q: Tensor, scale: Tensor, zero: Tensor, group_size: int) -> Tensor:
    from gemlite.core import TORCH_TO_DTYPE, GemLiteLinear  # the import needs a GPU

    (n, k), dtype = q.shape, TORCH_TO_DTYPE[a.dtype]
    return GemLiteLinear(4, group_size, k, n, dtype, dtype).pack(q, scale, zero)(a)


def mxfp4_mm(a: Tensor, b: Tensor, a_scale: None, b_scale: Tensor, out_dtype: torch.dtype) -> Tensor:
    """The weights lie as a layer keeps them. Its other settings are the same for every shape."""
    layer = _mxfp4_layer(a.device, a.dtype)
    weights = [b.view(torch.uint8).contiguous().T, b_scale.view(torch.uint8).T.contiguous().T]
    return torch.ops.gemlite.forward_functional(a, None, weights + layer.get_tensor_args()[2:], layer.get_meta_args())


@cache
def _mxfp4_layer(device: torch.device, dtype: torch.dtype) -> torch.nn.Module:
    from gemlite.helper import A16W4_MXFP

    codes = torch.zeros(64, 64, dtype=torch.uint8, device=device)
    return A16W4_MXFP(device, dtype).from_weights(codes, torch.ones(64, 2, device=device).to(torch.float8_e8m0fnu))
