"""Intervals for what a preset allows and no step of torch says: several ways to dequantise, or to quantise."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils._python_dispatch import _disable_current_modes

from ..expectation import Expectation
from ..floats import quantum
from ..formats import E4M3
from .ends import Ends
from .rounding import STEP_ERROR, widened
from .tensor import ends, interval

_LEAST_AMAX = 1e-4  # the largest floor that a known kernel puts under it


def one_of(variants: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """A tensor of that dtype, each of whose elements may be that of any variant."""
    wide = [x.double() for x in variants]
    lo, hi = reduce(torch.minimum, wide), reduce(torch.maximum, wide)
    point = lo.to(dtype)
    return point if bool((((lo == hi) & (point == lo)) | lo.isnan()).all()) else interval(Ends(lo, hi), dtype)


def either_of(found: Sequence[Expectation]) -> Expectation:
    """What any of them allows."""
    if len(found) == 1:
        return found[0]
    lo = reduce(torch.minimum, (x.reference - x.slack for x in found))
    hi = reduce(torch.maximum, (x.reference + x.slack for x in found))
    return found[0]._replace(
        reference=(lo + hi) / 2,
        slack=((hi - lo) * (0.5 + 2.0**-50)).nan_to_num(0.0, 0.0),
        unjudged=reduce(torch.logical_or, (x.unjudged for x in found)),
    )


def quantised(x: Tensor, run: int) -> Tensor:
    """As rounded to e4m3 with a scale for each run of a row: its amax over 448, or the next power of two."""
    with _disable_current_modes():
        own = ends(x).wide()
        size, length = own.magnitude(), x.shape[-1]
        runs = pad(size, (0, -length % run)).unflatten(-1, (-1, run))
        amax = runs.amax(-1).clamp(min=_LEAST_AMAX).repeat_interleave(run, -1)[..., :length]
        least_step = 2 * amax / E4M3.largest * E4M3.smallest_subnormal
        # Either scale leaves a number of few bits as it is, if the amax is a power of two times it.
        ratio = amax / size
        kept = (own.lo == own.hi) & (quantum(ratio) == ratio) & (size < 2**E4M3.bits * quantum(size)) & (ratio < 2**12)
        lost = (2.0**-E4M3.bits * size).maximum(size.minimum(least_step / 2))
        # A tensor core's narrow sum loses a little more.
        found = widened(own, (lost * 1.125).masked_fill(kept, 0) + 2 * STEP_ERROR * size)
        return interval(found.unknown_at(amax.isnan()), x.dtype)
