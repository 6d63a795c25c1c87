"""The facts about a device that dispatch and config choice depend on."""

import contextlib
import functools
from dataclasses import dataclass

import torch
import triton

from .tiles import sum_tile


@dataclass(frozen=True, kw_only=True)
class Card:
    name: str
    capability: tuple[int, int]
    processors: int
    shared_bytes: int  # the most that one program can have


# Takes the configs that Hopper takes. So few processors make a persistent program loop on small problems.
INTERPRETER = Card(name="interpreter", capability=(9, 0), processors=3, shared_bytes=227 * 1024)


def interpreting() -> bool:
    """Whether the kernels are interpreted. Triton settles that as it defines them, so ask one."""
    return not isinstance(sum_tile, triton.JITFunction)


@functools.cache
def gpu(index: int) -> Card:
    properties = torch.cuda.get_device_properties(index)
    return Card(
        name=properties.name,
        capability=(properties.major, properties.minor),
        processors=properties.multi_processor_count,
        shared_bytes=properties.shared_memory_per_block_optin,  # type: ignore[attr-defined, unused-ignore]
    )


def gpu_of(device: torch.device) -> Card:
    return gpu(torch.cuda.current_device() if device.index is None else device.index)


def card_of(op: str, a: torch.Tensor) -> Card:
    """What will run a kernel on an operand like this, on a CPU or a CUDA device."""
    device = a.device
    if interpreting():
        if a.dtype not in (torch.float16, torch.float32) and not _interprets_narrow_floats():
            raise ValueError(
                f"{op}: Triton's interpreter computes on the bits of {a.dtype}, and would give wrong values; "
                "use a GPU, or import gemmcheck.interpreter before Triton, which mends that"
            )
        return INTERPRETER
    if device.type == "cuda":
        return gpu(device.index)
    raise ValueError(
        f"{op}: the tensors are on {device}; move them to a CUDA device, or set TRITON_INTERPRET=1 before "
        "importing Triton to interpret the kernels on CPU tensors"
    )


def _interprets_narrow_floats() -> bool:
    """Whether one and one make two in bf16."""
    import numpy as np
    from triton.runtime import interpreter

    one = interpreter.TensorHandle(np.array([0x3F80], np.uint16), triton.language.bfloat16)
    return bool(interpreter.interpreter_builder.create_fadd(one, one).data[0] == 0x4000)


def current(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Make Triton launch on this device, until the `with` ends. It takes the device's current stream at each launch."""
    if device.type != "cuda":
        return contextlib.nullcontext()
    if device.index != torch.cuda.current_device():
        return torch.cuda.device(device)
    # A guard would do nothing, which leaves a new thread without the CUDA context that encoding a TMA descriptor needs.
    torch.cuda.set_device(device)
    return contextlib.nullcontext()
