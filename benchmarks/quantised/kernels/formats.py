"""Codes, scales and zero points to values. Each matrix here is `[N,K]`."""

import math

import torch
from torch import Tensor

from .pieces import TERMS, WIDE, counting, lookup, stage

NF4 = [
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
]
E2M1 = [sign * size for sign in (1, -1) for size in (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)]
E8M0 = [2.0 ** (byte - 127) for byte in range(255)] + [math.nan]


def weight_format(default: str) -> str:
    return f"int{TERMS['bits']}" if "bits" in TERMS else TERMS.get("format", default)


def unpack(words: Tensor, bits: int, dim: int, count: int) -> Tensor:
    low = list(range(8 * words.element_size() // bits))
    places = {"low": low, "high": low[::-1], "awq": [0, 4, 1, 5, 2, 6, 3, 7]}[TERMS.get("pack_order", "low")]
    shifts = bits * torch.tensor(places, dtype=torch.int32, device=words.device)
    fields: Tensor = (words.movedim(dim, -1).int()[..., None] >> shifts) & (2**bits - 1)
    return fields.flatten(-2)[..., :count].movedim(-1, dim)


def integer_codes(q: Tensor, bits: int, n: int, k: int) -> Tensor:
    if "pack" not in TERMS:
        return q
    return unpack(q, bits, -2, n) if TERMS.get("pack_axis") == "n" else unpack(q, bits, -1, k)


def zero_points(zero: Tensor | None, scale: Tensor, bits: int) -> Tensor:
    if zero is None or TERMS.get("zero") == "offset":
        return torch.full_like(scale, 2 ** (bits - 1), dtype=WIDE)
    if TERMS.get("zero") == "packed":
        return unpack(zero, bits, -2, scale.shape[-2]).to(WIDE)
    return zero.to(WIDE)


def integer_weights(
    q: Tensor, scale: Tensor, zero: Tensor | None, k: int, group_size: int | None, dtype: torch.dtype
) -> Tensor:
    form = weight_format("int4")
    bits = int(form[-1])
    codes = integer_codes(q, bits, scale.shape[-2], k)
    groups = counting(k, q) // (group_size or k)
    scales = scale.to(WIDE)[..., groups]
    if form == "nf4":
        return stage("weights", stage("table", lookup(NF4, codes), dtype) * scales, dtype)
    zeros = zero_points(zero, scale, bits)[..., groups]
    weights = stage("difference", codes - zeros, dtype) * scales
    if zero is not None and TERMS.get("zero") == "offset":
        weights = weights + zero[..., groups]
    return stage("weights", weights, dtype)


def elements(codes: Tensor) -> Tensor:
    if codes.dtype != torch.float4_e2m1fn_x2:
        return codes.to(WIDE)
    pairs = codes.view(torch.uint8)
    return lookup(E2M1, torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2))


def block_scales(scale: Tensor, rows: int, columns: int) -> Tensor:
    raw = scale.view(torch.uint8)
    if "swizzle" in TERMS:
        row, column = counting(rows, raw)[:, None], counting(columns, raw)
        tile = row // 128 * math.ceil(columns / 4) + column // 4
        raw = raw[..., tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4]
    if scale.dtype == torch.float8_e4m3fn:
        return raw.view(scale.dtype).to(WIDE)
    return lookup(E8M0, raw)


def microscaled(codes: Tensor, scale: Tensor) -> Tensor:
    values = elements(codes)
    block = 16 if TERMS.get("format") == "nvfp4" else 32
    rows, k = values.shape[-2:]
    return values * block_scales(scale, rows, k // block)[..., counting(k, values) // block]


def fp8_weights(codes: Tensor, scale: Tensor) -> Tensor:
    n, k = codes.shape[-2:]
    tall, long = {"channel": (1, k), "tensor": (n, k), "block": (128, 128)}[TERMS.get("scales", "block")]
    return codes.to(WIDE) * scale[..., counting(n, scale)[:, None] // tall, counting(k, scale) // long]


def through_fp8(rows: Tensor) -> Tensor:
    pieces = []
    for piece in rows.split(128 if TERMS["quantise"] == "128" else rows.shape[1], 1):
        step = piece.abs().amax(1, keepdim=True).clamp(min=1e-10) / 448
        pieces.append((piece / step).clamp(-448, 448).to(torch.float8_e4m3fn).to(WIDE) * step)
    return torch.cat(pieces, 1)
