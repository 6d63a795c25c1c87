"""A fuser whose kernels are the card's own source, compiled for the host. Their threads run one after another."""

import ctypes
import hashlib
import re
import subprocess

import torch

from gemmcheck.executor.fusion.fuser import THREADS, Fuser
from gemmcheck.executor.fusion.source import KERNEL

_AS_IF_CUDA = """
#define __global__
#define __device__
#define __shfl_down_sync(mask, x, by) x
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
extern "C" double fabs(double), ceil(double), log2(double), rint(double), nextafter(double, double);
static struct { unsigned x; } blockIdx, blockDim, threadIdx, gridDim;
static const int warpSize = 1;
"""
_GRID = """
extern "C" void grid(unsigned blocks, long long* p) {{
  gridDim.x = blocks, blockDim.x = {threads};
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
    for (threadIdx.x = 0; threadIdx.x < {threads}; threadIdx.x++) {kernel}({arguments});
}}
"""


def host_fuser(folder):
    def load(source):
        count = len(re.findall(r"i64 p\d+", source))
        grid = _GRID.format(threads=THREADS, kernel=KERNEL, arguments=", ".join(f"p[{i}]" for i in range(count)))
        library = folder / f"{hashlib.sha256(source.encode()).hexdigest()}.so"
        if not library.exists():
            command = ["g++", "-ffp-contract=off", "-shared", "-fPIC", "-xc++", "-", "-o", library]
            subprocess.run(command, input=_AS_IF_CUDA + source + grid, text=True, check=True)
        run = ctypes.CDLL(library).grid
        return lambda blocks, parameters: run(blocks, (ctypes.c_longlong * count)(*parameters))

    return Fuser(torch.device("cpu"), load, warp=1)
