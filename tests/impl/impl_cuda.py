"""Compiling CUDA C++ with no card."""

import shutil
import subprocess

import pytest

from gemmcheck.impl.cuda import nvrtc


def ptx_of(source, options, folder):
    """The PTX, from a compilation that goes on to machine code."""
    if not (reason := nvrtc.why_cannot_compile(90)):
        cubin, ptx = nvrtc.compile_source(source, options)
        assert cubin.startswith(b"\x7fELF")
        return ptx
    if not shutil.which("nvcc"):
        pytest.skip(f"there is no nvcc, and {reason}")
    (folder / "kernel.cu").write_text(source)
    subprocess.run(["nvcc", "--cubin", "--keep", *options, "kernel.cu"], cwd=folder, check=True)
    return (folder / "kernel.ptx").read_text()
