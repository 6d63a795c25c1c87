"""What the `simt` path can serve, when it pays, and its launch."""

import functools
import struct
from dataclasses import asdict

import torch

from ..cuda import driver, program
from ..cuda.fields import output, strided
from ..cuda.prepared import Address, Prepared, Step
from ..frame.card import Card
from ..frame.config import Config, why_not_among
from ..frame.problem import Operand, Problem, ceil_div

CONFIG = Config(block_m=32, block_n=32, block_k=64, num_warps=8, num_stages=1)

_LIMIT = 2**31  # of a size, and of the blocks
_ARGUMENT_BYTES = 120
# Up to so much of K for each processor, this is sooner than a copy and the tensor cores. By the size of an element.
_MOST_DEPTH = {2: 96, 4: 256}


def why_invalid(config: Config) -> str | None:
    return why_not_among(config, {name: (value,) for name, value in asdict(CONFIG).items()})


def why_cannot_serve(problem: Problem) -> str | None:
    if max(problem.m, problem.n, problem.k, _tiles(problem)) >= _LIMIT:
        return "M, N, K and the number of tiles of 32×32 should each be under 2**31"
    return None


def is_small(problem: Problem, card: Card) -> bool:
    return ceil_div(_tiles(problem), card.processors) * max(problem.k, 32) <= _MOST_DEPTH[problem.itemsize]


def launch(problem: Problem, out: torch.Tensor, pdl: bool) -> Prepared:
    """Enqueue a problem that is not empty, with its device current."""
    a, b, rows = (x.by_rows() for x in (problem.a, problem.b.turned, Operand.of(out)))
    fields = [
        *output(Address(0), rows.shape, rows.strides, rows.whole_vectors),
        *strided(Address(1), a.strides),
        *strided(Address(2), b.strides),
        struct.pack("2I", problem.k, pdl),
    ]
    kernel = program.load(program_for(out.dtype), out.device.index)
    label = f"path='simt' dtype={out.dtype} {pdl=}"
    prepared = Prepared([Step(driver.Launch(kernel, _tiles(problem), label, pdl), fields)], out.device)
    prepared.enqueue(*problem.addresses(out))
    return prepared


@functools.cache
def program_for(dtype: torch.dtype) -> program.Program:
    side, depth = CONFIG.block_m, CONFIG.block_k
    sizes = {"side": side, "depth": depth, "argument_bytes": _ARGUMENT_BYTES}
    return program.of("simt/kernel.cu", "simt_kernel", dtype, 32 * CONFIG.num_warps, 8 * depth * (side + 2), **sizes)


def _tiles(problem: Problem) -> int:
    return problem.count * ceil_div(problem.m, CONFIG.block_m) * ceil_div(problem.n, CONFIG.block_n)
