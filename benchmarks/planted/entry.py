"""What the catalog says about a kernel."""

from dataclasses import dataclass, field
from typing import Any

HALVES = ("fp16", "bf16")
_DTYPES = {"block_fp8_matmul": ("e4m3", "e5m2"), "skinny_mm": ("bf16",)}


@dataclass(frozen=True)
class Planted:
    name: str
    kind: str
    op: str
    kernel: str  # "package.module:function"
    dtypes: tuple[str, ...]  # a fault shows in each of them
    domain: dict[str, Any] = field(default_factory=dict)  # further keywords of gemmcheck.Domain
    needs: str = ""  # or "gpu", or "two gpus"
    strict: bool = False  # whether it is held to the standard of the built-in kernels


def entry(
    op: str, place: str, kind: str, dtypes: tuple[str, ...] = (), *, needs: str = "", strict: bool = False
) -> Planted:
    """The entry for `module.function` of this package. It has all the op's dtypes unless some are given."""
    kernel = f"{__package__}.{place.replace('.', ':')}"
    return Planted(place, kind, op, kernel, dtypes or _DTYPES.get(op, (*HALVES, "fp32")), needs=needs, strict=strict)
