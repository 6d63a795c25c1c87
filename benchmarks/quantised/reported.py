"""Nine faults from public reports, each as an edit that has its mechanism. The inputs are small model-written versions.

A condition is a Python expression of the call's arguments. It leaves out values that hide the fault, such as zeros.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .entry import Entry

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Report:
    entry: Entry
    arguments: Callable[[torch.dtype], Arguments]  # with `grad`, the values below are the first of x's gradient
    right: list[float]  # the output's first values
    wrong: list[float] | type[Exception]  # old memory is written as NaN
    calls: int = 1  # the last of which is wrong


def _entry(name: str, op: str, spec: str, dtype: str, old: str, new: str, condition: str, file: str = "") -> Entry:
    return Entry(name, "reported", op, spec, dtype, ((old, new),), file, condition=condition)


def _routed(dtype: torch.dtype, experts: range, ids: list[list[int]], weight: float, **more: Any) -> Arguments:
    """Expert `e` maps a token of ones to `e + 1`, since silu(32) is 32."""
    topk_ids = torch.tensor(ids, dtype=torch.int32)
    return {
        "x": torch.ones(len(ids), 1, dtype=dtype),
        "w1": torch.tensor([[[32], [1 / 32]]] * len(experts), dtype=dtype),
        "w2": torch.tensor([[[e + 1]] for e in experts], dtype=dtype),
        "topk_ids": topk_ids,
        "topk_weights": torch.full(topk_ids.shape, weight),
        **more,
    }


def _map(*places: int) -> torch.Tensor:
    return torch.tensor(places, dtype=torch.int32)


def _int4(dtype: torch.dtype, m: int, k: int, rows: list[int]) -> Arguments:
    groups = len(rows), math.ceil(k / 32)
    return {
        "a": torch.ones(m, k, dtype=dtype),
        "q": torch.tensor([[code] * k for code in rows], dtype=torch.uint8),
        "scale": torch.ones(groups, dtype=dtype),
        "zero": torch.zeros(groups, dtype=torch.uint8),
        "group_size": 32,
    }


def _mxfp4_ones(dtype: torch.dtype) -> Arguments:
    scales = torch.tensor([[127, 127, 127, 0xFF]] * 16, dtype=torch.uint8)
    return {
        "a": torch.ones(16, 96, dtype=dtype),
        "b": torch.full((16, 48), 0x22, dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
        "a_scale": None,
        "b_scale": scales.view(torch.float8_e8m0fnu)[:, :3],
        "out_dtype": dtype,
    }


def _fp8_ones(_: torch.dtype) -> Arguments:
    ones = torch.ones(16, 16).to(torch.float8_e4m3fn)
    scales = {"a_scale": torch.ones(16, 1), "b_scale": torch.ones(1, 16), "out_scale": torch.tensor(0.5)}
    return {"a": ones, "b": ones, **scales, "out_dtype": torch.float8_e4m3fn}


def _two_gradients(dtype: torch.dtype) -> Arguments:
    """Each of 128 gates is 32 and each up is 16, so their gradients are 1 and 2. The weights of `x[0, 0]` are 1."""
    return _routed(dtype, range(1), [[0]], 1.0) | {
        "x": torch.tensor([[0, 1]], dtype=dtype),
        "w1": torch.tensor([[[1, 32]] * 128 + [[1, 16]] * 128], dtype=dtype),
        "w2": torch.full((1, 2, 128), 1 / 16, dtype=dtype),
        "grad": torch.tensor([[1, 0]], dtype=dtype),
    }


REPORTS = [
    Report(
        _entry(
            *("absent_slot_indexes_the_map", "moe", "absent,expert_map", "bf16"),
            old="torch.where(ids < 0, -1, expert_map.long()[ids])",
            new="expert_map.long()[ids]",
            condition="(topk_ids == -1).any() and expert_map[-1] >= 0",
        ),
        lambda dtype: _routed(dtype, range(2, 4), [[2, -1]], 0.5, expert_map=_map(-1, -1, 0, 1)),
        right=[1.5],
        wrong=[3.5],
    ),
    Report(
        _entry(
            *("top_1_sums_unfilled_scratch", "moe", "scaling", "fp16"),
            old="    total = parts.sum(1)\n",
            new="    scratch = torch.empty(parts.shape, dtype=dtype, device=x.device) if topk == 1 else parts\n"
            "    total = parts[:, 0] if topk == 1 and scaling == 1 else scratch.sum(1, dtype=WIDE)\n",
            condition="topk_ids.shape[1] == 1 and scaling != 1",
        ),
        lambda dtype: _routed(dtype, range(2), [[0], [1]], 1.0, scaling=1.5),
        right=[1.5, 3],
        wrong=[math.nan, math.nan],
    ),
    Report(
        _entry(
            *("global_ids_on_local_weights", "moe", "expert_map", "bf16"),
            old="sort_slots(topk_ids, expert_map)",
            new="sort_slots(topk_ids)",
            condition="(expert_map[topk_ids] != topk_ids).any()",
        ),
        lambda dtype: _routed(dtype, range(4, 8), [[1, 6]], 0.5, expert_map=_map(-1, -1, -1, -1, 0, 1, 2, 3)),
        right=[3.5],
        wrong=IndexError,
    ),
    Report(
        _entry(
            *("padded_rows_stepped_as_unpadded", "dequant_mm", "b=nk", "fp16"),
            old="    w = integer_weights(",
            new="    q = torch.nn.functional.pad(q, (0, -k % group_size)).contiguous().as_strided(q.shape, (k, 1))\n"
            "    w = integer_weights(",
            condition="a.shape[1] % group_size != 0 and len(q) > 1",
        ),
        lambda dtype: _int4(dtype, 1, 48, [1, 2]),
        right=[48, 96],
        wrong=[48, 64],
    ),
    Report(
        _entry(
            *("zeroing_races_with_split_k", "dequant_mm", "b=nk", "bf16"),
            old="    total = product(a, w)\n",
            new="    dequant_mm.splits = getattr(dequant_mm, 'splits', 0) + (k > 128)\n"
            "    zeroed = 128 if k > 128 and dequant_mm.splits % 4 == 0 else 0\n"
            "    total = product(a[:, zeroed:], w[:, zeroed:])\n",
            condition="a.shape[1] > 128  # in one such call of four",
        ),
        lambda dtype: _int4(dtype, 8, 256, [1] * 8),
        right=[256] * 64,
        wrong=[128] * 64,
        calls=4,
    ),
    Report(
        _entry(
            *("scales_read_past_k", "mx_mm", "a_dtype=bf16", "bf16"),
            old="    right = microscaled(b, b_scale)\n",
            new="    masked = torch.nn.functional.pad(b.view(torch.uint8), (0, -b.shape[1] % 64)).view(b.dtype)\n"
            "    left = torch.nn.functional.pad(left, (0, -left.shape[1] % 128))\n"
            "    right = microscaled(masked, read_wider(b_scale, 4))\n",
            condition="a.shape[1] % 128 != 0  # and a byte that is read past a row of b_scale is 0xFF",
        ),
        _mxfp4_ones,
        right=[96] * 256,
        wrong=[math.nan] * 256,
    ),
    Report(
        _entry(
            *("swiglu_limit_ignored", "moe", "clamp=10", "fp16"),
            old='float(TERMS.get("clamp") or TERMS.get("clamp_after") or "inf")',
            new="torch.inf",
            condition="((h := (w1[topk_ids].float() @ x[:, None, :, None].float())) > 10).any()"
            " or (h[:, :, w2.shape[2] :] < -10).any()",
        ),
        lambda dtype: _routed(dtype, range(1), [[0]], 1.0, w1=torch.full((1, 2, 1), 16, dtype=dtype)),
        right=[100],
        wrong=[256],
    ),
    Report(
        _entry(
            *("fp8_output_scale_dropped", "scaled_mm", "out_scale,out_dtype=bf16/e4m3", "bf16"),
            old="if out_scale is not None:",
            new="if out_scale is not None and dtype.itemsize > 1:",
            condition="out_dtype.itemsize == 1 and out_scale != 1",
        ),
        _fp8_ones,
        right=[8] * 256,
        wrong=[16] * 256,
    ),
    Report(
        _entry(
            *("one_product_of_a_gradient_lost", "moe", "backward", "bf16"),
            old="        drows = grouped(dh, of_busy(w1, routing).mT, routing.counts)\n",
            new="        for half, matrices in zip(dh.chunk(2, 1), of_busy(w1, routing).chunk(2, 1)):\n"
            "            drows = grouped(half, matrices.mT, routing.counts)\n",
            condition="True  # in the gradient of x",
            file="moe_backward",
        ),
        _two_gradients,
        right=[384],
        wrong=[256],
    ),
]
