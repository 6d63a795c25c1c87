"""The kernels in `gemmcheck.impl`, as targets like anyone's. Listing them loads no torch."""

from typing import Any

from ..properties.checks import check_choice
from ..properties.domain import Domain
from ..properties.spec import op_named
from .code import Code
from .reference import Reference
from .target import Target

PATHS = {
    "mm": ("pointer", "tma"),
    "bmm": ("pointer", "tma"),
    "grouped_mm": ("pointer", "block_ptr", "tma"),
    "grouped_gemm": ("pointer", "block_ptr", "tma"),
    "m_grouped_mm": ("pointer", "tma"),
    "block_fp8_matmul": ("pointer", "split_k", "tma"),
    "skinny_mm": ("cuda", "triton", "cuda+pdl", "triton+pdl"),
}
DISPATCH = "auto"  # no `path=`: the kernel chooses
MODES = ("fixed", "tuned")

# What a forced path takes, where that is less than its op does.
_DOMAINS: dict[str, dict[str, Any]] = {
    "tma": {"align": 16, "without": "sizes_past_int32"},
    "cuda": {"align": 16, "layouts": {"a": "contiguous, padded, offset", "b": "transposed, padded, offset"}},
}


def builtin_targets(op: str) -> list[Target]:
    """Every path of the op, fixed and tuned, and its dispatch."""
    paths = PATHS[check_choice("op", op, PATHS)]
    forced = [builtin_target(op, path, mode) for path in paths for mode in MODES]
    return [*forced, builtin_target(op, DISPATCH, "fixed")]


def builtin_target(op: str, variant: str, mode: str) -> Target:
    """`variant` is a path, with any switches after it: `cuda+pdl`."""
    path, *switches = variant.split("+")
    keywords: dict[str, object] = {} if path == DISPATCH else {"path": path}
    keywords |= dict.fromkeys([*switches, *(["tuned"] if mode == "tuned" else [])], True)
    unavailable = Reference("gemmcheck.impl", "unavailable", {"op": op, "path": path})
    return Target(
        kernel=Code(op, Reference("gemmcheck.impl", op, keywords)),
        op=op,
        domain=Domain(dtypes=op_named(op).dtypes, **_DOMAINS.get(path, {})),
        path=variant,
        mode=mode,
        strict=True,
        total=True,
        uses_tma=path == "tma",
        unavailable=None if path == DISPATCH else Code("unavailable", unavailable),
    )
