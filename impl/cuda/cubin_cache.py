"""Compiled CUDA kernels on disk: a file for each source, set of options and NVRTC version.

A file appears by an atomic rename, and begins with a digest of its key and its code, because the driver
trusts what it is given. An entry that fails the digest is a miss, and one that cannot be written is dropped.
Of several processes that miss the same entry, one compiles it.
"""

import contextlib
import fcntl
import hashlib
import json
import uuid
from collections.abc import Sequence
from pathlib import Path

import triton

from . import nvrtc

_FORMAT = 1
_DIGEST_BYTES = 32


def compiled(source: str, options: Sequence[str]) -> nvrtc.Code:
    """The code of a source, compiled only if it is not on disk. The options name the architecture."""
    ptx, _, cubin = _ptx_and_cubin(source, options).partition(b"\0")
    return nvrtc.Code(cubin, ptx.decode())


def _ptx_and_cubin(source: str, options: Sequence[str]) -> bytes:
    key = hashlib.sha256(json.dumps([_FORMAT, source, list(options), nvrtc.version()]).encode()).hexdigest()[:32]
    file = Path(triton.knobs.cache.dir) / "gemmcheck-cubins" / f"{key}.bin"
    if code := _read(file, key):
        return code
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(held.enter_context(file.with_suffix(".lock").open("ab")), fcntl.LOCK_EX)
        if not (code := _read(file, key)):
            cubin, ptx = nvrtc.compile_source(source, options)
            _write(file, key, code := ptx.encode() + b"\0" + cubin)
    return code


def _read(file: Path, key: str) -> bytes:
    with contextlib.suppress(OSError):
        entry = file.read_bytes()
        if entry == _entry(key, code := entry[_DIGEST_BYTES:]):
            return code
    return b""


def _write(file: Path, key: str, code: bytes) -> None:
    draft = file.with_suffix(f".{uuid.uuid4().hex}.tmp")
    with contextlib.suppress(OSError):
        try:
            draft.write_bytes(_entry(key, code))
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


def _entry(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest() + code
