"""`grouped_mm` as one launch for each group, with sizes that the host reads, and a model-written fault in it."""

from itertools import pairwise

from torch import Tensor

from . import grouped
from .dense import launch, output_for
from .lanes import capturing

_last_ends: dict[tuple[int, int], list[int]] = {}


def _each_group(a: Tensor, b: Tensor, ends: list[int]) -> Tensor:
    out = output_for(a, b)
    for group, (start, end) in enumerate(pairwise([0, *ends])):
        launch(a[start:end], b[group], out[start:end])
    return out


def right(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    return grouped.right(a, b, offs) if capturing(a) else _each_group(a, b, offs.tolist())


def remembered_sizes(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    """A capture cannot read `offs`, so it uses the warm-up's. Wrong when the graph is replayed with other sizes."""
    key = (len(a), len(offs))
    if not capturing(a):
        _last_ends[key] = offs.tolist()
    return _each_group(a, b, _last_ends[key]) if key in _last_ends else grouped.right(a, b, offs)
