"""From a case's operands to the products that the oracle judges."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ...oracles.product import Product, Scale
from ..case import Case
from ..encodings import encoding_of
from ..ops import Role

# Each product of one output, with its region there: slices of the leading dimensions, or None to make a vector a row.
Parts = list[tuple[Any, Product]]


def lower(case: Case, named: Mapping[str, Tensor], *, in_fp64: bool = False) -> list[Parts]:
    """The parts of each output. `in_fp64` casts each operand whole, where many parts would take a launch each."""
    grouping, each = case.spec.grouping, [dict[str, Tensor]() for _ in case.out_shapes]
    for operand in (x for x in case.operands if x.name in named and x.role not in (Role.OUTPUT, Role.INDEX)):
        tensor = named[operand.name]
        if operand.role is Role.FACTOR:
            tensor = encoding_of(case.format(operand)).decoded(tensor)
        each[operand.problem or 0][operand.argument] = tensor.double() if in_fp64 else tensor
    return [grouping.lower(case, _product(case, own)) for own in each]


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
        a_scale = Scale(_as_matrix(named["a_scale"]), block)
    if block := "b_scale" in named and case.block("b_scale"):
        b_scale = Scale(named["b_scale"].mT, block[::-1]) if turned else Scale(named["b_scale"], block)
    a, b = _as_matrix(named["a"]), named["b"].mT if turned else named["b"]
    if "bias" in named:
        return Product(a, b, a_scale, b_scale, beta=1.0, c=named["bias"].unsqueeze(-2))
    return Product(a, b, a_scale, b_scale, case.alpha, case.beta, named.get("c"))


def _as_matrix(x: Tensor) -> Tensor:
    return x if x.ndim > 1 else torch.atleast_2d(x)
