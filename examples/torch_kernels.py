"""What torch's own kernels need before they can be checked. The rest of them fit an op as they are."""

import torch
from torch import Tensor


def full_precision() -> None:
    """By default torch lets cuBLAS keep the partial sums of a split K in 16 bits. Forbid that."""
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False


def scaled_grouped_mm(a: Tensor, b: Tensor, sa: Tensor, sb: Tensor, offs: Tensor, out_dtype: torch.dtype) -> Tensor:
    return torch._scaled_grouped_mm(a, b, sa[:, 0], sb[:, 0], offs, out_dtype=out_dtype)
