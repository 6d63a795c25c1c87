"""The entry point of `grouped_mm`."""

import torch

from ..frame.arguments import FLOATS, check_same_dtype, check_tensors
from ..frame.call import run
from ..frame.config import Config
from ..frame.dispatch import Op
from ..frame.problem import Operand, Problem
from ..frame.repeats import kind_of, recall
from .kernel import launch_grouped

GROUPED_MM = Op("grouped_mm", paths=("pointer", "block_ptr", "tma", "wgmma"))


def grouped_mm(
    a: torch.Tensor,
    b: torch.Tensor,
    offs: torch.Tensor,
    *,
    path: str | None = None,
    tuned: bool = False,
    config: Config | None = None,
) -> torch.Tensor:
    """Multiply each group of rows of `a [M, K]` by its own matrix of `b [G, K, N]`, giving a new `[M, N]`.

    Group g is the rows from `offs[g - 1]` (0 for the first) up to `offs[g]`, and may be empty. `offs [G]` is
    int32, on the operands' device, and is never read by the host. Rows past `offs[-1]` are unspecified.
    Offsets that are out of order or range give unspecified values, but no access outside the tensors.

    `path` is "pointer", "block_ptr", "tma" or "wgmma". Otherwise dtypes, keywords and errors are those of `mm`.
    """
    op = GROUPED_MM
    kind = kind_of(op.name, (a, b, offs), path, tuned, config)
    if repeat := recall(kind):
        repeat(out := a.new_empty((len(a), b.shape[2])), a, b, offs)
        return out
    check_tensors(op.name, a=(a, "MK", FLOATS), b=(b, "GKN", FLOATS), offs=(offs, "G", (torch.int32,)))
    check_same_dtype(op.name, a, b)
    m, (groups, k, n) = a.shape[0], b.shape
    problem = Problem(a=Operand.of(a), b=Operand.of(b), count=groups, m=m, n=n, k=k, ragged=True, extras=(offs,))
    return run(op, problem, launch_grouped, a.new_empty((m, n)), path=path, tuned=tuned, config=config, kind=kind)
