"""What every kernel shares, and steps that edits put in."""

import torch
from torch import Tensor

# An entry's file ends by filling these.
TERMS: dict[str, str] = {}
ROUNDS: set[str] = set()  # the stages that are rounded to the activations' dtype

WIDE = torch.float32


def rounded(values: Tensor, dtype: torch.dtype) -> Tensor:
    return values.to(dtype).to(WIDE)


def stage(name: str, values: Tensor, dtype: torch.dtype) -> Tensor:
    return rounded(values, dtype) if name in ROUNDS else values


def product(left: Tensor, right: Tensor) -> Tensor:
    """Of `[M,K]` and `[N,K]`."""
    return left.to(WIDE) @ right.to(WIDE).mT


def lookup(table: list[float], places: Tensor) -> Tensor:
    return torch.tensor(table, dtype=WIDE, device=places.device)[places.int()]


def counting(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


def sum_of_tiles(left: Tensor, right: Tensor, tile: int, dtype: torch.dtype) -> Tensor:
    """A product whose accumulator is kept in `dtype` from one tile of K to the next."""
    total = product(left[:, :0], right[:, :0])
    for pair in zip(left.split(tile, -1), right.split(tile, -1), strict=True):
        total = rounded(total + product(*pair), dtype)
    return total


def read(tensor: Tensor, shape: tuple[int, ...], strides: tuple[int, ...]) -> Tensor:
    """What a pointer to `tensor` finds at these strides. Past the end of the storage, every byte is 0xFF."""
    width = tensor.element_size()
    wanted = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
    there = tensor.untyped_storage().nbytes() // width - tensor.storage_offset()
    if wanted > there:
        kept = tensor.as_strided((there,), (1,)).view(torch.uint8)
        tensor = torch.cat([kept, kept.new_full(((wanted - there) * width,), 0xFF)]).view(tensor.dtype)
    return tensor.as_strided(shape, strides)


def read_wider(tensor: Tensor, tile: int) -> Tensor:
    """Each row, read up to a whole number of tiles."""
    *outer, last = tensor.shape
    return read(tensor, (*outer, last + -last % tile), tensor.stride())


def read_as_contiguous(tensor: Tensor) -> Tensor:
    return read(tensor, tensor.shape, tuple(tensor.shape[dim + 1 :].numel() for dim in range(tensor.ndim)))
