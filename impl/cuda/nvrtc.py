"""CUDA C++ to machine code, through the NVRTC that torch brings. It is loaded at first use."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple


class Code(NamedTuple):
    cubin: bytes
    ptx: str


@functools.cache
def why_cannot_compile(architecture: int) -> str | None:
    """Why there is no compiler for an architecture (90 stands for sm_90), or None if there is one."""
    try:
        (known,) = _call("nvrtcGetSupportedArchs")
    except (ImportError, OSError, RuntimeError) as error:
        detail = str(error).partition("\n")[0]
        return f"NVRTC cannot be loaded ({detail}); it needs a CUDA build of torch and the cuda-bindings package"
    if architecture not in known:
        return f"NVRTC {version()} cannot compile for sm_{architecture}"
    return None


def version() -> str:
    return "{}.{}".format(*_call("nvrtcVersion"))


def compile_source(source: str, options: Sequence[str]) -> Code:
    """The source has no includes. The options name the architecture."""
    (program,) = _call("nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])
    try:
        try:
            _call("nvrtcCompileProgram", program, len(options), [option.encode() for option in options])
        except RuntimeError as error:
            raise RuntimeError(f"{error}, given {' '.join(options)}:\n{_text(program, 'ProgramLog')}") from None
        return Code(_fetch(program, "CUBIN"), _text(program, "PTX"))
    finally:
        _call("nvrtcDestroyProgram", program)


def _text(program: object, what: str) -> str:
    return _fetch(program, what).decode(errors="replace").rstrip("\0")


def _fetch(program: object, what: str) -> bytes:
    (size,) = _call(f"nvrtcGet{what}Size", program)
    buffer = bytearray(size)
    _call(f"nvrtcGet{what}", program, buffer)
    return bytes(buffer)


def _call(name: str, *arguments: object) -> list[Any]:
    status, *results = getattr(importlib.import_module("cuda.bindings.nvrtc"), name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed with {status.name}")
    return list(results)
