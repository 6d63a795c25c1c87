"""The entry point of `m_grouped_mm`."""

import torch

from ..frame.arguments import FLOATS, check_same_dtype, check_tensors, check_writable
from ..frame.call import run
from ..frame.config import Config
from ..frame.dispatch import Op
from ..frame.library import define, is_plain, mark_written, schema_keywords
from ..frame.overlap import check_apart
from ..frame.problem import Operand, Problem
from ..frame.repeats import Call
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
    pdl: bool = True,
) -> torch.Tensor:
    """Write `a[i] @ b[m_indices[i]].T` to `out[i]`, for `a [M, K]`, `b [G, N, K]` and `out [M, N]`; return `out`.

    M is a multiple of 128. In `m_indices [M]`, which is int32 and never read by the host, each block of 128 rows
    is one group's rows followed by any padding rows, whose index is -1, or is all padding. Padding rows of `out`
    become zero, and so do rows whose index is out of range. Other orders give unspecified values.

    `out` has the operands' dtype, and any strides that keep its elements apart. It must not overlap an input.
    A config's `block_m` is cut to 128 where it is larger. Otherwise dtypes, keywords and errors are those of `mm`.
    It has no backward, and raises a RuntimeError if a tensor needs a gradient.
    """
    if is_plain(a, b, out, m_indices):
        _multiply(a, b, out, m_indices, path, tuned, config, pdl)
        mark_written((out,))
    else:
        keywords = schema_keywords(M_GROUPED_MM, path, tuned, config, pdl, a=a, b=b, out=out, m_indices=m_indices)
        _torch_op(a, b, out, m_indices, **keywords)
    return out


def _multiply(
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    m_indices: torch.Tensor,
    path: str | None,
    tuned: bool,
    config: Config | None,
    pdl: bool,
) -> None:
    call = Call(M_GROUPED_MM.name, (out, a, b, m_indices), path, tuned, config, pdl)
    if repeat := call.recall():
        repeat(call.tensors)
        return
    _check(a, b, out, m_indices)
    check_apart(M_GROUPED_MM.name, out, a=a, b=b, m_indices=m_indices)
    m, (groups, n, k) = a.shape[0], b.shape
    most_groups = min(groups, m // BLOCK_ROWS)  # that can have rows
    x, y = Operand.of(a), Operand.of(b.mT)
    problem = Problem(a=x, b=y, count=most_groups, m=m, n=n, k=k, ragged=True, indexed=True, extras=(m_indices,))
    run(M_GROUPED_MM, problem, launch_m_grouped, out, path=path, tuned=tuned, config=config, pdl=pdl, call=call)


def _check(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, m_indices: torch.Tensor) -> None:
    op = M_GROUPED_MM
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
    if a.shape[0] % BLOCK_ROWS != 0:
        raise ValueError(
            f"{op.name}: a has {a.shape[0]} rows, but should have a multiple of {BLOCK_ROWS}; "
            "pad each group with rows whose index is -1"
        )


_torch_op = define(
    M_GROUPED_MM, "(Tensor a, Tensor b, Tensor(a!) out, Tensor m_indices, *, {keywords}) -> ()", _multiply, _check
)
