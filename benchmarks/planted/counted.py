"""Split-K in one launch, where the last program to arrive sums a tile, and model-written faults in it.

No program waits for another, so a wrong count gives a wrong result and never a hang.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .dense import output_for
from .lanes import capturing, lane_of
from .tiles import TILE, product, tile_count, unspecialised

_SPLITS = 4  # a power of two, so that a counter may wrap
_KEPT_COUNTERS = 1 << 18

_counters: dict[object, Tensor] = {}
_unused: dict[torch.device, Tensor] = {}
_workspaces: dict[torch.device, Tensor] = {}
_held: list[Tensor] = []  # never freed, since another stream or a graph may still use them


@unspecialised
def _counted(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    work: tl.tensor,
    counters: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    length: tl.tensor,
    a_m: tl.tensor,
    a_k: tl.tensor,
    b_k: tl.tensor,
    b_n: tl.tensor,
    TILE: tl.constexpr,
    SPLITS: tl.constexpr,
    SWITCH: tl.constexpr,
) -> None:
    program, column_tiles = tl.program_id(0).to(tl.int64), (n - 1) // TILE + 1
    tile, split = program // SPLITS, program % SPLITS
    rows = tile // column_tiles * TILE + tl.arange(0, TILE)[:, None]
    columns = tile % column_tiles * TILE + tl.arange(0, TILE)[None, :]
    mask = (rows < m) & (columns < n)
    if SWITCH == "on entry":
        ticket = tl.atomic_add(counters + tile, 1, sem="acq_rel")
    first = split * length
    last = tl.minimum(first + length, k)
    part = product(a + rows * a_m, b + columns * b_n, rows < m, columns < n, a_k, b_k, first, last, last, TILE)

    tl.store(work + (split * m + rows) * n + columns, part, mask=mask)
    tl.debug_barrier()  # every warp has stored before one thread says so
    if SWITCH != "on entry":
        ticket = tl.atomic_add(counters + tile, 1, sem="acq_rel")
    if SWITCH == "wrap":  # counters come round by themselves, ready for the next call
        ticket &= SPLITS - 1
    if ticket == SPLITS - 1:
        total = tl.full((TILE, TILE), 0.0, tl.float32)
        for each in tl.static_range(SPLITS):
            total += tl.load(work + (rows + each * m) * n + columns, mask=mask, other=0.0, cache_modifier=".cg")
        tl.store(out + rows * n + columns, total.to(out.dtype.element_ty), mask=mask)


def _tiles(a: Tensor, b: Tensor) -> int:
    return tile_count(a.shape[0], b.shape[1])


def _launch(
    a: Tensor, b: Tensor, switch: str = "", counters: Tensor | None = None, work: Tensor | None = None
) -> Tensor:
    (m, k), n, out = a.shape, b.shape[1], output_for(a, b)
    if tiles := _tiles(a, b):
        counters = a.new_zeros(tiles, dtype=torch.int32) if counters is None else counters
        work = a.new_empty(_SPLITS * m * n, dtype=torch.float32) if work is None else work
        length = triton.cdiv(k, _SPLITS)
        if switch != "on entry":  # the last slices are then often short, and a tile's programs end far apart
            length = max(triton.next_power_of_2(length), TILE)
        with torch.cuda.device_of(a):
            _counted[(tiles * _SPLITS,)](
                a, b, out, work, counters, m, n, k, length, *a.stride(), *b.stride(), TILE, _SPLITS, switch
            )
    return out


def _lasting_zeros(a: Tensor) -> Tensor:
    """Counters that any stream may use at once."""
    _held.append(a.new_zeros(_KEPT_COUNTERS, dtype=torch.int32))
    if a.is_cuda:
        torch.cuda.current_stream(a.device).synchronize()
    return _held[-1]


def _with_kept_counters(a: Tensor, b: Tensor, key: object) -> Tensor:
    if capturing(a) or _tiles(a, b) > _KEPT_COUNTERS:
        return _launch(a, b, "wrap")
    if key not in _counters:
        _counters[key] = _lasting_zeros(a)
    return _launch(a, b, "wrap", _counters[key])


def right(a: Tensor, b: Tensor) -> Tensor:
    return _launch(a, b)


def right_for_each_stream(a: Tensor, b: Tensor) -> Tensor:
    return _with_kept_counters(a, b, lane_of(a))


def shared_counters(a: Tensor, b: Tensor) -> Tensor:
    """Keeps one set of counters for the device. Wrong when calls on two streams overlap."""
    return _with_kept_counters(a, b, a.device)


def shared_workspace(a: Tensor, b: Tensor) -> Tensor:
    """Keeps one workspace for the device. Wrong when calls with different values overlap on two streams."""
    if capturing(a):
        return _launch(a, b)
    size = _SPLITS * a.shape[0] * b.shape[1]
    if a.device not in _workspaces or len(_workspaces[a.device]) < size:
        _workspaces[a.device] = a.new_empty(triton.next_power_of_2(size), dtype=torch.float32)
        _held.append(_workspaces[a.device])
    return _launch(a, b, work=_workspaces[a.device])


def counters_never_reset(a: Tensor, b: Tensor) -> Tensor:
    """Gives each call unused counters from a cleared pool. A graph reuses its own: its second replay stores nothing."""
    tiles = _tiles(a, b)
    if a.device not in _unused or len(_unused[a.device]) < tiles:
        if capturing(a) or tiles > _KEPT_COUNTERS:
            return _launch(a, b)
        _unused[a.device] = _lasting_zeros(a)
    counters, _unused[a.device] = _unused[a.device][:tiles], _unused[a.device][tiles:]
    return _launch(a, b, counters=counters)


def counts_on_entry(a: Tensor, b: Tensor) -> Tensor:
    """For K > 128, takes the last of four equal slices to start to be the last to end. Wrong when another lags."""
    return _launch(a, b, "on entry" if a.shape[1] > 2 * TILE else "")
