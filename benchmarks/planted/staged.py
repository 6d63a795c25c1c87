"""Operands copied into buffers that outlive the call, and model-written faults in their reuse.

Each stream has its own buffers, and a graph has none.
"""

import triton
from torch import Tensor

from .dense import right_mm
from .lanes import capturing, lane_of
from .tiles import TILE

_packed: dict[object, tuple[object, Tensor]] = {}
_buffers: dict[object, Tensor] = {}


def _with_packed_weights(a: Tensor, b: Tensor, *, refill: bool) -> Tensor:
    if capturing(a):
        return right_mm(a, b)
    slot, identity = (lane_of(b), refill), (b.data_ptr(), b.shape, b.stride(), b.dtype)
    known = slot in _packed and _packed[slot][0] == identity
    if not known:
        _packed[slot] = identity, b.new_empty(b.shape)
    packed = _packed[slot][1]
    return right_mm(a, packed.copy_(b) if refill or not known else packed)


def _padded(name: str, x: Tensor, clear: bool) -> Tensor:
    """`x [rows, K]` with K padded to whole tiles, in a buffer that only grows."""
    (rows, k), key = x.shape, (name, lane_of(x), x.dtype, clear)
    width = triton.cdiv(k, TILE) * TILE
    if key not in _buffers or len(_buffers[key]) < rows * width:
        _buffers[key] = x.new_zeros(rows * width)
    padded = _buffers[key][: rows * width].view(rows, width)
    padded[:, :k] = x
    if clear:
        padded[:, k:] = 0
    return padded


def _with_padding(a: Tensor, b: Tensor, *, clear: bool) -> Tensor:
    return right_mm(a, b) if capturing(a) else right_mm(_padded("a", a, clear), _padded("b", b.T, clear).T)


def right_by_address(a: Tensor, b: Tensor) -> Tensor:
    return _with_packed_weights(a, b, refill=True)


def right_padding(a: Tensor, b: Tensor) -> Tensor:
    return _with_padding(a, b, clear=True)


def cached_by_address(a: Tensor, b: Tensor) -> Tensor:
    """Knows the last `b` by its address and layout. Wrong when the same place holds new values."""
    return _with_packed_weights(a, b, refill=False)


def stale_padding(a: Tensor, b: Tensor) -> Tensor:
    """Clears its buffers only when they are made. Wrong when K has a tail, after a call that wrote where it pads."""
    return _with_padding(a, b, clear=False)
