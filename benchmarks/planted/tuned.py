"""A kernel under `triton.autotune`, and model-written faults in its configs and trials."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .dense import output_for
from .tiles import TILE, product, tile_count, unspecialised


@unspecialised
def _tunable(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    k_bits: tl.tensor,
    a_m: tl.tensor,
    a_k: tl.tensor,
    b_k: tl.tensor,
    b_n: tl.tensor,
    SWITCH: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    tile, column_tiles = tl.program_id(0).to(tl.int64), (n - 1) // BLOCK_N + 1
    rows = tile // column_tiles * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tile % column_tiles * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    last = tl.where(k % 64 == 0, k // BLOCK_K * BLOCK_K, k) if SWITCH == "even k" else k
    total = product(a + rows * a_m, b + columns * b_n, rows < m, columns < n, a_k, b_k, 0, last, last, BLOCK_K)
    places, mask = out + rows * n + columns, (rows < m) & (columns < n)
    if SWITCH == "add":
        total += tl.load(places, mask=mask, other=0.0)
    tl.store(places, total.to(out.dtype.element_ty), mask=mask)


def _autotuned(blocks: list[tuple[int, int, int]], **keywords: Any) -> Any:
    configs = [triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}, num_stages=2) for m, n, k in blocks]
    return triton.autotune(configs, key=["k_bits"], **keywords)(_tunable)


_MANY = [(64, 64, 64), (128, 64, 64), (64, 128, 64), (64, 64, 128), (128, 128, 64), (128, 128, 32)]
_TWO = [(64, 128, 64), (64, 64, 64)]

# Each function has a tuner of its own, so that none finds another's choice in the cache.
_right = _autotuned(_MANY)
_even_k = _autotuned(_MANY)
_fixed_grid = _autotuned(_TWO)
_adding = _autotuned(_TWO)
_resetting = _autotuned(_TWO, reset_to_zero=["out"])


def _launch(tuner: Any, a: Tensor, b: Tensor, out: Tensor, switch: str = "", width: int = 0) -> Tensor:
    (m, k), n = a.shape, b.shape[1]

    def grid(config: dict[str, int]) -> tuple[int]:
        return (tile_count(m, n, config["BLOCK_M"], width or config["BLOCK_N"]),)

    if out.numel():
        with torch.cuda.device_of(a):
            tuner[grid](a, b, out, m, n, k, k.bit_length(), *a.stride(), *b.stride(), switch)
    return out


def _into_zeros(tuner: Any, a: Tensor, b: Tensor) -> Tensor:
    return _launch(tuner, a, b, a.new_zeros((a.shape[0], b.shape[1]), dtype=torch.float32), "add").to(a.dtype)


def right(a: Tensor, b: Tensor) -> Tensor:
    return _launch(_right, a, b, output_for(a, b))


def right_with_reset(a: Tensor, b: Tensor) -> Tensor:
    return _into_zeros(_resetting, a, b)


def trials_accumulate(a: Tensor, b: Tensor) -> Tensor:
    """Adds into zeros that are not cleared between trials. Wrong on the first call for each bit length of K."""
    return _into_zeros(_adding, a, b)


def trials_fill_in(a: Tensor, b: Tensor) -> Tensor:
    """Sizes the grid for the wide config, so the narrow one skips tiles when N > 64. Trials hide that for one call."""
    return _launch(_fixed_grid, a, b, output_for(a, b), width=2 * TILE)


def one_bad_config(a: Tensor, b: Tensor) -> Tensor:
    """Takes a multiple of 64 to have no K tail. The one config with a K tile of 128 is wrong when K % 128 = 64."""
    return _launch(_even_k, a, b, output_for(a, b), "even k")
