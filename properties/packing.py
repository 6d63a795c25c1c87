"""Codes in words, and scales in tiles: for the oracle, and for users' adapters."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .checks import check_choice
from .encodings.packed import places

_ROWS, _COLUMNS, _BAND = 128, 4, 32  # of a tile of swizzled scales


def pack_codes(
    codes: Tensor, bits: int, container: torch.dtype = torch.int32, dim: int = -1, order: str = "low"
) -> Tensor:
    """Pack codes of so many bits along a dimension. The last word is filled with zeros.

    order: "low" puts the first code in the lowest bits, and "high" in the highest. "awq" is AWQ's order of nibbles.
    """
    shifts, lines = _shifts(bits, container, order, codes.device), codes.movedim(dim, -1).long()
    lines = pad(lines, (0, -lines.shape[-1] % len(shifts))) % 2**bits
    words: Tensor = (lines.unflatten(-1, (lines.shape[-1] // len(shifts), len(shifts))) << shifts).sum(-1)
    return words.to(container).movedim(-1, dim).contiguous()


def unpack_codes(words: Tensor, bits: int, dim: int = -1, order: str = "low") -> Tensor:
    """The reverse of `pack_codes`, in uint8."""
    shifts = _shifts(bits, words.dtype, order, words.device).to(words.dtype)
    codes: Tensor = words.movedim(dim, -1)[..., None] >> shifts & 2**bits - 1
    return codes.to(torch.uint8).flatten(-2).movedim(-1, dim)


def _shifts(bits: int, container: torch.dtype, order: str, device: torch.device) -> Tensor:
    check_choice("number of bits", str(bits), "1248")
    if container not in (torch.uint8, torch.int32):
        raise ValueError(f"codes are packed in torch.int32 or torch.uint8, not in {container}")
    rising = torch.arange(0, 8 * container.itemsize, bits, device=device)  # a graph cannot capture a copy from the host
    return torch.stack([rising[place] for place in places(len(rising), order)])


def swizzle_scales(scales: Tensor) -> Tensor:
    """Each [rows, columns] matrix as one flat run of 128×4 tiles, padded with zero bits."""
    if scales.ndim < 2 or scales.itemsize != 1:
        raise ValueError(f"scales are {scales.dtype} {list(scales.shape)}, but should be matrices of one-byte numbers")
    *outer, rows, columns = scales.shape
    whole = pad(scales.view(torch.uint8), (0, -columns % _COLUMNS, 0, -rows % _ROWS))
    tiles = whole.reshape(*outer, -(-rows // _ROWS), _ROWS // _BAND, _BAND, -(-columns // _COLUMNS), _COLUMNS)
    return tiles.transpose(-4, -2).flatten(-5).view(scales.dtype)


def unswizzle_scales(flat: Tensor, rows: int, columns: int) -> Tensor:
    tiles: Tensor = flat.unflatten(-1, (-(-rows // _ROWS), -(-columns // _COLUMNS), _BAND, _ROWS // _BAND, _COLUMNS))
    return tiles.transpose(-4, -2).flatten(-2).flatten(-4, -2)[..., :rows, :columns]
