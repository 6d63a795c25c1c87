"""Raw memory, and tensors placed in it.

Reproducers carry the source of these functions: each may refer only to `torch` and to the others.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def poison(size: int, device: Any) -> Tensor:
    """So many bytes with all bits set, which is NaN in every float format, as aligned as CUDA's allocations."""
    memory = torch.full((size + 512,), 0xFF, dtype=torch.uint8, device=device)
    first = -memory.data_ptr() % 512
    return memory[first : first + size]


def place(
    memory: Tensor, start: int, shape: Sequence[int], stride: Sequence[int], offset: int, dtype: torch.dtype
) -> Tensor:
    """A tensor whose storage starts so many bytes into the memory, and ends with its last element."""
    last = sum([(n - 1) * s for n, s in zip(shape, stride, strict=True)]) if all(shape) else -1
    first = memory.storage_offset() + start
    storage = memory.untyped_storage()[first : first + (offset + last + 1) * dtype.itemsize]
    return torch.empty(0, dtype=dtype, device=memory.device).set_(storage, offset, shape, stride)


def tile(tensor: Tensor, block: Tensor) -> None:
    """Fill a tensor with copies of a block. A huge one on a CPU is left as it is, since that costs no memory."""
    if tensor.is_cuda or tensor.numel() <= 2**27:
        corner = [slice(size) for size in block.shape]
        tensor[tuple(corner)].copy_(block)
        for dim, size in enumerate(tensor.shape):
            done, corner[dim] = block.shape[dim], slice(size)
            while done < size:
                filled, more = tensor[tuple(corner)], min(done, size - done)
                filled.narrow(dim, done, more).copy_(filled.narrow(dim, 0, more))
                done += more


def outdate(former: list[Tensor], fresh: list[Tensor]) -> None:
    """A cache that keeps a tensor and checks its version is right, and must see that the contents have changed."""
    torch.autograd.graph.increment_version(former)
    fresh = [tensor for tensor in fresh if all(tensor is not other for other in former)]
    for _ in range(max((tensor._version for tensor in former), default=0)):
        torch.autograd.graph.increment_version(fresh)


def fenced(size: int, device: Any, at_end: bool) -> Tensor:
    """So many bytes of poison between unmapped pages, which they touch at their start, or else at their end.

    Large memory on a CPU holds zeros, and exists only where it is written. Around large memory the unmapped
    addresses reach as far as an offset that wraps at 32 bits.
    """
    large, on_gpu = size > 2**28, torch.device(device).type == "cuda"
    pages = (gpu_pages if on_gpu else cpu_pages)(-(-max(size, 1) // 2**21) * 2**21, 2**34 if large else 2**28)
    memory = pages[len(pages) - size :] if at_end else pages[:size]
    return memory if large and not on_gpu else memory.fill_(0xFF)


def cpu_pages(size: int, hole: int) -> Tensor:
    import ctypes
    import mmap

    try:
        whole = mmap.mmap(-1, size + 2 * hole, mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
    except OSError as error:
        raise MemoryError(str(error)) from error
    pages = torch.frombuffer(whole, dtype=torch.uint8, count=size, offset=hole)
    for start in (pages.data_ptr() - hole, pages.data_ptr() + size):
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), ctypes.c_size_t(hole), 0)
    return pages


def gpu_pages(size: int, hole: int) -> Tensor:
    import ctypes
    import types
    import weakref

    driver, wide = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64
    base, handle, card = wide(), wide(), torch.cuda.current_device()
    torch.cuda.current_stream().query()  # makes the context current

    def call(name: str, *arguments: object) -> None:
        if status := getattr(driver, name)(*(wide(x) if isinstance(x, int) else x for x in arguments)):
            raise RuntimeError(f"{name} failed: {'out of memory' if status == 2 else status}")

    def release() -> None:
        driver.cuCtxSynchronize()
        driver.cuMemUnmap(wide(base.value + hole), wide(size))
        driver.cuMemAddressFree(base, wide(size + 2 * hole))

    # CUmemAllocationProp: pinned, on this card. CUmemAccessDesc: from this card, to read and write.
    call("cuMemCreate", ctypes.byref(handle), size, (ctypes.c_int32 * 8)(1, 0, 1, card), 0)
    call("cuMemAddressReserve", ctypes.byref(base), size + 2 * hole, 0, 0, 0)
    call("cuMemMap", base.value + hole, size, 0, handle, 0)
    call("cuMemRelease", handle)  # it lives on while it is mapped
    call("cuMemSetAccess", base.value + hole, size, (ctypes.c_int32 * 3)(1, card, 3), 1)
    owner = types.ModuleType("pages")  # any object that can be watched: the tensor keeps it alive
    vars(owner)["__cuda_array_interface__"] = {
        "shape": (size,),
        "typestr": "|u1",
        "data": (base.value + hole, False),
        "version": 2,
    }
    weakref.finalize(owner, release)
    return torch.as_tensor(owner, device="cuda")


def with_positive_poison(x: Tensor) -> Tensor:
    """In the dtypes that an atomic maximum takes: a NaN that no arithmetic gives, or nearly the largest integer."""
    if x.dtype in (torch.float32, torch.float64, torch.int32, torch.int64):
        bits = x.view(torch.int32 if x.itemsize == 4 else torch.int64)
        bits.fill_(torch.iinfo(bits.dtype).max - 1)
    return x
