"""The gradient of `grouped_mm`'s matrices: for each group, the transpose of its rows of `x` times its rows of `y`."""

import torch
import triton
import triton.language as tl

from ..frame.arguments import FLOATS, check_same_dtype, check_tensors
from ..frame.call import run
from ..frame.card import Card
from ..frame.config import Config
from ..frame.dispatch import Op
from ..frame.plan import UNSPECIALISED, kernel_arguments
from ..frame.problem import Operand, Problem, ceil_div
from ..frame.tiles import place_tile, store_tile, sum_tile

GROUPED_OUTER = Op("_grouped_outer", paths=("pointer",))  # TMA cannot stop at the end of a group

_OFFSETS_AT_ONCE = tl.constexpr(128)


class _RaggedK(Problem):
    """The products share out `k` between them. Matrix i of an operand is the one that starts i elements along K."""

    def vector(self, path: str) -> int:
        """A group starts and ends anywhere, so no load may run along K."""
        return super().vector(path) if self.a.transposed and not self.b.transposed else 1


def new_outer(x: torch.Tensor, y: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    check_tensors(GROUPED_OUTER.name, x=(x, "MK", FLOATS), y=(y, "MN", FLOATS), offs=(offs, "G", (torch.int32,)))
    check_same_dtype(GROUPED_OUTER.name, x, y, ("x", "y"))
    return x.new_empty(offs.shape[0], x.shape[1], y.shape[1])


def grouped_outer(
    x: torch.Tensor,
    y: torch.Tensor,
    offs: torch.Tensor,
    path: str | None,
    tuned: bool,
    config: Config | None,
    pdl: bool,
) -> torch.Tensor:
    """`[G, K, N]` from `x [M, K]` and `y [M, N]`. An empty group gives zeros, and rows of no group are not read."""
    out = new_outer(x, y, offs)
    count, m, n = out.shape
    a, b = Operand.of(x.mT), Operand.of(y)
    a, b = a.sliced(1, k_last=not a.transposed), b.sliced(1, k_last=b.transposed)
    problem = _RaggedK(a=a, b=b, count=count, m=m, n=n, k=x.shape[0], extras=(offs,))
    return run(GROUPED_OUTER, problem, _launch, out, path=path, tuned=tuned, config=config, pdl=pdl, call=None)


def _launch(problem: Problem, path: str, config: Config, card: Card, out: torch.Tensor) -> None:
    (offs,) = problem.extras
    arguments = kernel_arguments(problem, path, config)
    arguments["PLAN"] = arguments["PLAN"]._replace(even_k=False)
    tiles = ceil_div(problem.m, config.block_m) * ceil_div(problem.n, config.block_n)
    grouped_outer_kernel[(tiles * problem.count,)](out=out, offs=offs, offs_stride=offs.stride(0), **arguments)


@triton.jit(do_not_specialize=[*UNSPECIALISED, "offs", "offs_stride"])
def grouped_outer_kernel(
    out: tl.tensor,
    offs: tl.tensor,
    offs_stride: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    a_strides: tl.tuple,
    b_strides: tl.tuple,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    """One program for each output tile. As in the forward kernels, a group starts at the greatest offset before it."""
    tiles_m, tiles_n = (m - 1) // PLAN.block_m + 1, (n - 1) // PLAN.block_n + 1
    group, tile = tl.program_id(0) // (tiles_m * tiles_n), tl.program_id(0) % (tiles_m * tiles_n)
    greatest = tl.full((_OFFSETS_AT_ONCE,), 0, tl.int32)
    for first in range(0, group, _OFFSETS_AT_ONCE):
        earlier = first + tl.arange(0, _OFFSETS_AT_ONCE).to(tl.int64)
        greatest = tl.maximum(greatest, tl.load(offs + earlier * offs_stride, earlier < group, 0))
    group = group.to(tl.int64)
    start = tl.minimum(tl.max(greatest, 0), k)
    end = tl.minimum(tl.maximum(tl.load(offs + group * offs_stride), start), k)

    row, column = place_tile(tile, tiles_m, tiles_n, PLAN)
    skipped, length = start.to(tl.int64), (end - start).to(tl.int32)
    total = sum_tile(a, b, a_strides, b_strides, skipped, skipped, row, column, m, n, length, PLAN)
    store_tile(out, total, group * m + row, column, group * m, (group + 1) * m, n, PLAN)
