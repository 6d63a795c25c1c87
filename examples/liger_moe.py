"""An adapter for the MoE of liger-kernel 0.8.5: `liger-moe` in pyproject.toml, which judges its four gradients too.

It leaves `tl.dot` at TF32, and reads its count of tiles on the host, which a graph cannot capture.
`LIGER_FUSED_MOE_AUTOTUNE=0` gives each of its kernels one config, so that far less is compiled.
"""

from liger_kernel.ops import LigerFusedMoEFunction
from torch import Tensor


def moe(x: Tensor, w1: Tensor, w2: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
    return LigerFusedMoEFunction.apply(x, w1, w2, topk_ids, topk_weights)
