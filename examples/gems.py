"""An adapter for flag-gems' `group_gemm`, which takes packed buffers. Its other GEMMs fit an op as they are."""

import torch
from flag_gems.ops.group_gemm import group_gemm as packed
from torch import Tensor


def group_gemm(a: list[Tensor], b: list[Tensor], c: list[Tensor], alpha: float, beta: float) -> list[Tensor]:
    table = [[*c[i].shape, len(b[i]), *(sum(x.numel() for x in xs[:i]) for xs in (a, b, c))] for i in range(len(a))]
    out = packed(*(torch.cat([x.reshape(-1, 1) for x in xs]) for xs in (a, b, c)), table, alpha, beta)
    return [part.view(x.shape) for part, x in zip(out.split([x.numel() for x in c]), c, strict=True)]
