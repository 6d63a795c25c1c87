"""The verification of `gemmcheck.impl.compat`, as a user would do it."""

from pathlib import Path

import pytest
import torch

import gemmcheck
from gemmcheck.impl import catalog, compat

ADAPTERS = Path(__file__).parents[1] / "examples" / "compat.py"
CHECKS = {
    "bmm": (compat.bmm, "bmm", "fp16"),
    "group_mm": (compat.group_mm, "grouped_mm", "bf16"),
    "group_gemm": (f"{ADAPTERS}:group_gemm", "grouped_gemm", "fp16"),
    "w8a8_block_fp8_matmul": (compat.w8a8_block_fp8_matmul, "block_fp8_matmul", "e4m3"),
    "m_grouped_bf16_gemm_nt_contiguous": (compat.m_grouped_bf16_gemm_nt_contiguous, "m_grouped_mm", "bf16"),
    "m_grouped_bf16_gemm_nn_contiguous": (f"{ADAPTERS}:m_grouped_nn", "m_grouped_mm", "bf16"),
    "dsv3_fused_a_gemm": (compat.dsv3_fused_a_gemm, "skinny_mm", "bf16"),
}


@pytest.mark.long
@pytest.mark.parametrize("name", compat.__all__)
def test_the_function_is_verified(name):
    kernel, op, dtype = CHECKS[name]
    if reason := catalog.why_cannot_run(op, "cuda" if torch.cuda.is_available() else "cpu"):
        pytest.skip(reason)
    gemmcheck.verify(kernel, op, domain=gemmcheck.Domain(dtypes=dtype), profile="quick")
