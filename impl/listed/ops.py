"""The entry point of `grouped_gemm`."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..cuda.prepared import Prepared
from ..frame.arguments import FLOATS, check_same_dtype, check_tensors
from ..frame.call import check_call, check_keywords, configure_and_launch, path_for
from ..frame.card import INTERPRETER
from ..frame.config import Config
from ..frame.dispatch import Op
from ..frame.library import define, is_plain, schema_keywords
from ..frame.problem import Operand
from ..frame.repeats import Call
from ..wgmma import arguments
from ..wgmma import path as wgmma
from .kernel import launch_listed
from .problems import Member, ProblemList, layout_of

GROUPED_GEMM = Op("grouped_gemm", paths=("pointer", "block_ptr", "tma", "wgmma"))

_LAYOUTS = {"tma": layout_of, "wgmma": wgmma.turned}


def grouped_gemm(
    a: Sequence[torch.Tensor],
    b: Sequence[torch.Tensor],
    c: Sequence[torch.Tensor | None] | None,
    alpha: float,
    beta: float,
    *,
    path: str | None = None,
    tuned: bool = False,
    config: Config | None = None,
    pdl: bool = True,
) -> list[torch.Tensor]:
    """`alpha * a[i] @ b[i] + beta * c[i]` for each i, as a list of new contiguous tensors.

    `a[i] [M, K]`, `b[i] [K, N]` and `c[i] [M, N]` have their own sizes and strides for each i, and all have one
    dtype and device. `alpha` and `beta` are taken as fp32, and each result is rounded once. With `beta == 0`,
    `c` is not read, and it or its members may be None.

    `path` is "pointer", "block_ptr", "tma" or "wgmma". Otherwise dtypes, keywords and errors are those of `mm`.
    It has no backward, and raises a RuntimeError if a tensor that it reads needs a gradient.
    """
    alpha, beta = _as_float("alpha", alpha), _as_float("beta", beta)
    _check_lengths(a, b, c)
    if not a or is_plain(*a, *b, *[addend for addend in c or () if addend is not None]):
        return _multiply(a, b, c, alpha, beta, path, tuned, config, pdl)
    addends = [addend for addend in _check_matrices(a, b, c, beta) if addend is not None]
    return _torch_op(a, b, addends, alpha, beta, **schema_keywords(GROUPED_GEMM, path, tuned, config, pdl))


def _multiply(
    a: Sequence[torch.Tensor],
    b: Sequence[torch.Tensor],
    c: Sequence[torch.Tensor | None] | None,
    alpha: float,
    beta: float,
    path: str | None,
    tuned: bool,
    config: Config | None,
    pdl: bool,
) -> list[torch.Tensor]:
    op, scalars = GROUPED_GEMM, arguments.scalars(alpha, beta)
    call = _as_call(a, b, c or (), beta, path, tuned, config, pdl)
    if call and (repeat := call.recall()):
        return repeat(call.tensors, scalars)

    # Check.
    addends = _check_matrices(a, b, c, beta)
    if not a:
        check_keywords(op, path, tuned, config, pdl)
        return []
    card = check_call(op, a[0], path=path, tuned=tuned, config=config, pdl=pdl)
    if card is INTERPRETER and a[0].device.type != "cpu":
        raise ValueError(f"{op.name}: the interpreter cannot follow addresses on {a[0].device}; use CPU tensors")

    # Return early.
    outs = _new_products(a, b)
    members = [_member(index, a[index], b[index], addends[index]) for index, out in enumerate(outs) if out.numel()]
    if not members:
        return outs

    # Choose, and launch. A descriptor's layout is part of the kernel, so TMA takes one launch for each.
    everything = ProblemList.of(members, len(a), scalars)
    chosen = path_for(op, everything, path, config, card)
    launches = []
    for problems in everything.by_layout(_LAYOUTS[chosen]) if chosen in _LAYOUTS else [everything]:

        def launch(tile: Config, to: list[torch.Tensor], problems: ProblemList = problems) -> Prepared | None:
            if chosen != "wgmma":
                return launch_listed(alpha, beta, problems, chosen, card, tile, to)
            each = [wgmma.Member(x, out, problems.slots_of(x)) for x, out in zip(problems.members, to, strict=True)]
            return wgmma.launch(problems, each, tile, card, pdl, problems.addresses(to))

        its_outs = [outs[member.index] for member in problems.members]
        if prepared := configure_and_launch(op, problems, chosen, card, its_outs, launch, tuned, config):
            launches.append(prepared)
    if call and launches:
        call.remember(outs, launches, tuned)
    return outs


def _as_call(
    a: Sequence[torch.Tensor], b: Sequence[torch.Tensor], c: Sequence[Any], beta: float, *keywords: Any
) -> Call | None:
    """None unless the lists are such as a valid call has."""
    addends = [addend for addend in c if addend is not None]
    try:
        kind = GROUPED_GEMM.name, len(addends), beta != 0, *[x.shape for x in a]
    except RuntimeError:  # a nested tensor has no shape
        return None
    return Call(kind, (*a, *b, *addends), *keywords) if a and len(addends) in (0, len(a)) else None


def _new_products(a: Sequence[torch.Tensor], b: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [x.new_empty(x.shape[0], y.shape[1]) for x, y in zip(a, b, strict=True)]


def _member(index: int, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor | None) -> Member:
    (m, k), n = a.shape, b.shape[1]
    addends = () if c is None else (c.resolve_neg(),)
    return Member(a=Operand.of(a), b=Operand.of(b), extras=addends, index=index, count=1, m=m, n=n, k=k)


def _as_float(name: str, value: object) -> float:
    if not isinstance(value, (float, int, numbers.Real)):  # the first two are much quicker to test
        raise ValueError(f"{GROUPED_GEMM.name}: {name} is a {type(value).__name__}, but should be a real number")
    return float(value)


def _check_lengths(a: Sequence[object], b: Sequence[object], c: Sequence[object] | None) -> None:
    op = GROUPED_GEMM.name
    for name, matrices in {"a": a, "b": b, "c": a if c is None else c}.items():
        if not isinstance(matrices, (list, tuple)):
            raise ValueError(f"{op}: {name} is a {type(matrices).__name__}, but should be a list of matrices")
        if len(matrices) != len(a):
            raise ValueError(f"{op}: {name} has length {len(matrices)} but a has {len(a)}; give one for each problem")


def _check_matrices(
    a: Sequence[torch.Tensor], b: Sequence[torch.Tensor], c: Sequence[torch.Tensor | None] | None, beta: float
) -> Sequence[torch.Tensor | None]:
    """Check the matrices, and give for each problem the addend that is to be read, if any."""
    op, nothing = GROUPED_GEMM.name, [None] * len(a)
    for index, (x, y, addend) in enumerate(zip(a, b, c or nothing, strict=True)):
        named = {"a[0]": (a[0], ("M[0]", "K[0]"), FLOATS)}  # which sets the device and the dtype
        named |= {f"a[{index}]": (x, ("M", "K"), FLOATS), f"b[{index}]": (y, ("K", "N"), FLOATS)}
        if addend is not None:
            named[f"c[{index}]"] = (addend, ("M", "N"), FLOATS)
        elif beta != 0:
            raise ValueError(f"{op}: beta is {beta}, but there is no c[{index}]; pass a matrix, or beta=0")
        check_tensors(op, **named)
        for name, (matrix, _, _) in named.items():
            check_same_dtype(op, a[0], matrix, ("a[0]", name))
    return c if c and beta != 0 else nothing


def _on_data(a: list[torch.Tensor], b: list[torch.Tensor], c: list[torch.Tensor], *others: Any) -> list[torch.Tensor]:
    _check_lengths(a, b, c or None)
    return _multiply(a, b, c, *others)


def _on_sizes(
    a: list[torch.Tensor], b: list[torch.Tensor], c: list[torch.Tensor], alpha: float, beta: float
) -> list[torch.Tensor]:
    _check_lengths(a, b, c or None)
    _check_matrices(a, b, c, beta)
    return _new_products(a, b)


# With beta == 0, its `c` may be an empty list.
_torch_op: Callable[..., list[torch.Tensor]] = define(
    GROUPED_GEMM,
    "(Tensor[] a, Tensor[] b, Tensor[] c, float alpha, float beta, *, {keywords}) -> Tensor[]",
    _on_data,
    _on_sizes,
)
