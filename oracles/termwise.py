"""What summing may lose of a few elements, worked out from their terms, in any order that does not look at them.

Each tensor has a row for each element, and K along it; a figure of the whole row keeps that axis. docs/oracle.md gives
the argument.
"""

import math
from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import pad

from .floats import aligned_size, spacing
from .formats import FP32, TF32, format_of
from .precision import FP8_RUN, FREE_SLICES, Liberties

_Rounding = Callable[[Tensor], Tensor]

_ULP = 2.0**-23
# Independent errors may add up to so many standard deviations.
_DEVIATIONS = 6
# A sum spends nearly all its time in its top few binades.
_BINADES = 3
# A tensor core cuts its sum once for so many terms, at most. An fp32 term is up to nine of bf16, 16 to a cut.
_TERMS_TO_A_CUT = 8
_CUTS_TO_AN_FP32_TERM = 9 / 16
# Of each fp32 term that is split into TF32 pieces: the product of the low pieces, and the last bits of both.
_LOST_IN_PIECES = 2.0**-19
# Each of its three products of pieces is cut two bits below the sum's last place.
_UNITS_LOST_BY_PIECES = 3 / 4
# The last place of the FP8 accumulator, in units of fp32's, and the terms that it takes at once.
_FP8_UNIT, _FP8_TERMS_TO_A_CUT = 2**10, 32
# What torch lets cuBLAS do: slices rounded to 16 bits move a sum by so many units in the last place of its reach.
_SLICING_ULPS = 2


def surely_allowed(k: int, size: Tensor) -> Tensor:
    """An error too small to look into, in a sum of `k` terms that reaches `size`: a sixth of what chance is given."""
    return math.sqrt(k / 12) * _ULP * size


def allowance(rows: Tensor, columns: Tensor, allowed: Liberties, few_slices: bool) -> tuple[Tensor, Tensor]:
    """How far below the sum of `rows * columns` a right result may lie, and how far above it.

    Of the declarations, this counts `tf32` and `fast_fp8`. `few_slices` allows cuBLAS's split of K in 16 bits.
    """
    forms = format_of(rows.dtype), format_of(columns.dtype)
    a, b = rows.double(), columns.double()
    terms, sizes = a * b, aligned_size(a, forms[0]) * aligned_size(b, forms[1])
    # Tensor cores align by exponent fields, so the last place is never finer than that of the largest term's.
    top = _reach(terms).maximum(sizes.amax(-1, keepdim=True))
    places = _last_places(sizes, top)
    nearest, cut = _in_fp32(terms, top, places, FP32 in forms)
    either_way = _ULP * _sum(sizes) + (terms.shape[-1] + 1) * FP32.smallest_subnormal

    if all(form.fp8 for form in forms):
        cut = cut + _in_fp8(terms, 2 * top.expand_as(terms) if allowed.fast else _reach_in_runs(terms, sizes))
    if few_slices:
        underflows = FREE_SLICES * allowed.out.smallest_subnormal
        either_way = either_way + _SLICING_ULPS * 2.0 ** (1 - allowed.out.bits) * top + underflows
    if allowed.tf32 and FP32 in forms:
        moved = []
        for rounding in (torch.trunc, torch.round):
            x, y = (
                _off_grid(v, spacing(v, TF32), rounding) * (form is FP32) for v, form in zip((a, b), forms, strict=True)
            )
            moved.append(_reach(x * b) + _reach(a * y) + _sum((x * y).abs()))
            changed = _in_fp32((a - x) * (b - y), top, places, in_pieces=False)
            nearest, cut = nearest.maximum(changed[0]), cut.maximum(changed[1])
        either_way = either_way + torch.maximum(*moved)

    # A cut is toward zero, so only a positive term or sum can be the less for it.
    below, above = (either_way + nearest + cut * side.any(-1, keepdim=True) for side in (terms > 0, terms < 0))
    return below.squeeze(-1), above.squeeze(-1)


def _reach(x: Tensor) -> Tensor:
    """How large the partial sums get: along any run, in interleaved lanes of any stride and width, or shuffled."""
    # By Parseval's theorem, the sums of n lanes have a root mean square of at most the spectrum's peak over √n.
    spectrum = torch.view_as_real(torch.fft.rfft(x, 2 << (x.shape[-1] - 1).bit_length()))
    lanes = ((spectrum[..., 0].square() + spectrum[..., 1].square()).amax(-1, keepdim=True) / 2).sqrt()
    return _largest_run(x).maximum(lanes).maximum(2 * _norm(x)).minimum(_by_sign(x))


def _reach_in_runs(terms: Tensor, sizes: Tensor) -> Tensor:
    """For each term, the largest partial sum of an FP8 run that holds it. A run lies within two aligned ones."""
    k = terms.shape[-1]
    pairs, pair_sizes = (
        pad(x, (FP8_RUN, FP8_RUN + -k % FP8_RUN)).unfold(-1, 2 * FP8_RUN, FP8_RUN) for x in (terms, sizes)
    )
    tops = _largest_run(pairs).squeeze(-1).maximum(pair_sizes.amax(-1))
    return tops[:, :-1].maximum(tops[:, 1:]).repeat_interleave(FP8_RUN, -1)[:, :k]


def _last_places(sizes: Tensor, top: Tensor) -> Tensor:
    """The accumulator's last place as it takes each term that is not zero. No order grows faster than largest first."""
    falling = sizes.sort(-1, descending=True).values
    return spacing(falling.cumsum(-1), FP32).minimum(_ULP * top) * (falling > 0)


def _in_fp32(terms: Tensor, top: Tensor, places: Tensor, in_pieces: bool) -> tuple[Tensor, Tensor]:
    """What an fp32 accumulator that reaches `top` may lose either way, and what more toward zero in a tensor core."""
    grid = spacing(top, FP32)
    ulp = places.amax(-1, keepdim=True)
    nearest = _DEVIATIONS / math.sqrt(12) * _norm(places) + ulp * _units_lost(terms, grid, torch.round)
    sums_cut = _sum(places).minimum(math.ceil(terms.shape[-1] / _TERMS_TO_A_CUT) * ulp)
    terms_cut = _units_lost(terms, grid / 2, torch.trunc) / 2  # a term keeps at least one bit more than the sum does
    if in_pieces:
        # Terms that repeat have pieces that repeat, and those may lose much even where the whole would lose little.
        repeats = _reach(_off_grid(terms, grid / 4, torch.round).sign())
        terms_cut = terms_cut.maximum(_UNITS_LOST_BY_PIECES * repeats)
        nearest = nearest + _LOST_IN_PIECES * top
        forward = terms.cumsum(-1)
        along = (_sum(spacing(sums, FP32)) for sums in (forward, forward[:, -1:] - forward))
        sums_cut = sums_cut.maximum(_CUTS_TO_AN_FP32_TERM * torch.maximum(*along))
    return nearest, ulp * terms_cut + sums_cut / 2  # a cut of the sum takes half a unit on average


def _in_fp8(terms: Tensor, tops: Tensor) -> Tensor:
    """What the 13-bit accumulator may lose, if it reaches `tops` beside each term. A finer grid cuts off no more."""
    grid = _FP8_UNIT * spacing(tops, FP32)
    lost = [_off_grid(terms, grid / 2**down, torch.trunc) for down in range(_BINADES)]
    bias = reduce(torch.maximum, map(_reach, lost))
    # The last step cuts the sum however few terms it has.
    sums_cut = _sum(grid) / _FP8_TERMS_TO_A_CUT + grid.amax(-1, keepdim=True)
    return torch.minimum(bias + _DEVIATIONS * _norm(lost[0]), _sum(lost[0].abs())) + sums_cut


def _units_lost(terms: Tensor, grid: Tensor, rounding: _Rounding) -> Tensor:
    """How far the terms' own errors add up, in units of the accumulator's last place, whichever binade it is in.

    About √K if the errors are unrelated, and up to K if terms repeat, or are too small to count, or are cut one way.
    """
    grids = (grid / 2**down for down in range(_BINADES))
    return torch.stack([_reach(_off_grid(terms, each, rounding)) / each for each in grids]).amax(0)


def _off_grid(x: Tensor, grid: Tensor, rounding: _Rounding) -> Tensor:
    return x - rounding(x / grid) * grid


def _largest_run(x: Tensor) -> Tensor:
    sums = x.cumsum(-1)
    return sums.amax(-1, keepdim=True).clamp(min=0) - sums.amin(-1, keepdim=True).clamp(max=0)


def _by_sign(x: Tensor) -> Tensor:
    """No subset sums to more."""
    return (_sum(x.abs()) + _sum(x).abs()) / 2


def _norm(x: Tensor) -> Tensor:
    return _sum(x.square()).sqrt()


def _sum(x: Tensor) -> Tensor:
    return x.sum(-1, keepdim=True)
