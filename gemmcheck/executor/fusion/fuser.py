"""Compile each marked function once for each kind of arguments, and launch it."""

import math
import struct
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from ...impl.cuda import cubin_cache, driver, nvrtc
from ...oracles.fusing import Arguments, Summary, fused_by
from ...oracles.strides import is_dense, is_row_major
from .source import KERNEL, Source, of_map, of_summary

Launch = Callable[[int, list[int]], None]  # is given the blocks and the parameters

THREADS = 256
# A summary has few, since the host adds up their rows.
_MOST_BLOCKS, _MOST_BLOCKS_OF_A_SUMMARY, _ELEMENTS_IN_A_SUMMARY_BLOCK = 2**14, 264, 8 * THREADS
_MOST_ELEMENTS = 2**31
_AS_NUMBER, _AS_BITS = struct.Struct("d"), struct.Struct("q")


class _Call:
    """Arguments, as the kind that a kernel is made for and the parameters that it takes.

    If `flat`, all tensors but scalars are dense and lie alike, and are read in the order of their memory.
    """

    def __init__(self, arguments: Arguments, *, flat: bool = False) -> None:
        self._flat = flat
        self.kind: list[object] = []
        self._parameters: list[int] = []
        self._sizes, self._dims = [1, 1, 1], 0
        self._copies: list[Tensor] = []
        self._add(arguments)
        self.shape = self._sizes[3 - self._dims :]
        self.elements = math.prod(self._sizes)
        if self.elements > _MOST_ELEMENTS:
            raise MemoryError(f"{self.elements:,} elements are too many to work out at once")
        self.parameters = [self.elements, *self._sizes[1:], *self._parameters]

    def _add(self, arguments: Arguments) -> None:
        for argument in arguments:
            if isinstance(argument, Tensor):
                self._add_tensor(argument)
            elif isinstance(argument, tuple):
                self.kind.append(len(argument))
                self._add(argument)
            elif (kind := type(argument)) is int or kind is float:
                self.kind.append(kind)
                self._parameters += (argument,) if kind is int else _AS_BITS.unpack(_AS_NUMBER.pack(argument))
            else:
                self.kind.append((argument,))

    def _add_tensor(self, tensor: Tensor) -> None:
        # A kernel may return a tensor whose values are not those in its memory, or which has none.
        if type(tensor) is not Tensor or tensor.is_neg() or not tensor.data_ptr():
            copy = _empty(tensor.shape, tensor.stride() if self._flat else None, tensor.dtype, device=tensor.device)
            copy.copy_(tensor)
            self._copies.append(tensor := copy)
        self.kind.append(tensor.dtype)
        if self._flat:
            self._sizes[2] = tensor.numel() if tensor.ndim else self._sizes[2]
            self._parameters += tensor.data_ptr(), 0, 0, min(tensor.ndim, 1)
            return
        shape, strides, sizes = tensor.shape, [0, 0, 0], self._sizes
        for dim, (size, stride) in enumerate(zip(shape, tensor.stride(), strict=True), -len(shape)):
            if size != 1:
                if sizes[dim] not in (1, size):
                    raise ValueError(f"a tensor of {list(shape)} does not broadcast to {sizes}")
                sizes[dim], strides[dim] = size, stride
        self._dims = max(self._dims, len(shape))
        self._parameters += tensor.data_ptr(), *strides


def _empty(shape: Sequence[int], strides: Sequence[int] | None, dtype: torch.dtype, **where: Any) -> Tensor:
    if strides is None:
        return torch.empty(shape, dtype=dtype, **where)
    return torch.empty_strided(shape, strides, dtype=dtype, **where)


def _tensors_in(arguments: Arguments) -> list[Tensor]:
    found = []
    for argument in arguments:
        if isinstance(argument, Tensor):
            found.append(argument)
        elif isinstance(argument, tuple):
            found += _tensors_in(argument)
    return found


class Fuser:
    """`load` makes a source into a kernel on the device, where so many threads are a warp."""

    def __init__(self, device: torch.device, load: Callable[[str], Launch], warp: int) -> None:
        self.device, self._load, self._rows = device, load, THREADS // warp
        self._kernels: dict[tuple[object, ...], tuple[Source, Launch]] = {}

    def map(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        return self._map(function, arguments, device=self.device)

    def map_with_strides(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        tensors = _tensors_in(arguments)
        # torch would work in a narrow operand's own dtype, and lets a scalar on the host meet any tensor.
        if any(x.dtype not in (torch.float64, torch.bool) or x.device != self.device for x in tensors):
            return None
        first, *others = [x for x in tensors if x.ndim] or tensors
        shape, strides = first.shape, first.stride()
        if all(x.shape == shape and x.stride() == strides for x in others) and is_dense(first):
            return self._map(function, arguments, first, device=self.device)
        return self.map(function, arguments) if all(x.ndim <= 3 and is_row_major(x) for x in tensors) else None

    def to_host(self, tensor: Tensor) -> Any:
        return self._map(_itself, (tensor,), device="cpu", pin_memory=tensor.is_cuda)

    def _map(self, function: Callable[..., Any], arguments: Arguments, like: Tensor | None = None, **where: Any) -> Any:
        """`like` is given if the call is flat, and has the layout of its tensors."""
        call = _Call(arguments, flat=like is not None)
        shape = call.shape if like is None else like.shape
        strides = None if like is None or like.is_contiguous() else like.stride()
        source, launch = self._kernel(of_map, function, arguments, call)
        results = tuple(_empty(shape, strides, dtype, **where) for dtype in source.dtypes)
        if call.elements:
            launch(min(-(-call.elements // THREADS), _MOST_BLOCKS), call.parameters + [x.data_ptr() for x in results])
        return results[0] if source.lone else results

    def reduce(self, summary: Summary, calls: Sequence[Arguments]) -> tuple[Tensor, int]:
        each = [_Call(arguments) for arguments in calls]
        kernels = [self._kernel(of_summary, summary, *pair) for pair in zip(calls, each, strict=True)]
        blocks = [min(-(-x.elements // _ELEMENTS_IN_A_SUMMARY_BLOCK), _MOST_BLOCKS_OF_A_SUMMARY) for x in each]
        source = kernels[0][0]
        table = torch.empty((sum(blocks) * self._rows, len(source.dtypes)), dtype=torch.float64, device=self.device)
        address, bytes_of_a_block = table.data_ptr(), table.nbytes // sum(blocks)
        for call, (_, launch), own in zip(each, kernels, blocks, strict=True):
            launch(own, [*call.parameters, address])
            address += own * bytes_of_a_block
        return table, source.sums

    def _kernel(
        self, write: Callable[..., Source], function: Callable[..., Any], arguments: Arguments, call: _Call
    ) -> tuple[Source, Launch]:
        key = (function, *call.kind)
        if (found := self._kernels.get(key)) is None:
            with fused_by(None):  # a marked function that it calls becomes part of it
                source = write(function, arguments)
            found = self._kernels[key] = source, self._load(source.text)
        return found


def _itself(x: Tensor) -> Tensor:
    return x


def options(architecture: int) -> list[str]:
    """A product and a sum are each rounded, as torch's are."""
    return [f"--gpu-architecture=sm_{architecture}", "--fmad=false"]


@cache
def card_fuser() -> Fuser | None:
    """For the current card, if NVRTC can compile for it. Without one, torch gives the same results in more launches."""
    device, (major, minor) = torch.device("cuda", torch.cuda.current_device()), torch.cuda.get_device_capability()
    if torch.version.hip or nvrtc.why_cannot_compile(architecture := 10 * major + minor):
        return None
    return Fuser(device, partial(_load_on_card, device.index, architecture), warp=32)


@cache
def _load_on_card(card: int, architecture: int, source: str) -> Launch:
    """The kernel under test may have left another card current."""
    code = cubin_cache.compiled(source, options(architecture))
    with torch.cuda.device(card):
        kernel = driver.load(*code, KERNEL, device=card, threads=THREADS, shared_bytes=0)

    def launch(blocks: int, parameters: list[int]) -> None:
        packed = struct.pack(f"{len(parameters)}q", *parameters)
        ready = driver.Ready(driver.Launch(kernel, blocks, label="", early=False), packed, len(parameters))
        with nullcontext() if torch.cuda.current_device() == card else torch.cuda.device(card):
            driver.enqueue([ready])

    return launch
