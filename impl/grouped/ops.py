"""The entry point of `grouped_mm`."""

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
from .kernel import launch_grouped
from .outer import GROUPED_OUTER, grouped_outer, new_outer

GROUPED_MM = Op("grouped_mm", paths=("pointer", "block_ptr", "tma", "wgmma"))


def grouped_mm(
    a: torch.Tensor,
    b: torch.Tensor,
    offs: torch.Tensor,
    *,
    path: str | None = None,
    tuned: bool = False,
    config: Config | None = None,
    pdl: bool = True,
) -> torch.Tensor:
    """Multiply each group of rows of `a [M, K]` by its own matrix of `b [G, K, N]`, giving a new `[M, N]`.

    Group g is the rows from `offs[g - 1]` (0 for the first) up to `offs[g]`, and may be empty. `offs [G]` is
    int32, on the operands' device, and is never read by the host. Rows past `offs[-1]` are unspecified.
    Offsets that are out of order or range give unspecified values, but no access outside the tensors.
    Rows past `offs[-1]` get a gradient of zero, and add nothing to that of `b`, whatever they hold.

    `path` is "pointer", "block_ptr", "tma" or "wgmma". Otherwise dtypes, keywords and errors are those of `mm`.
    """
    if is_plain(a, b, offs):
        return _multiply(a, b, offs, path, tuned, config, pdl)
    return _torch_op(a, b, offs, **schema_keywords(GROUPED_MM, path, tuned, config, pdl, a=a, b=b, offs=offs))


def _multiply(
    a: torch.Tensor,
    b: torch.Tensor,
    offs: torch.Tensor,
    path: str | None,
    tuned: bool,
    config: Config | None,
    pdl: bool,
) -> torch.Tensor:
    call = Call(GROUPED_MM.name, (a, b, offs), path, tuned, config, pdl)
    if repeat := call.recall():
        return repeat(call.tensors)[0]
    out = _checked_product(a, b, offs)
    m, (groups, k, n) = a.shape[0], b.shape
    problem = Problem(a=Operand.of(a), b=Operand.of(b), count=groups, m=m, n=n, k=k, ragged=True, extras=(offs,))
    return run(GROUPED_MM, problem, launch_grouped, out, path=path, tuned=tuned, config=config, pdl=pdl, call=call)


def _checked_product(a: torch.Tensor, b: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    check_tensors(GROUPED_MM.name, a=(a, "MK", FLOATS), b=(b, "GKN", FLOATS), offs=(offs, "G", (torch.int32,)))
    check_same_dtype(GROUPED_MM.name, a, b)
    return a.new_empty(a.shape[0], b.shape[2])


def _rows_times(rows: torch.Tensor, matrices: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    """`grouped_mm`, with zeros in the rows of no group."""
    product = _torch_op(rows, matrices, offs)
    if offs.shape[0] == 0:  # it is all zeros already
        return product
    past_the_end = torch.arange(rows.shape[0], device=rows.device)[:, None] >= offs.max()
    return product.masked_fill_(past_the_end, 0)


_torch_op: Callable[..., torch.Tensor] = define(
    GROUPED_MM,
    "(Tensor a, Tensor b, Tensor offs, *, {keywords}) -> Tensor",
    _multiply,
    _checked_product,
    Gradients(
        lambda incoming, b, offs: _rows_times(incoming, b.mT, offs),
        lambda incoming, a, offs: _torch_outer(a, incoming, offs),
    ),
)
_torch_outer: Callable[..., torch.Tensor] = define(
    GROUPED_OUTER,
    "(Tensor x, Tensor y, Tensor offs, *, {keywords}) -> Tensor",
    grouped_outer,
    new_outer,
    Gradients(
        lambda incoming, y, offs: _rows_times(y, incoming.mT, offs),
        lambda incoming, x, offs: _rows_times(x, incoming, offs),
    ),
)
