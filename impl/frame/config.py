"""How a kernel is tiled, and the one predicate that says whether a tiling is valid."""

from collections.abc import Mapping
from dataclasses import dataclass

from .card import INTERPRETER, Card


@dataclass(frozen=True, kw_only=True)
class Config:
    """How a product is cut into tiles. The precision that an op promises does not depend on it.

    Attributes:
        block_m, block_n: The rows and columns of one output tile.
        block_k: How much of K one step of a tile's loop takes.
        num_warps: The warps that work on one tile.
        num_stages: How many steps' operands are held in shared memory at once.
        group_m: How many rows of tiles are finished together, so that their operands stay in L2.
        slices: How many programs share out a tile's K. Only the "wgmma" path takes more than one.
    """

    block_m: int
    block_n: int
    block_k: int
    num_warps: int = 4
    num_stages: int = 3
    group_m: int = 8
    slices: int = 1


_SIDES = (16, 32, 64, 128, 256)  # from the smallest dot to the largest TMA box
_ALLOWED = {
    "block_m": _SIDES,
    "block_n": _SIDES,
    "block_k": _SIDES,
    "num_warps": (1, 2, 4, 8),
    "num_stages": (1, 2, 3, 4, 5, 6, 7, 8),
    "group_m": (1, 2, 4, 8, 16, 32),
    "slices": (1,),
}
_MOST_SUMS_PER_THREAD = 128  # half of a thread's registers
_LEAST_FP8_K = 32
_BARRIER_BYTES = 1024


def shared_bytes(config: Config, itemsize: int) -> int:
    """The shared memory to allow for: the stages' operands, whose room the finished tile then reuses."""
    operands = config.num_stages * (config.block_m + config.block_n) * config.block_k
    return max(operands, config.block_m * config.block_n) * itemsize + _BARRIER_BYTES


def why_invalid(config: Config, itemsize: int, card: Card) -> str | None:
    """Why Triton cannot run the config on this card and elements of this size, or None if it can."""
    if reason := why_not_among(config, _ALLOWED):
        return reason
    if itemsize == 1 and config.block_k < _LEAST_FP8_K:
        return f"block_k is {config.block_k}, but FP8 needs at least {_LEAST_FP8_K}"
    sums = config.block_m * config.block_n // (32 * config.num_warps)
    if sums > _MOST_SUMS_PER_THREAD:
        return (
            f"each thread would hold {sums} sums, but has room for {_MOST_SUMS_PER_THREAD}; "
            "use a smaller tile or more warps"
        )
    return why_too_large(shared_bytes(config, itemsize), card)


def why_not_among(config: Config, values: Mapping[str, tuple[int, ...]]) -> str | None:
    for field, allowed in values.items():
        value = getattr(config, field)
        if type(value) is not int or value not in allowed:
            return f"{field} is {value!r}, but should be {f'one of {allowed}' if allowed[1:] else allowed[0]}"
    return None


def why_too_large(needed: int, card: Card) -> str | None:
    if needed > card.shared_bytes:
        return (
            f"it needs {needed} bytes of shared memory, but {card.name} has {card.shared_bytes}; "
            "use a smaller tile or fewer stages"
        )
    return None


def resident_programs(config: Config, itemsize: int, card: Card) -> int:
    """How many programs the card can surely run at once: the size of a persistent grid."""
    if card is INTERPRETER:
        return card.processors
    by_registers = 8 // config.num_warps  # a processor has the full 255 registers for eight warps
    return card.processors * min(by_registers, card.shared_bytes // shared_bytes(config, itemsize))
