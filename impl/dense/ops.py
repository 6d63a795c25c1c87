"""The entry points of `mm` and `bmm`."""

import torch

from ..frame.arguments import FLOATS, check_same_dtype, check_tensors
from ..frame.call import run
from ..frame.config import Config
from ..frame.dispatch import Op
from ..frame.problem import Operand, Problem
from ..frame.repeats import kind_of, recall
from .kernel import launch_dense

MM = Op("mm", paths=("pointer", "tma", "wgmma"))
BMM = Op("bmm", paths=("pointer", "tma", "wgmma"))


def mm(
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    path: str | None = None,
    tuned: bool = False,
    config: Config | None = None,
) -> torch.Tensor:
    """The product of `a [M, K]` and `b [K, N]`, as a new contiguous `[M, N]` tensor of their dtype.

    The operands are both bf16, fp16 or fp32, with any strides. Sums are kept in fp32 and rounded once.

    Args:
        path: "pointer", "tma" or "wgmma". By default, the one that suits the operands.
        tuned: Choose the tile by timing, the first time that a kind of call is seen, not by a rule.
        config: Use this tile, which "wgmma" makes at least 64 rows high for a column-major `a`. It cannot be
            combined with `tuned=True`.

    Raises:
        ValueError: An argument is wrong, or the forced path cannot serve these operands.
    """
    return _multiply(MM, a, b, path, tuned, config)


def bmm(
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    path: str | None = None,
    tuned: bool = False,
    config: Config | None = None,
) -> torch.Tensor:
    """The products of `a [B, M, K]` and `b [B, K, N]`, as a new contiguous `[B, M, N]` tensor.

    Dtypes, keywords and errors are those of `mm`.
    """
    return _multiply(BMM, a, b, path, tuned, config)


def _multiply(
    op: Op, a: torch.Tensor, b: torch.Tensor, path: str | None, tuned: bool, config: Config | None
) -> torch.Tensor:
    kind = kind_of(op.name, (a, b), path, tuned, config)
    if repeat := recall(kind):
        repeat(out := a.new_empty((*a.shape[:-1], b.shape[-1])), a, b)
        return out
    batch = "B" * (op is BMM)
    check_tensors(op.name, a=(a, f"{batch}MK", FLOATS), b=(b, f"{batch}KN", FLOATS))
    check_same_dtype(op.name, a, b)
    count, m, k = (1, *a.shape)[-3:]
    n = b.shape[-1]
    problem = Problem(a=Operand.of(a), b=Operand.of(b), count=count, m=m, n=n, k=k)
    out = a.new_empty((*a.shape[:-1], n))
    return run(op, problem, launch_dense, out, path=path, tuned=tuned, config=config, kind=kind)
