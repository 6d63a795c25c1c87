"""The entry point of `m_grouped_mm`."""

import torch

from ..frame.arguments import FLOATS, check_same_dtype, check_tensors, check_writable
from ..frame.call import run
from ..frame.config import Config
from ..frame.dispatch import Op
from ..frame.problem import Operand, Problem
from ..frame.repeats import kind_of, recall
from .kernel import BLOCK_ROWS, launch_m_grouped

M_GROUPED_MM = Op("m_grouped_mm", paths=("pointer", "tma", "wgmma"))


def m_grouped_mm(
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    m_indices: torch.Tensor,
    *,
    path: str | None = None,
    tuned: bool = False,
    config: Config | None = None,
) -> torch.Tensor:
    """Write `a[i] @ b[m_indices[i]].T` to `out[i]`, for `a [M, K]`, `b [G, N, K]` and `out [M, N]`; return `out`.

    M is a multiple of 128. In `m_indices [M]`, which is int32 and never read by the host, each block of 128 rows
    is one group's rows followed by any padding rows, whose index is -1, or is all padding. Padding rows of `out`
    become zero, and so do rows whose index is out of range. Other orders give unspecified values.

    `out` has the operands' dtype, and any strides that keep its elements apart. It must not overlap an input.
    A config's `block_m` is cut to 128 where it is larger. Otherwise dtypes, keywords and errors are those of `mm`.
    """
    op = M_GROUPED_MM
    kind = kind_of(op.name, (out, a, b, m_indices), path, tuned, config)
    if repeat := recall(kind):
        repeat(out, a, b, m_indices)
        return out
    check_tensors(
        op.name,
        a=(a, "MK", FLOATS),
        b=(b, "GNK", FLOATS),
        out=(out, "MN", FLOATS),
        m_indices=(m_indices, "M", (torch.int32,)),
    )
    check_same_dtype(op.name, a, b)
    check_same_dtype(op.name, a, out, ("a", "out"))
    check_writable(op.name, "out", out)
    m, (groups, n, k) = len(a), b.shape
    if m % BLOCK_ROWS:
        raise ValueError(
            f"{op.name}: a has {m} rows, but should have a multiple of {BLOCK_ROWS}; "
            "pad each group with rows whose index is -1"
        )
    most_groups = min(groups, m // BLOCK_ROWS)  # that can have rows
    x, y = Operand.of(a), Operand.of(b.mT)
    problem = Problem(a=x, b=y, count=most_groups, m=m, n=n, k=k, ragged=True, indexed=True, extras=(m_indices,))
    return run(op, problem, launch_m_grouped, out, path=path, tuned=tuned, config=config, kind=kind)
