"""Normalisation layers and attention, in simpler steps that are the same on every device."""

import math
from typing import Any

import torch
from torch import Tensor

from .errors import RandomStepError
from .tensor import Step, composite


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Any) -> Tensor:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _statistics(x: Tensor, axes: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    variance, mean = torch.ops.aten.var_mean.correction(x.float(), axes, correction=0, keepdim=True)
    return mean, torch.rsqrt(variance + eps), variance


@composite("native_layer_norm")
def _layer_norm(step: Step, x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> tuple[Tensor, ...]:
    mean, scale, _ = _statistics(x, list(range(-len(shape), 0)), eps)
    return _affine((x.float() - mean) * scale, weight, bias, shape).to(x.dtype), mean.to(x.dtype), scale.to(x.dtype)


@composite("_fused_rms_norm")
def _rms_norm(step: Step, x: Tensor, shape: list[int], weight: Any = None, eps: Any = None) -> tuple[Tensor, Tensor]:
    wide = x.float()
    power = (wide * wide).mean(list(range(-len(shape), 0)), keepdim=True)
    scale = torch.rsqrt(power + (torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps))
    return _affine(wide * scale, weight, None, shape).to(x.dtype), scale


@composite("native_group_norm")
def _group_norm(
    step: Step, x: Tensor, weight: Any, bias: Any, n: int, channels: int, area: int, groups: int, eps: float
) -> tuple[Tensor, ...]:
    grouped = x.reshape(n, groups, channels // groups * area)
    # torch's own kernels may round the statistics before they use them, here and in a batch norm.
    mean, scale = (value.to(x.dtype) for value in _statistics(grouped, [2], eps)[:2])
    out = _affine(((grouped.float() - mean) * scale).view(n, channels, area), weight, bias, (channels, 1))
    return out.to(x.dtype).view(x.shape), mean.view(n, groups), scale.view(n, groups)


@composite("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")
def _batch_norm(
    step: Step, x: Tensor, weight: Any, bias: Any, means: Any, variances: Any, training: bool, rate: float, eps: float
) -> tuple[Tensor, ...]:
    shape = (-1, *[1] * (x.ndim - 2))
    if training:
        mean, scale, variance = _statistics(x, [0, *range(2, x.ndim)], eps)
        n = x.numel() // max(x.shape[1], 1)
        for running, new in ((means, mean), (variances, variance * (n / max(n - 1, 1)))):
            if running is not None:
                running.copy_(running * (1 - rate) + new.flatten() * rate)
    else:
        mean, scale = means.reshape(shape), torch.rsqrt(variances.float() + eps).reshape(shape)
    mean, scale = (value.to(x.dtype if weight is None else weight.dtype) for value in (mean, scale))
    out = _affine((x.float() - mean) * scale, weight, bias, shape).to(x.dtype)
    reserve = [x.new_empty(0, dtype=torch.uint8)] if step.name == "cudnn_batch_norm" else []
    return out, mean.flatten(), scale.flatten(), *reserve


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Stands for `scaled_dot_product_attention`, whose backends round at different places."""
    if dropout_p:
        raise RandomStepError("scaled_dot_product_attention with dropout")
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.mT * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if is_causal:
        later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=query.device).triu(1)
        scores = scores.masked_fill(later, -math.inf)
    if attn_mask is not None:
        scores = scores + attn_mask if attn_mask.is_floating_point() else scores.masked_fill(~attn_mask, -math.inf)
    return scores.softmax(-1).to(value.dtype) @ value
