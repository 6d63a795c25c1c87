"""The kernel of `m_grouped_mm`: one program for each output tile, whose first row names its group."""

import dataclasses

import torch
import triton
import triton.language as tl

from ..frame.card import Card
from ..frame.config import Config
from ..frame.plan import UNSPECIALISED, encode_rows, in_vectors, kernel_arguments
from ..frame.problem import Problem, ceil_div
from ..frame.tiles import place_tile, store_tile, sum_tile

BLOCK_ROWS = 128


def launch_m_grouped(problem: Problem, path: str, config: Config, card: Card, out: torch.Tensor) -> None:
    (m_indices,) = problem.extras
    config = dataclasses.replace(config, block_m=min(config.block_m, BLOCK_ROWS))  # a tile takes one group
    arguments = kernel_arguments(problem, path, config)
    if not in_vectors(out):
        arguments["PLAN"] = arguments["PLAN"]._replace(out_vector=1)
    m_grouped_kernel[(problem.m // config.block_m * ceil_div(problem.n, config.block_n),)](
        out=out,
        out_strides=encode_rows(out, arguments["PLAN"]),
        m_indices=m_indices,
        index_stride=m_indices.stride(0),
        groups=problem.b.shape[0],
        **arguments,
    )


@triton.jit(do_not_specialize=[*UNSPECIALISED, "out", "m_indices", "index_stride", "groups"])
def m_grouped_kernel(
    out: tl.tensor,
    out_strides: tl.tuple,
    a: tl.tensor,
    b: tl.tensor,
    a_strides: tl.tuple,
    b_strides: tl.tuple,
    m_indices: tl.tensor,
    index_stride: tl.tensor,
    groups: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    row, column = place_tile(tl.program_id(0), m // PLAN.block_m, (n - 1) // PLAN.block_n + 1, PLAN)
    group = tl.load(m_indices + row * index_stride)
    real = (group >= 0) & (group < groups)

    # A tile of padding takes no steps, and so reads no matrix.
    only_matrix, b_matrix = tl.full((), 0, tl.int64), tl.where(real, group, 0).to(tl.int64)
    total = sum_tile(a, b, a_strides, b_strides, only_matrix, b_matrix, row, column, m, n, tl.where(real, k, 0), PLAN)

    indices = tl.load(m_indices + (row + tl.arange(0, PLAN.block_m)) * index_stride)
    total = tl.where((real & (indices == group))[:, None], total, 0.0)
    store_tile(out, total, row, column, 0, m, n, PLAN, out_strides)
