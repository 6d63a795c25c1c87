"""A call's launches, worked out once for any tensors that differ only in their addresses."""

import functools
import struct
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch._C._dynamo import guards

from . import driver

WORKSPACE = -1  # its slot, after those of the caller's addresses
_WORD = struct.Struct("Q").pack


class Address(NamedTuple):
    """So many bytes past one of a call's addresses."""

    slot: int
    offset: int = 0

    def packed(self, addresses: tuple[int, ...]) -> bytes:
        return _WORD(addresses[self.slot] + self.offset)


class TensorMap(NamedTuple):
    tiling: driver.Tiling
    start: Address
    device: int

    def packed(self, addresses: tuple[int, ...]) -> bytes:
        return driver.tensor_map(self.tiling, addresses[self.start.slot] + self.start.offset, self.device)


Field = bytes | Address | TensorMap


class Step(NamedTuple):
    """One launch. Its fields, one after another, make up so many parameters of one size."""

    launch: driver.Launch
    fields: list[Field]
    parameters: int = 1


@dataclass(frozen=True, eq=False, slots=True)
class Prepared:
    steps: list[Step]
    device: torch.device
    workspace_bytes: int = 0

    def enqueue(self, *addresses: int) -> None:
        """The device must be the current one. Each call has a workspace of its own, so that streams share nothing."""
        if self.workspace_bytes:
            workspace = allocate((self.workspace_bytes,), (1,), torch.uint8, self.device)
            driver.enqueue(_filled_in(self, *addresses, workspace.data_ptr()))
        else:
            driver.enqueue(_filled_in(self, *addresses, 0))


@functools.lru_cache(maxsize=4096)
def _filled_in(prepared: Prepared, *addresses: int) -> list[driver.Ready]:
    return [
        driver.Ready(launch, b"".join([x if isinstance(x, bytes) else x.packed(addresses) for x in fields]), parameters)
        for launch, fields, parameters in prepared.steps
    ]


_on_the_current_card = guards._empty_strided_cuda  # type: ignore[attr-defined, unused-ignore]


def allocate(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    """On the current device, as Inductor's code does: in half the time, but unseen by a torch function mode."""
    if device.index is None or torch._C._is_torch_function_mode_enabled():
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    made: torch.Tensor = _on_the_current_card(shape, strides, dtype)
    return made
