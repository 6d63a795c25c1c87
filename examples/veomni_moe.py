"""An adapter for the Triton MoE of VeOmni 0.1.12: `veomni-moe` in pyproject.toml, which judges its four gradients too.

It takes its routing weights in the activations' dtype, and asserts that the experts' weights are contiguous.
"""

from torch import Tensor
from veomni.ops.kernels.moe.group_gemm import group_gemm_fused_moe_forward


def moe(x: Tensor, w1: Tensor, w2: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
    return group_gemm_fused_moe_forward(len(w1), topk_weights.to(x.dtype), topk_ids, x, None, None, w2, w1)
