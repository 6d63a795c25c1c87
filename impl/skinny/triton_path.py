"""The Triton kernel of `skinny_mm`: tiles of bᵀ·aᵀ, so that the weights take the instruction's long side."""

import dataclasses

import torch
import triton
import triton.language as tl

from ..frame.card import INTERPRETER, Card
from ..frame.config import Config
from ..frame.plan import UNSPECIALISED, encode_rows, kernel_arguments
from ..frame.problem import Operand, Problem, ceil_div
from ..frame.tiles import store_tile, sum_tile

LEAST_PDL_CAPABILITY = (9, 0)


def launch_triton(out: torch.Tensor, a: torch.Tensor, b: torch.Tensor, config: Config, card: Card, pdl: bool) -> None:
    """Enqueue a product that is not empty, with its device current."""
    (m, k), n = a.shape, b.shape[1]
    problem = Problem(a=Operand.of(b.mT), b=Operand.of(a.mT), count=1, m=n, n=m, k=k)
    tile = dataclasses.replace(config, block_m=config.block_n, block_n=config.block_m, group_m=1)
    arguments = kernel_arguments(problem, "triton", tile)
    arguments["PLAN"] = plan = arguments["PLAN"]._replace(out_vector=1)  # the output may have any strides
    early = pdl and card is not INTERPRETER and card.capability >= LEAST_PDL_CAPABILITY
    skinny_triton_kernel[(ceil_div(n, config.block_n),)](
        out=out, out_strides=encode_rows(out.mT, plan), pdl=early, launch_pdl=early, **arguments
    )


@triton.jit(do_not_specialize=[*UNSPECIALISED, "out"])
def skinny_triton_kernel(
    out: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    out_strides: tl.tuple,
    a_strides: tl.tuple,
    b_strides: tl.tuple,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    PLAN: tl.constexpr,
    pdl: tl.constexpr,
) -> None:
    """The arguments describe the swapped product: `a [m, k]` holds the weights and `b [k, n]` the tokens."""
    if pdl:
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()
    row = tl.program_id(0).to(tl.int64) * PLAN.block_m
    zero = tl.program_id(1).to(tl.int64)  # a literal would fold away, and with it the tokens' alignment hint
    total = sum_tile(a, b, a_strides, b_strides, zero, zero, row, zero, m, n, k, PLAN)
    store_tile(out, total, row, zero, zero, m, n, PLAN, out_strides)
