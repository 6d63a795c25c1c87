"""The steps that make an operand's values, in fp64.

They use integer hashing and exact arithmetic alone, so a seed gives the same bits on any device and in any
version of torch, which its random generators do not. Reproducers carry their source: a step may refer only
to `torch`, `Tensor` and other steps. They leave out the mark `elementwise`.
"""

import torch
from torch import Tensor

from ...oracles.fusing import elementwise

# The steps whose values follow from each element's place in row-major order, whatever the shape.
BY_POSITION = frozenset({"ones", "signs", "integers", "lowest", "positive", "scaled", "shifted"})
BY_POSITION |= {"folded", "clamped", "to_powers_of_two", "flushed"}


def keys(shape: tuple[int, ...], seed: int) -> tuple[Tensor, int, int]:
    return torch.arange(torch.Size(shape).numel()), (seed * 7919 + 1) % 2**31, (seed * 104729 + 2) % 2**31


@elementwise
def hashed(x: Tensor, first: int, second: int) -> Tensor:
    for salt in (first, second, 3):
        x = ((x ^ (x >> 15)) + salt) * 0x2C1B3C6D % 2**32
    return x ^ (x >> 16)


@elementwise
def one_of(x: Tensor, first: int, second: int, count: int, least: int, step: int) -> Tensor:
    return (hashed(x, first, second) % count * step + least).double()


@elementwise
def bell(x: Tensor, first: int, second: int) -> Tensor:
    total = hashed(x * 3, first, second) + hashed(x * 3 + 1, first, second) + hashed(x * 3 + 2, first, second)
    return total.double() * 2.0**-31 - 3


def noise(shape: tuple[int, ...], seed: int) -> Tensor:
    """A 32-bit hash of each element's position."""
    return hashed(*keys(shape, seed)).view(shape)


def ones(shape: tuple[int, ...]) -> Tensor:
    return torch.ones(shape, dtype=torch.float64)


def signs(shape: tuple[int, ...], seed: int) -> Tensor:
    return one_of(*keys(shape, seed), 2, -1, 2).view(shape)


def integers(shape: tuple[int, ...], seed: int, limit: int) -> Tensor:
    return one_of(*keys(shape, seed), 2 * limit + 1, -limit, 1).view(shape)


def normal(shape: tuple[int, ...], seed: int) -> Tensor:
    """Close to a standard normal, within ±3: the sum of three uniform numbers."""
    return bell(*keys(shape, seed)).view(shape)


def staircase(shape: tuple[int, ...], seed: int, steps: int) -> Tensor:
    """Whole numbers from 1 to `steps`, a prime. Each differs from its neighbours along every axis."""
    x = torch.full((), seed)
    for axis, size in enumerate(shape):
        x = x[..., None] + torch.arange(size) * (axis + 1)
    return (x % steps + 1).double()


def powers(shape: tuple[int, ...], seed: int) -> Tensor:
    """1, 2 or 4. Each differs from its neighbours along every axis."""
    x = torch.full((), seed)
    for axis, size in enumerate(shape):
        x = x[..., None] + torch.arange(size) * (axis % 2 + 1)
    return (1 << x % 3).double()


def shifted(x: Tensor, by: float) -> Tensor:
    return x + by


def remainder(x: Tensor, of: int, plus: int) -> Tensor:
    return (x % of + plus).double()


def in_int8(x: Tensor) -> Tensor:
    return x.round().clamp(-128, 127)


def lowest(x: Tensor, seed: int, one_in: int) -> Tensor:
    """Put in int8's -128, which has no opposite."""
    return x.where(noise(x.shape, seed) % one_in != 0, -128.0)


def scaled(x: Tensor, by: float) -> Tensor:
    return x * by


def positive(x: Tensor) -> Tensor:
    return x.abs()


def thinned(x: Tensor, seed: int, axis: int, keep: int) -> Tensor:
    """Zero all but `keep` elements of each line along `axis`."""
    lines = x.transpose(axis, -1)
    period = -(-lines.shape[-1] // keep)
    kept = (torch.arange(lines.shape[-1]) + noise((*lines.shape[:-1], 1), seed)) % period == 0
    return lines.where(kept, 0).transpose(axis, -1)


def striped(x: Tensor, seed: int, axis: int, width: int, period: int) -> Tensor:
    """Along `axis`, keep one run of `width` elements in `period`. Any `period` lines in a row keep every place."""
    lines = x.transpose(axis, -1)
    line = torch.arange(lines.shape[:-1].numel()).view(*lines.shape[:-1], 1)
    kept = (torch.arange(lines.shape[-1]) // width + line + noise((1,), seed)) % period == 0
    return lines.where(kept, 0).transpose(axis, -1)


def per_place(length: int, groups: tuple[int, ...], each: tuple[int, ...]) -> Tensor:
    """For each place along a line, the number in `each` of the group that it lies in, or 1 past the last."""
    ends = torch.tensor(groups, dtype=torch.int64).cumsum(0)
    return torch.tensor((*each, 1))[torch.bucketize(torch.arange(length), ends, right=True)]


def striped_groups(
    x: Tensor, seed: int, axis: int, groups: tuple[int, ...], width: tuple[int, ...], period: tuple[int, ...]
) -> Tensor:
    """As `striped`, where `axis` is cut into groups that each have their own width and period."""
    lines = x.transpose(axis, -1)
    widths, periods = per_place(lines.shape[-1], groups, width), per_place(lines.shape[-1], groups, period)
    line = torch.arange(lines.shape[:-1].numel()).view(*lines.shape[:-1], 1)
    kept = (torch.arange(lines.shape[-1]) // widths + line + noise((1,), seed)) % periods == 0
    return lines.where(kept, 0).transpose(axis, -1)


def spread(x: Tensor, seed: int, binades: int) -> Tensor:
    """Multiply each element by its own power of two."""
    exponent = noise(x.shape, seed) % (2 * binades + 1) - binades
    return x * ((exponent + 1023) << 52).view(torch.float64)


def mirrored(x: Tensor, axis: int, sign: int) -> Tensor:
    """Make the second half along `axis` a mirror image of the first, times `sign`."""
    lines = x.transpose(axis, -1)
    first_half = 2 * torch.arange(lines.shape[-1]) < lines.shape[-1]
    return lines.where(first_half, sign * lines.flip(-1)).transpose(axis, -1)


def spiked(x: Tensor, seed: int, one_in: int, by: float) -> Tensor:
    return x.where(noise(x.shape, seed) % one_in != 0, x * by)


def first_scaled(x: Tensor, axis: int, by: float) -> Tensor:
    lines = x.transpose(axis, -1)
    return lines.where(torch.arange(lines.shape[-1]) > 0, lines * by).transpose(axis, -1)


def quantised(x: Tensor) -> Tensor:
    """As if stored in int8 and multiplied back by a scale."""
    return (x * 5).round().clamp(-127, 127) * 0.2


def planted(x: Tensor, seed: int, value: str, one_in: int, whole: tuple[int, ...]) -> Tensor:
    """Put `value`, with either sign, in random places. Each place spans the axes in `whole`."""
    shape = tuple(1 if axis in whole else x.shape[axis] for axis in range(-x.ndim, 0))
    return x.where(noise(shape, seed) % one_in != 0, signs(shape, seed + 1) * float(value))


def folded(x: Tensor, unit: float, first: int, last: int) -> Tensor:
    """Bring multiples of `unit` among those from `first` to `last`. The ones that lie there stay."""
    x, count = x / unit, last - first + 1
    x = x.where(x >= first, first + (first - 1 - x) % count)
    return x.where(x <= last, last - (x - last - 1) % count) * unit


def clamped(x: Tensor, low: float, high: float) -> Tensor:
    return x.clamp(low, high)


def to_powers_of_two(x: Tensor) -> Tensor:
    """Round positive numbers down."""
    return (x.view(torch.int64) >> 52 << 52).view(torch.float64)


def flushed(x: Tensor, below: float) -> Tensor:
    return x.masked_fill(x.abs() < below, 0)


def masked(x: Tensor, mask: int, times: int, plus: int) -> Tensor:
    """Words of packed codes, from hashes. They stay integers, since fp32 cannot hold an int32."""
    return ((x & mask) * times + plus + 2**31) % 2**32 - 2**31


def tile_padding(x: Tensor, rows: int, columns: int, value: str) -> Tensor:
    """Put `value` where flat tiles of 128×4 scales reach past their matrix."""
    at, across = torch.arange(x.shape[-1]), -(-columns // 4)
    row, column = at // (512 * across) * 128 + at // 4 % 4 * 32 + at // 16 % 32, at // 512 % across * 4 + at % 4
    return x.where((row < rows) & (column < columns), float(value))


def only_busy(x: Tensor, busy: tuple[int, ...], value: str) -> Tensor:
    """Fill the other matrices with `value`."""
    kept = torch.isin(torch.arange(len(x)), torch.tensor(busy, dtype=torch.int64))
    return x.where(kept.view(-1, *[1] * (x.ndim - 1)), float(value))


def dealt(shape: tuple[int, ...], counts: dict[int, int], stride: int, turn: int) -> Tensor:
    """Ids, with so many tokens for each, and -1 for the rest. They go to one token after another, so its own differ."""
    tokens, slots = torch.arange(shape[0])[:, None], torch.Size(shape).numel()
    ids = torch.tensor([*counts, -1]).repeat_interleave(torch.tensor([*counts.values(), slots - sum(counts.values())]))
    columns = (torch.arange(slots // shape[0]) + tokens * turn + turn) % (slots // shape[0])
    return ids[columns * shape[0] + (tokens * stride + turn) % shape[0]].view(shape).double()


def local_places(shape: tuple[int, ...], first: int, step: int, count: int) -> Tensor:
    """An expert map: 0, 1, 2 and so on for the experts of one rank, and -1 for the others."""
    at = torch.arange(shape[0]) - first
    return (at // step).where((at >= 0) & (at % step == 0) & (at < count * step), -1).double()
