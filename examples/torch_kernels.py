"""How to keep torch's own kernels from some of their faults on a GPU. docs/findings.md explains each step.

    gemmcheck verify torch:mm --op mm --without past_int32 --setup examples/torch_kernels.py:full_precision
    gemmcheck verify examples/torch_kernels.py:grouped_mm --op grouped_mm \
        --setup examples/torch_kernels.py:full_precision
"""

import torch


def full_precision() -> None:
    """By default torch lets cuBLAS keep the partial sums of a split K in 16 bits. Forbid that."""
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False


def grouped_mm(a: torch.Tensor, b: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    """`torch._grouped_mm`, kept from the kinds of input that crash it."""
    if len(offs) == 0:
        raise ValueError("there must be a group")
    if a.stride(1) != 1 or a.stride(0) == 1:
        raise ValueError("a must be row-major")
    return torch._grouped_mm(a, b, offs.contiguous())
