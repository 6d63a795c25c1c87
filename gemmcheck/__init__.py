"""Differential testing of GPU matrix-multiply kernels.

The public surface is the names in `__all__` here, in `gemmcheck.impl` and in `gemmcheck.properties`.
They load on first use, so that the kernels bring in no test framework and the pytest plugin no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import CouldNotVerify, FaultFound, verify
    from .closeness import assert_matmul_close
    from .properties.domain import Domain
    from .properties.packing import pack_codes, swizzle_scales, unpack_codes
    from .properties.routing import sort_routing
    from .targets.calls.recording import record

__version__ = "0.1.0"
__all__ = ["CouldNotVerify", "Domain", "FaultFound", "assert_matmul_close", "record", "verify"]
__all__ += ["pack_codes", "sort_routing", "swizzle_scales", "unpack_codes"]

_HOMES = {"Domain": ".properties.domain", "assert_matmul_close": ".closeness", "record": ".targets.calls.recording"}
_HOMES |= dict.fromkeys(("pack_codes", "swizzle_scales", "unpack_codes"), ".properties.packing")
_HOMES |= {"sort_routing": ".properties.routing"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, ".api"), __name__), name)
