"""The kernels in `gemmcheck.impl`, as targets like anyone's. Listing them loads no torch."""

from typing import Any

from ..properties.checks import check_choice
from ..properties.domain import Domain
from ..properties.specs.spec import op_named
from .code import Code
from .reference import Reference
from .target import Target

PATHS = {
    "mm": ("pointer", "tma", "wgmma", "simt"),
    "bmm": ("pointer", "tma", "wgmma", "simt"),
    "grouped_mm": ("pointer", "block_ptr", "tma", "wgmma"),
    "grouped_gemm": ("pointer", "block_ptr", "tma", "wgmma"),
    "m_grouped_mm": ("pointer", "tma", "wgmma"),
    "block_fp8_matmul": ("pointer", "split_k", "tma", "wgmma"),
    "skinny_mm": ("cuda", "triton", "cuda+pdl", "triton+pdl"),
}
WITH_A_BACKWARD = ("mm", "bmm", "grouped_mm")
DISPATCH = "auto"  # no `path=`: the kernel chooses
MODES = ("fixed", "tuned")
_NOTHING_TO_TUNE = ("simt", "tuned")  # it has one config
PINNED = "gemmcheck.targets.pinned"

# What a forced path takes, where that is less than its op does.
_BY_TMA: dict[str, Any] = {"align": 16, "without": "sizes_past_int32"}
_BY_ROWS = "contiguous, padded, offset"
_DOMAINS: dict[str, dict[str, Any]] = {
    "tma": _BY_TMA,
    "wgmma": {"without": "sizes_past_int32"},
    "simt": {"without": "sizes_past_int32"},
    "cuda": {"align": 16, "layouts": {"a": _BY_ROWS, "b": "transposed, padded, offset"}},
}
_FP8_WGMMA_SPEC = "+block_size=128x128/64x256/256x128"


def builtin_targets(op: str) -> list[Target]:
    """Every path of the op, fixed and tuned, and its dispatch."""
    paths = PATHS[check_choice("op", op, PATHS)]
    forced = [builtin_target(op, path, mode) for path in paths for mode in MODES if (path, mode) != _NOTHING_TO_TUNE]
    return [*forced, builtin_target(op, DISPATCH, "fixed")]


def builtin_target(op: str, variant: str, mode: str) -> Target:
    """`variant` is a path, with any switches after it: `cuda+pdl`."""
    path, *switches = variant.split("+")
    keywords: dict[str, object] = {} if path == DISPATCH else {"path": path}
    keywords |= dict.fromkeys([*switches, *(["tuned"] if mode == "tuned" else [])], True)
    kernel = Reference("gemmcheck.impl", op, keywords)
    fp8_wgmma = path == "wgmma" and op_named(op).scaled
    return Target(
        kernel=Code(op, kernel),
        op=op + _FP8_WGMMA_SPEC * fp8_wgmma,
        domain=Domain(**{"dtypes": op_named(op).dtypes, **_DOMAINS.get(path, {})}),
        path=variant,
        mode=mode,
        strict=True,
        total=True,
        uses_tma=path in ("tma", "wgmma"),
        unavailable=why_unavailable(kernel),
    )


def is_built_in(target: Target) -> bool:
    """And nothing else is loaded with it."""
    named, others = target.kernel.reference, (target.setup, target.against, target.reference)
    return bool(named and named.location in ("gemmcheck.impl", PINNED) and not any(others))


def has_our_tuner(target: Target) -> bool:
    """It is no `triton.autotune`, and has a pin of its own."""
    named = target.kernel.reference
    return bool(named and is_built_in(target) and named.keywords.get("tuned"))


def may_have_a_backward(target: Target) -> bool:
    """Of the built-in kernels it is known. One with a pinned config cannot be asked for it."""
    op, named = target.space.op, target.kernel.reference
    if named and named.location in ("gemmcheck.impl", PINNED):
        return named.location != PINNED and op.preset in WITH_A_BACKWARD
    return op.is_differentiable


def why_unavailable(kernel: Reference) -> Code | None:
    """A target's `unavailable`, if its kernel is a built-in one. A path that the op lacks is left for it to refuse."""
    op = {"gemmcheck.impl": kernel.attribute, PINNED: kernel.keywords.get("op")}.get(kernel.location)
    if not isinstance(op, str) or op not in PATHS or kernel.keywords.get("path") not in (None, *PATHS[op]):
        return None
    names = ("path", "pdl", "config") if kernel.location == PINNED else ("path", "pdl")
    keywords = {name: kernel.keywords[name] for name in names if name in kernel.keywords}
    return Code("unavailable", Reference(PINNED, "why_cannot_run", {"op": op, **keywords}))
