"""Loading and launching machine code through the CUDA driver, which is itself loaded at first use."""

import array
import ctypes
import functools
import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
import triton
from triton.compiler.compiler import LazyDict

TENSOR_MAP_BYTES = 128
# From the enums of cuda.h.
_UNSIGNED = {1: 0, 2: 1, 4: 2}
_NO_INTERLEAVE, _SWIZZLE_128_BYTES, _FETCH_128_BYTES, _FETCH_256_BYTES, _FILL_WITH_ZERO = 0, 3, 2, 3, 0
_hooks = triton.knobs.runtime


class Kernel(NamedTuple):
    name: str
    function: int  # the driver's handle
    device: int
    threads: int
    shared_bytes: int
    ptx: str


class Launch(NamedTuple):
    """All of a launch but its parameters and its stream. Triton's launch hooks see `label` as "config"."""

    kernel: Kernel
    blocks: int
    label: str
    early: bool  # it may start before the stream's previous kernel has ended
    cluster: int = 1


class Ready:
    """A launch with so many parameters of one size, where the driver can read them."""

    __slots__ = ("_pointers", "by_stream", "launch", "packed")

    def __init__(self, launch: Launch, packed: bytes, count: int) -> None:
        self.launch, self.packed = launch, ctypes.create_string_buffer(packed)
        start = ctypes.addressof(self.packed)
        self._pointers = array.array("Q", range(start, start + len(packed), len(packed) // count))
        self.by_stream: dict[int, tuple[object, tuple[ctypes.c_void_p, ...]]] = {}

    def on(self, stream: int) -> tuple[object, tuple[ctypes.c_void_p, ...]]:
        """The arguments of cuLaunchKernelEx, after the object that the first of them points into."""
        shape = _shape(self.launch, stream)
        words = shape.getPtr(), self.launch.kernel.function, self._pointers.buffer_info()[0], 0
        return self.by_stream.setdefault(stream, (shape, tuple(map(ctypes.c_void_p, words))))


class Tiling(NamedTuple):
    """How TMA reads or writes a stack of matrices, with a swizzle of 128 bytes. Dims run from the innermost."""

    itemsize: int
    shape: tuple[int, int, int]
    strides: tuple[int, int]  # in elements, of the outer two
    box: tuple[int, int]


@functools.cache
def version() -> tuple[int, int]:
    """The latest CUDA version that the driver supports."""
    number = ctypes.c_int()
    _library().cuDriverGetVersion(ctypes.byref(number))
    return number.value // 1000, number.value % 1000 // 10


def load(cubin: bytes, ptx: str, name: str, *, device: int, threads: int, shared_bytes: int) -> Kernel:
    """Load a kernel, for the life of the process, onto a device that is torch's current one."""
    _ensure_context(device)
    (module,) = _call("cuModuleLoadData", cubin)
    (function,) = _call("cuModuleGetFunction", module, name.encode())
    limit = _bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    _call("cuFuncSetAttribute", function, limit, shared_bytes)
    return Kernel(name, int(function), device, threads, shared_bytes, ptx)


@functools.lru_cache(maxsize=4096)
def tensor_map(tiling: Tiling, address: int, device: int) -> bytes:
    """It reads zeros beyond the edges of each matrix. It holds nothing of the memory but its address."""
    _ensure_context(device)
    room = ctypes.create_string_buffer(2 * TENSOR_MAP_BYTES)
    start = -ctypes.addressof(room) % TENSOR_MAP_BYTES
    straddles = (address | tiling.strides[0] * tiling.itemsize) % 128  # and so fetches two of L2's lines as it is
    status = _library().cuTensorMapEncodeTiled(
        ctypes.byref(room, start),
        _UNSIGNED[tiling.itemsize],
        len(tiling.shape),
        ctypes.c_void_p(address),
        (ctypes.c_uint64 * 3)(*tiling.shape),
        (ctypes.c_uint64 * 2)(*(stride * tiling.itemsize for stride in tiling.strides)),
        (ctypes.c_uint32 * 3)(*tiling.box, 1),
        (ctypes.c_uint32 * 3)(1, 1, 1),
        *(_NO_INTERLEAVE, _SWIZZLE_128_BYTES, _FETCH_128_BYTES if straddles else _FETCH_256_BYTES, _FILL_WITH_ZERO),
    )
    _check("cuTensorMapEncodeTiled", status)
    return room.raw[start : start + TENSOR_MAP_BYTES]


def enqueue(launches: Sequence[Ready]) -> None:
    """On the current stream of the kernels' device, which must be the current one."""
    device = launches[0].launch.kernel.device
    stream = torch._C._cuda_getCurrentRawStream(device)  # torch.cuda.current_stream takes as long as a launch
    enter, leave = _hooks.launch_enter_hook, _hooks.launch_exit_hook
    # Each is None, a function, or Triton's chain of functions, which is mostly empty.
    watched = getattr(enter, "calls", enter) or getattr(leave, "calls", leave)
    start = _library().cuLaunchKernelEx
    for ready in launches:
        _, words = ready.by_stream.get(stream) or ready.on(stream)
        if watched:
            kernel = ready.launch.kernel
            facts = {"name": kernel.name, "function": kernel.function, "ptx": kernel.ptx}
            metadata = LazyDict({**facts, "stream": stream, "config": ready.launch.label})
            if enter is not None:
                enter(metadata)
        if start(*words):  # this thread may have no context yet, and asking first would slow every launch
            _ensure_context(device)
            _check("cuLaunchKernelEx", start(*words))
        if watched and leave is not None:
            leave(metadata)


@functools.lru_cache(maxsize=4096)
def _shape(launch: Launch, stream: int) -> Any:
    shape = _bindings().CUlaunchConfig()
    shape.gridDimX, shape.gridDimY, shape.gridDimZ = launch.blocks, 1, 1
    shape.blockDimX, shape.blockDimY, shape.blockDimZ = launch.kernel.threads, 1, 1
    shape.sharedMemBytes, shape.hStream = launch.kernel.shared_bytes, stream
    if attributes := _attributes(launch.early, launch.cluster):
        shape.attrs, shape.numAttrs = list(attributes), len(attributes)
    return shape


@functools.cache
def _attributes(early: bool, blocks: int) -> Sequence[object]:
    cuda = _bindings()
    start, cluster = cuda.CUlaunchAttribute(), cuda.CUlaunchAttribute()
    start.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    start.value.programmaticStreamSerializationAllowed = 1
    cluster.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = blocks, 1, 1
    return (start,) * early + (cluster,) * (blocks > 1)


def _ensure_context(device: int) -> None:
    """A thread that has made no CUDA call has no context. Give it the one that torch uses."""
    status, context = _bindings().cuCtxGetCurrent()
    if status or not int(context):
        _call("cuCtxSetCurrent", *_call("cuDevicePrimaryCtxRetain", *_call("cuDeviceGet", device)))


@functools.cache
def _bindings() -> ModuleType:
    return importlib.import_module("cuda.bindings.driver")


@functools.cache
def _library() -> ctypes.CDLL:
    """It launches sooner than cuda-bindings, whose release 13.0 also fails to align a tensor map."""
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> list[Any]:
    status, *results = getattr(_bindings(), name)(*arguments)
    _check(name, status)
    return list(results)


def _check(name: str, status: int) -> None:
    if status:
        raise RuntimeError(f"CUDA error: {name} failed with {_bindings().CUresult(status).name}")
