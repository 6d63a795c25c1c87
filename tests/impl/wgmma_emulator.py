"""Runs the `wgmma` path on CPU tensors: its real host code and device code, over emulated instructions.

That checks tiles, addresses and barriers. It cannot check the PTX, the fences, or what the tensor cores round.
It changes `gemmcheck.impl` for good, so it belongs in a process of its own.
"""

import ctypes
import functools
import hashlib
import itertools
import os
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

from gemmcheck.impl.cuda import driver
from gemmcheck.impl.frame import call, card, dispatch, repeats
from gemmcheck.impl.wgmma import program

CARD = card.Card(name="emulator", capability=(9, 0), processors=4, shared_bytes=227 * 1024)
_seeds = itertools.count()


def why_unavailable():
    return None if shutil.which("g++") else "the wgmma path needs a Hopper card, and its emulator needs g++"


def install(edits=()):
    """`edits` are pairs of a text in the kernel's source and its replacement."""
    call.card_of = lambda op, a: CARD
    card.gpu = lambda index: CARD
    call.why_unavailable = dispatch.why_unavailable = lambda *arguments: None
    program.load = lambda own, device: _build(own, tuple(edits) if own.file == "kernel.cu" else ())
    repeats._is_current = lambda device: False
    driver.tensor_map, driver.enqueue = _tensor_map, _enqueue


def reseed(seed):
    """For the order of the next launch. Each later one has another."""
    global _seeds
    _seeds = itertools.count(seed)


@functools.cache
def _build(own, edits):
    source, macros = program.source(own.file), own.macros
    for name, headers in {"instructions": ("machine", "instructions"), "products": ("products",)}.items():
        emulated = "".join((Path(__file__).parent / "emulator" / f"{header}.h").read_text() for header in headers)
        source = source.replace(program.source(f"{name}.cuh"), emulated)
    source += f"void run_kernel(const void* given) {{ {own.name}(*static_cast<const Arguments*>(given)); }}"
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    name = hashlib.sha256(repr((source, macros)).encode()).hexdigest()[:32]
    library = Path(tempfile.gettempdir(), f"gemmcheck-emulator-{os.getuid()}", f"{name}.so")
    if not library.exists():
        library.parent.mkdir(mode=0o700, exist_ok=True)
        draft = library.with_suffix(f".{os.getpid()}")
        flags = "-std=c++17", "-O1", "-fno-strict-aliasing", "-fno-gnu-unique", "-Wno-psabi", "-shared", "-fPIC"
        command = ["g++", *flags, "-Wl,-Bsymbolic", *macros, "-o", draft, "-x", "c++", "-"]
        subprocess.run(command, input=source, text=True, check=True)
        draft.replace(library)
    emulate = ctypes.CDLL(library).emulate
    emulate.restype = ctypes.c_char_p
    return emulate


def _tensor_map(tiling, address, device):
    """With the checks of cuTensorMapEncodeTiled."""
    assert address % 16 == 0
    assert all(0 < size <= 2**32 for size in tiling.shape)
    assert all(stride * tiling.itemsize in range(0, 2**40, 16) for stride in tiling.strides)
    assert tiling.box[0] * tiling.itemsize == 128
    assert 0 < tiling.box[1] <= 256
    return struct.pack("9q56x", address, tiling.itemsize, *tiling.shape, *tiling.strides, *tiling.box)


def _enqueue(launches):
    for ready in launches:
        launch = ready.launch
        if failure := launch.kernel(ready.packed, launch.blocks, launch.cluster, next(_seeds)):
            raise SystemError(f"{failure.decode()}, with {launch.label}")
