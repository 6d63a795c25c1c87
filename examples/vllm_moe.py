r"""Adapters for vLLM's MoE, and for its port in flag-gems 5.0.2. Each needs only its own library.

`gems_moe` is `gems-moe` in pyproject.toml, and `moe` needs the same keys. For `routed_mm` and `gems_routed_mm`:

    gemmcheck verify examples/vllm_moe.py:routed_mm --op routed_mm --precision tf32 \
        --layout topk_weights=padded,offset,misaligned

All four take `--spec expert_map`. Both libraries leave `tl.dot` at TF32. The layouts keep to what they assert.
"""

from collections.abc import Callable

import torch
import triton.language as tl
from torch import Tensor

import gemmcheck

Map = Tensor | None

BLOCK = 16
CONFIG = {"BLOCK_SIZE_M": BLOCK, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 8}
TRITON_DTYPES = {torch.bfloat16: tl.bfloat16, torch.float16: tl.float16, torch.float32: tl.float32}
UNQUANTISED = dict.fromkeys(
    ("use_fp8_w8a8", "use_int8_w8a8", "use_int8_w8a16", "use_int4_w4a16", "per_channel_quant"), False
)


def moe(x: Tensor, w1: Tensor, w2: Tensor, ids: Tensor, weights: Tensor, expert_map: Map = None) -> Tensor:
    from vllm.model_executor.layers.fused_moe.fused_moe import fused_experts

    return _layer(fused_experts, x, w1, w2, ids, weights, expert_map)


def gems_moe(x: Tensor, w1: Tensor, w2: Tensor, ids: Tensor, weights: Tensor, expert_map: Map = None) -> Tensor:
    from flag_gems.fused import fused_experts_impl

    return _layer(fused_experts_impl, x, w1, w2, ids, weights, expert_map)


def routed_mm(a: Tensor, b: Tensor, ids: Tensor, weights: Tensor, expert_map: Map = None) -> Tensor:
    from vllm.model_executor.layers.fused_moe.fused_moe import invoke_fused_moe_triton_kernel

    return _one_gemm(invoke_fused_moe_triton_kernel, a, b, ids, weights, expert_map)


def gems_routed_mm(a: Tensor, b: Tensor, ids: Tensor, weights: Tensor, expert_map: Map = None) -> Tensor:
    from flag_gems.fused import invoke_fused_moe_triton_kernel

    return _one_gemm(invoke_fused_moe_triton_kernel, a, b, ids, weights, expert_map)


def _layer(call: Callable, x: Tensor, w1: Tensor, w2: Tensor, ids: Tensor, weights: Tensor, expert_map: Map) -> Tensor:
    experts = len(w1 if expert_map is None else expert_map)
    return call(x, w1, w2, weights, ids, global_num_experts=experts, expert_map=expert_map)


def _one_gemm(call: Callable, a: Tensor, b: Tensor, ids: Tensor, weights: Tensor, expert_map: Map) -> Tensor:
    out = a.new_zeros(*ids.shape, b.shape[1])  # the sorted form leaves out absent slots, so nothing writes their rows
    routing = gemmcheck.sort_routing(ids, len(b), BLOCK, expert_map)
    call(a, b, out, None, None, weights, *routing, True, ids.shape[1], CONFIG, TRITON_DTYPES[a.dtype], **UNQUANTISED)
    return out
