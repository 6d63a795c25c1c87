"""What any step may lose: it works in fp32, and may round to its own dtype or keep more bits."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from ..floats import quantum, round_to
from ..formats import FORMATS, FP32, Format
from .ends import Ends, fused, sliced
from .errors import NoRuleError

ULP = 2.0**-23
STEP_ERROR = 2 * ULP  # of a step's size, which leaves room to reorder linear steps
TINY = FP32.smallest_normal  # a GPU's fast instructions flush what is smaller
# A value this close to a 16-bit number, such as a saturated activation's, is rounded to it and nowhere else.
_NEAR = 2.0**-19

_FORMS = {getattr(torch, form.torch_name): form for form in FORMATS.values()} | {torch.float64: FP32}


def form_of(dtype: torch.dtype) -> Format:
    """A kernel may do in fp32 what the reference does in fp64."""
    if dtype not in _FORMS:
        raise NoRuleError(f"in {dtype}")
    return _FORMS[dtype]


def nearest(x: Tensor, dtype: torch.dtype) -> Tensor:
    form = form_of(dtype)
    return round_to(x, form) if form.fp8 else x.to(getattr(torch, form.torch_name)).double()


def widened(x: Ends, error: Tensor) -> Ends:
    """An infinite error belongs to an infinite value, which stays as it is."""
    error = error.nan_to_num(0.0, 0.0)
    return Ends(x.lo - error, x.hi + error, x.terms)


def step_error(size: Tensor) -> Tensor:
    return STEP_ERROR * size + TINY * size.sign()


@fused
def grain(x: Ends) -> Tensor:
    """The quantum of each point, and zero elsewhere."""
    return quantum(x.lo) if x.lo is x.hi else quantum(x.lo).where(x.lo == x.hi, 0)


def stored(x: Ends, dtype: torch.dtype) -> Ends:
    """The hull of the values and their roundings. What overflows is unknown."""
    lo, hi, terms = x
    if not dtype.is_floating_point:
        return Ends(lo.clamp(max=1), hi.clamp(max=1)) if dtype == torch.bool else Ends(lo.ceil(), hi.floor())
    return Ends(*_with_roundings(lo, hi, dtype), terms)


@fused
def _with_roundings(lo: Tensor, hi: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    form = form_of(dtype)
    low = nearest(lo, dtype)
    high = low if lo is hi else nearest(hi, dtype)
    known = (high - low < math.inf) | ((lo == hi) & lo.isinf())
    if form.itemsize == 2 and lo is not hi:
        # A kernel may round a multiple of the value instead, as flash attention does, and lose up to half an ulp.
        free = (lo != hi) & ((hi - low).maximum(low - lo) > _NEAR * low.abs())
        low = (lo - 2.0**-form.bits * lo.abs().clamp(min=form.smallest_normal)).where(free & (lo != 0), low)
        high = (hi + 2.0**-form.bits * hi.abs().clamp(min=form.smallest_normal)).where(free & (hi != 0), high)
    return lo.minimum(low).where(known, math.nan), hi.maximum(high).where(known, math.nan)


def cast(x: Ends, source: torch.dtype, dtype: torch.dtype) -> Ends:
    if source == dtype or (source.is_floating_point and dtype.is_floating_point and _holds(dtype, source)):
        return x
    if dtype == torch.bool:
        return sliced(lambda x: Ends((x.lo > 0) | (x.hi < 0), (x.lo != 0) | (x.hi != 0)), x)
    if not dtype.is_floating_point:
        least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        whole = sliced(lambda x: Ends(x.lo.trunc(), x.hi.trunc()), x)
        return whole.unknown_at((whole.lo < float(least)) | (whole.hi > float(most)))
    if x.lo is x.hi and x.lo.dtype in (torch.bool, torch.int8, torch.uint8) and dtype.itemsize > 1:
        return Ends.point(x.lo.to(dtype))
    return sliced(lambda x: stored(x, dtype), x)


def _holds(dtype: torch.dtype, source: torch.dtype) -> bool:
    return dtype.itemsize > source.itemsize


def constant(value: float, dtype: torch.dtype, device: torch.device) -> Ends:
    least, most = _roundings(float(value), dtype)
    lo = torch.full((), least, dtype=torch.float64, device=device)
    return Ends(lo, torch.full_like(lo, most) if least < most else lo)


@lru_cache(maxsize=1024)
def _roundings(value: float, dtype: torch.dtype) -> tuple[float, float]:
    exact = torch.tensor(value, dtype=torch.float64, device="cpu")
    rounded = [float(nearest(exact, to)) for to in (torch.float32, dtype)] if dtype.is_floating_point else []
    values = [value, *filter(math.isfinite, rounded)]
    return min(values), max(values)
