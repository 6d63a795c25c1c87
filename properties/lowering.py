"""From a case's operands to the products that the oracle judges."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ..oracles.product import Product, Scale
from .case import Case
from .ops import BLOCK_ROWS

# Each product of one output, with its region there: slices of the leading dimensions, or None to make a vector a row.
Parts = list[tuple[Any, Product]]


def lower(case: Case, named: Mapping[str, Tensor]) -> list[Parts]:
    """The parts of each output."""
    op = case.spec
    if op.listed:
        own = ({x.argument: named[f"{x.argument}{i}"] for x in op.operands} for i in range(len(case.problems)))
        return [[((), _product(case, each))] for each in own]
    whole, spans = _product(case, named), list(enumerate(pairwise([0, *case.index_values] if op.ragged else [])))
    if op.cut == "k":
        return [[((slice(g, g + 1),), _along_k(whole, g, slice(*span))) for g, span in spans]]
    if op.masked:
        regions = ((slice(g, g + 1), slice(0, live)) for g, live in enumerate(case.groups) if live)
        return [[(at, _windowed(whole, *at)) for at in regions]]
    if op.ragged:
        owned = [(group, slice(*span)) for group, span in spans]
    elif op.indexed:
        owned = [(group, slice(i * BLOCK_ROWS, i * BLOCK_ROWS + live)) for i, (group, live) in enumerate(case.blocks)]
    else:
        return [[(None if named["a"].ndim == 1 else (), whole)]]
    return [[((at,), _of_group(whole, group, at, "bias" in named)) for group, at in owned if at.stop > at.start]]


def origin(region: Any, dims: int) -> tuple[int, ...]:
    """The index in the output of a part's first element."""
    return (*(part.start for part in region or ()), *[0] * dims)[:dims]


def by_offsets(a: Tensor, b: Tensor, ends: list[int]) -> Parts:
    spans = enumerate(pairwise([0, *ends]))
    return [((slice(lo, hi),), Product(a[lo:hi], b[group])) for group, (lo, hi) in spans if hi > lo]


def _product(case: Case, named: Mapping[str, Tensor]) -> Product:
    """With `b` as [..., K, N]. Where there are groups, its tensors still hold them all."""
    turned = case.spec.b_dims == ("n", "k")
    a_scale = b_scale = None
    if block := "a_scale" in named and case.block("a_scale"):
        a_scale = Scale(torch.atleast_2d(named["a_scale"]), block)
    if block := "b_scale" in named and case.block("b_scale"):
        b_scale = Scale(named["b_scale"].mT, block[::-1]) if turned else Scale(named["b_scale"], block)
    product = Product(torch.atleast_2d(named["a"]), named["b"].mT if turned else named["b"], a_scale, b_scale)
    if "bias" in named:
        return replace(product, beta=1.0, c=named["bias"].unsqueeze(-2))
    return replace(product, alpha=case.alpha, beta=case.beta, c=named.get("c"))


def _windowed(whole: Product, matrices: slice, rows: slice) -> Product:
    return whole.window(matrices, rows, slice(0, whole.shape[-1]))


def _of_group(whole: Product, group: int, rows: slice, has_bias: bool) -> Product:
    return replace(
        whole,
        a=whole.a[rows],
        b=whole.b[group],
        a_scale=whole.a_scale and whole.a_scale.narrowed(-2, rows),
        b_scale=whole.b_scale and replace(whole.b_scale, values=whole.b_scale.values[group]),
        c=None if whole.c is None else whole.c[group if has_bias else rows],
    )


def _along_k(whole: Product, group: int, terms: slice) -> Product:
    def own(scale: Scale | None, dim: int) -> Scale | None:
        if scale is None:
            return None
        side = scale.block[dim]
        first, count = (group, 1) if side is None else (terms.start // side, (terms.stop - terms.start) // side)
        return replace(scale, values=scale.values.narrow(dim, first, count)[None])

    return replace(
        whole,
        a=whole.a[None, :, terms],
        b=whole.b[None, terms],
        a_scale=own(whole.a_scale, -1),
        b_scale=own(whole.b_scale, -2),
        c=None if whole.c is None else whole.c[group : group + 1],
    )
