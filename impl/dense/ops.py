"""The entry points of `mm` and `bmm`."""

import functools
from collections.abc import Callable

import torch

from ..frame.arguments import FLOATS, check_same_dtype, check_tensors
from ..frame.call import run
from ..frame.config import Config
from ..frame.dispatch import Op
from ..frame.gradients import Gradients
from ..frame.library import define, is_plain, schema_keywords
from ..frame.problem import Operand, Problem
from ..frame.repeats import Call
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
    pdl: bool = True,
) -> torch.Tensor:
    """The product of `a [M, K]` and `b [K, N]`, as a new contiguous `[M, N]` tensor of their dtype.

    The operands are both bf16, fp16 or fp32, with any strides. Sums are kept in fp32 and rounded once.
    Both operands get gradients, whose own products take no notice of the keywords.

    Args:
        path: "pointer", "tma" or "wgmma". By default, the one that suits the operands.
        tuned: Choose the tile by timing, the first time that a kind of call is seen, not by a rule.
        config: Use this tile, which "wgmma" makes at least 64 rows high for a column-major `a`. It cannot be
            combined with `tuned=True`.
        pdl: On "wgmma", use programmatic dependent launch. The kernel may start while the stream's previous one
            runs, but waits for it before it touches a tensor, and lets the next start early in its turn.

    Raises:
        ValueError: An argument is wrong, or the forced path cannot serve these operands.
    """
    if is_plain(a, b):
        return _multiply(MM, a, b, path, tuned, config, pdl)
    return _torch_mm(a, b, **schema_keywords(MM, path, tuned, config, pdl, a=a, b=b))


def bmm(
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    path: str | None = None,
    tuned: bool = False,
    config: Config | None = None,
    pdl: bool = True,
) -> torch.Tensor:
    """The products of `a [B, M, K]` and `b [B, K, N]`, as a new contiguous `[B, M, N]` tensor.

    Dtypes, keywords and errors are those of `mm`.
    """
    if is_plain(a, b):
        return _multiply(BMM, a, b, path, tuned, config, pdl)
    return _torch_bmm(a, b, **schema_keywords(BMM, path, tuned, config, pdl, a=a, b=b))


def _multiply(
    op: Op, a: torch.Tensor, b: torch.Tensor, path: str | None, tuned: bool, config: Config | None, pdl: bool
) -> torch.Tensor:
    call = Call(op.name, (a, b), path, tuned, config, pdl)
    if repeat := call.recall():
        return repeat(call.tensors)[0]
    out = _checked_product(op, a, b)
    count, m, k = (1, *a.shape)[-3:]
    problem = Problem(a=Operand.of(a), b=Operand.of(b), count=count, m=m, n=b.shape[-1], k=k)
    return run(op, problem, launch_dense, out, path=path, tuned=tuned, config=config, pdl=pdl, call=call)


def _checked_product(op: Op, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    batch = "B" * (op is BMM)
    check_tensors(op.name, a=(a, f"{batch}MK", FLOATS), b=(b, f"{batch}KN", FLOATS))
    check_same_dtype(op.name, a, b)
    return a.new_empty(*a.shape[:-1], b.shape[-1])


def _define(op: Op) -> Callable[..., torch.Tensor]:
    product: Callable[..., torch.Tensor] = define(
        op,
        "(Tensor a, Tensor b, *, {keywords}) -> Tensor",
        functools.partial(_multiply, op),
        functools.partial(_checked_product, op),
        Gradients(lambda incoming, b: product(incoming, b.mT), lambda incoming, a: product(a.mT, incoming)),
    )
    return product


_torch_mm, _torch_bmm = _define(MM), _define(BMM)
