"""One trial: make the operands as a test would, call the kernel, and apply every criterion."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from gemmcheck.properties.case import Case
from gemmcheck.properties.memory.operands import arguments
from gemmcheck.properties.ops import Operand, Role

from .criteria import CRITERIA, Comparison


def failed_criteria(kernel: Callable[..., Any], case: Case, device: str) -> list[str]:
    """Raises whatever the kernel does, and AssertionError if its result has the wrong shape or dtype."""
    torch.manual_seed(0)
    named = {operand.name: _operand(case, operand).to(device) for operand in case.operands}
    dtype = getattr(torch, case.out_format.torch_name)
    exact = {name: tensor.cpu().double() for name, tensor in named.items() if name != "out"}
    result = kernel(*arguments(case, named).values())
    outputs = case.spec.grouping.as_list(named.get("out", result))
    comparisons = []
    for output, (reference, k) in zip(outputs, _references(case, exact), strict=True):
        assert (output.shape, output.dtype) == (reference.shape, dtype)
        live = exact["m_indices"] >= 0 if "m_indices" in exact else ...
        got, wanted = output.cpu().double()[live], reference.to(dtype).double()[live]
        comparisons.append(Comparison(got, wanted, k, case.out_format.name, fp8=case.spec.scaled))
    return [name for name, passes in CRITERIA.items() if not all(map(passes, comparisons))]


def _operand(case: Case, operand: Operand) -> Tensor:
    place = case.placement(operand)
    tensor = torch.empty_strided(place.shape, place.stride, dtype=getattr(torch, case.torch_dtype(operand)))
    if operand.role is Role.OUTPUT:
        return tensor
    if operand.role is Role.INDEX:
        return tensor.copy_(torch.tensor(case.index_values))
    return tensor.copy_(torch.rand(place.shape) + 0.5 if operand.role is Role.SCALE else torch.randn(place.shape))


def _references(case: Case, x: dict[str, Tensor]) -> Iterator[tuple[Tensor, int]]:
    """Each output in fp64, with its K."""
    if "problems" in case.spec.fields:
        for i, (_, _, k) in enumerate(case.problems):
            yield case.alpha * x[f"a{i}"] @ x[f"b{i}"] + case.beta * x[f"c{i}"], k
        return
    a, b = x["a"], x["b"]
    if "offs" in x:
        spans = enumerate(pairwise([0, *case.index_values]))
        yield torch.cat([a[start:end] @ b[group] for group, (start, end) in spans]), case.k
    elif "m_indices" in x:
        yield (a @ b.mT)[x["m_indices"].long(), torch.arange(len(a))], case.k
    elif case.spec.scaled:
        rows, depths = torch.arange(case.n) // case.block_size[0], torch.arange(case.k) // case.block_size[1]
        yield (a * x["a_scale"][:, depths]) @ (b * x["b_scale"][rows][:, depths]).T, case.k
    else:
        yield a @ b, case.k
