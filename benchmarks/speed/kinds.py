"""The kinds of row, and how a seed draws them.

Sizes are random. Dtypes and layouts take turns within a kind, so that every seed has all of them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import TypeVar

from gemmcheck.oracles.formats import FORMATS
from gemmcheck.properties.layout import PLAIN, Layout

from .rows import TURNED, Row

T = TypeVar("T")

LARGE_FP8 = "fp8-large"

# About 2 ms of an H100, by the bytes of an element; and little enough memory for a process on each core.
_MOST_FLOPS = {1: 2.2e12, 2: 1.2e12, 4: 9e10}
_MOST_BYTES = 10**9

# N and K of attention's input and output, and of the MLP's.
_LAYERS = (
    *((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)),  # Llama 3 8B
    *((10240, 8192), (8192, 8192), (57344, 8192), (8192, 28672)),  # Llama 3 70B
    *((1280, 8192), (8192, 1024), (7168, 8192), (8192, 3584)),  # and on eight cards
    *((4608, 3584), (3584, 3584), (37888, 3584), (3584, 18944)),  # Qwen2.5 7B
    *((10240, 5120), (5120, 8192), (51200, 5120), (5120, 25600)),  # Qwen3 32B
    *((4096, 1024), (1024, 2048), (6144, 1024), (1024, 3072)),  # Qwen3 0.6B
    *((2304, 768), (768, 768), (3072, 768), (768, 3072)),  # GPT-2 and BERT
    *((2112, 7168), (24576, 1536), (32768, 512), (7168, 16384), (4096, 7168), (7168, 2048)),  # DeepSeek-V3
    *((3072, 1536), (4096, 512), (512, 7168), (256, 7168)),  # and on eight cards, with its router
)
# torch misreads block scales unless K is a multiple of 512.
_FP8_LAYERS = tuple((n, k) for n, k in _LAYERS if k % 512 == 0)
# The hidden size, and an expert's.
_EXPERTS = (
    (4096, 14336),  # Mixtral 8×7B
    (7168, 2048),  # DeepSeek-V3
    (2048, 1408),  # DeepSeek-V2 Lite
    (4096, 1536),  # Qwen3 235B
    (2048, 768),  # Qwen3 30B
    (2880, 2880),  # gpt-oss
    (2048, 1024),  # OLMoE
)

_HALVES = ("bf16", "bf16", "fp16", "bf16", "bf16")
_FLOATS = ("bf16", "fp16", "bf16", "fp32", "bf16")
_ORDERS = ((PLAIN, TURNED), (PLAIN, PLAIN), (TURNED, PLAIN), (TURNED, TURNED))  # of `a` and `b`


class Draw(Random):
    def __init__(self, seed: str, turn: int) -> None:
        super().__init__(seed)
        self._turn = turn

    def in_turn(self, choices: Sequence[T]) -> T:
        return choices[self._turn % len(choices)]

    def size(self, least: int, most: int, multiple: int = 1) -> int:
        """As likely in one octave as in another."""
        return multiple * round(math.exp(self.uniform(math.log(least), math.log(most))) / multiple)

    def sizes(self, least: int, most: int, multiple: int = 1) -> tuple[int, int, int]:
        return self.size(least, most, multiple), self.size(least, most, multiple), self.size(least, most, multiple)

    def tokens(self, least: int, most: int, multiple: int = 1) -> int:
        """Engines pad some batches to a power of two, and take others as they come."""
        size = self.size(least, most, multiple)
        return self.choice((size, 2 ** round(math.log2(size))))


def _layer(least: int, most: int, draw: Draw) -> Row:
    return Row("mm", draw.in_turn(_HALVES), draw.tokens(least, most), *draw.choice(_LAYERS), b=TURNED)


def _aligned(least: int, most: int, multiple: int, draw: Draw) -> Row:
    a, b = draw.in_turn(_ORDERS)
    return Row("mm", draw.in_turn(_HALVES), *draw.sizes(least, most, multiple), a=a, b=b)


def _odd(draw: Draw) -> Row:
    row = _aligned(30, 4000, 1, draw)
    return replace(row, m=row.m | 1, n=row.n | 1, k=row.k | 1)


def _middling(draw: Draw) -> Row:
    return Row("mm", draw.in_turn(_HALVES), *draw.sizes(256, 4096, 64), b=draw.choice((TURNED, PLAIN)))


def _padded(draw: Draw) -> Row:
    """Columns of a wider tensor, such as the queries of a fused projection."""
    row = _middling(draw)
    b = row.b.changed(pad=draw.in_turn((0, 64)))
    return replace(row, a=Layout(pad=draw.in_turn((2 * row.k, 8, 64))), b=b)


def _unaligned_rows(draw: Draw) -> Row:
    """By a slice, by a K with a few more features, or by an N such as GPT-2's vocabulary."""
    row, extra = _middling(draw), draw.choice((1, 2, 3, 4))
    return draw.in_turn(
        (replace(row, a=Layout(pad=extra)), replace(row, k=row.k + extra), replace(row, n=row.n + extra))
    )


def _misaligned_start(draw: Draw) -> Row:
    """Views into a flat buffer."""
    row, offset = _middling(draw), draw.choice((1, 2, 4))
    a, b = draw.in_turn(((offset, 0), (0, offset), (offset, offset)))
    return replace(row, a=Layout(offset=a), b=row.b.changed(offset=b))


def _long_k(draw: Draw) -> Row:
    m, n, k = draw.tokens(128, 768), draw.size(512, 4096, 128), draw.size(7168, 32768, 512)
    return Row("mm", draw.in_turn(_HALVES), m, n, k, b=draw.in_turn((TURNED, TURNED, PLAIN)))


def _tiny_output(draw: Draw) -> Row:
    (m, n, _), (a, b) = draw.sizes(16, 256, 16), draw.in_turn(_ORDERS)
    return Row("mm", draw.in_turn(_HALVES), m, n, draw.size(16384, 131072, 1024), a=a, b=b)


def _fp32(b: Layout, draw: Draw) -> Row:
    least, most = draw.in_turn(((1024, 4096), (256, 2048), (64, 4096)))
    return Row("mm", "fp32", *draw.sizes(least, most, 32), b=b)


def _attention(draw: Draw) -> Row:
    """Scores, or their product with the values."""
    length, head, count = draw.size(128, 2048, 64), draw.choice((64, 128)), draw.size(16, 512, 4)
    n, k, b = draw.in_turn(((length, head, TURNED), (head, length, PLAIN)))
    return Row("bmm", draw.in_turn(_HALVES), length, n, k, count, b=b)


def _large_bmm(draw: Draw) -> Row:
    a, b = draw.in_turn(_ORDERS[:3])
    return Row("bmm", draw.in_turn(_FLOATS), *draw.sizes(512, 2048, 128), draw.size(4, 64), a, b)


def _small_odd_bmm(draw: Draw) -> Row:
    m, n, k = (size | 1 for size in draw.sizes(8, 200))
    return Row("bmm", draw.in_turn(_FLOATS), m, n, k, draw.size(2, 128), b=draw.in_turn((PLAIN, TURNED)))


def _experts(op: str, dtypes: Sequence[str], least: int, most: int, draw: Draw) -> Row:
    hidden, inner = draw.choice(_EXPERTS)
    n, k = draw.choice(((2 * inner, hidden), (hidden, inner)))
    count = draw.choice((4, 8, 16) if op == "grouped_gemm" else (8, 16, 32, 64, 128))
    b = PLAIN if op == "m_grouped_mm" else draw.in_turn((TURNED, TURNED, PLAIN))  # there `b` is [G,N,K] already
    return Row(op, draw.in_turn(dtypes), draw.size(least, most), n, k, count, b=b)


def _small_grouped_gemm(draw: Draw) -> Row:
    sizes, b = draw.sizes(32, 512, 16), draw.in_turn((PLAIN, TURNED))
    return Row("grouped_gemm", draw.in_turn(_FLOATS), *sizes, draw.size(2, 32), b=b, mixed=True)


def _fp8(least: int, most: int, narrowest: int, draw: Draw) -> Row:
    """torch needs M in multiples of 4."""
    n, k = draw.choice([layer for layer in _FP8_LAYERS if min(layer) >= narrowest])
    return Row("block_fp8_matmul", "e4m3", draw.tokens(least, most, 4), n, k)


def _skinny(pdl: bool, draw: Draw) -> Row:
    return Row("skinny_mm", "bf16", draw.tokens(1, 16), *draw.choice(_LAYERS), b=TURNED, pdl=pdl)


KINDS: dict[str, Callable[[Draw], Row]] = {
    "decode": partial(_layer, 1, 256),
    "prefill": partial(_layer, 512, 16384),
    "small": partial(_aligned, 32, 1024, 16),
    "large": partial(_aligned, 2048, 12288, 256),
    "odd": _odd,
    "padded": _padded,
    "unaligned-rows": _unaligned_rows,
    "misaligned-start": _misaligned_start,
    "long-k": _long_k,
    "tiny-output": _tiny_output,
    "fp32-row-major": partial(_fp32, PLAIN),
    "fp32-column-major": partial(_fp32, TURNED),
    "attention": _attention,
    "large-bmm": _large_bmm,
    "small-odd-bmm": _small_odd_bmm,
    "moe-decode": partial(_experts, "grouped_mm", _HALVES, 2, 64),
    "moe-prefill": partial(_experts, "grouped_mm", _FLOATS, 128, 2048),
    "moe-padded": partial(_experts, "m_grouped_mm", _FLOATS, 128, 2048),
    "small-grouped-gemm": _small_grouped_gemm,
    "large-grouped-gemm": partial(_experts, "grouped_gemm", _HALVES, 64, 2048),
    "fp8-decode": partial(_fp8, 4, 512, 0),
    LARGE_FP8: partial(_fp8, 2048, 16384, 1536),
    "skinny": partial(_skinny, False),
    "skinny-pdl": partial(_skinny, True),
}


def draw_rows(seed: int, count: int = 120) -> list[Row]:
    """The kinds take turns. A row depends only on the seed and its number."""
    rows = []
    for number in range(count):
        turn, at = divmod(number, len(KINDS))
        kind, draw = list(KINDS)[at], Draw(f"{seed} {number}", turn)
        while not _fits(row := KINDS[kind](draw)):
            pass
        rows.append(replace(row, kind=kind, number=number))
    return rows


def _fits(row: Row) -> bool:
    itemsize, m, n, k = FORMATS[row.dtype].itemsize, row.m, row.n, row.k
    held = itemsize * (m * k + k * n) + max(itemsize, 2) * m * n
    return 2 * row.count * m * n * k <= _MOST_FLOPS[itemsize] and row.count * held <= _MOST_BYTES
