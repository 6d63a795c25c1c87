"""An adapter for the MoE of liger-kernel 0.8.5. Add `--backward` to judge its four gradients too.

    gemmcheck verify examples/liger_moe.py:moe --op moe --precision tf32 --without graph

It leaves `tl.dot` at TF32, and reads its count of tiles on the host, which a graph cannot capture.
`LIGER_FUSED_MOE_AUTOTUNE=0` gives each of its kernels one config, so that far less is compiled.
"""

from liger_kernel.ops import LigerFusedMoEFunction
from torch import Tensor


def moe(x: Tensor, w1: Tensor, w2: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
    return LigerFusedMoEFunction.apply(x, w1, w2, topk_ids, topk_weights)
