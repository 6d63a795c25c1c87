"""One small exact call of each of the seven ops. Its tensors are dense, so a copy of one suits the same paths."""

import torch
from impl_cases import Case, fp8_case, listed_case, m_grouped_case
from impl_operands import expected, operands
from torch.utils._pytree import tree_leaves, tree_map_only

DIFFERENTIABLE = ("mm", "bmm", "grouped_mm")
OUT_INDEX = {"m_grouped_mm": 2, "skinny_mm": 0}
OPS = (*DIFFERENTIABLE, "grouped_gemm", "block_fp8_matmul", *OUT_INDEX)


def call_of(op, device, m=8):
    if op in DIFFERENTIABLE:
        case = Case(op, operands(op, m, 24, 40, device=device), expected, None)
    elif op == "skinny_mm":
        a, b = operands("mm", m, 24, 40, device=device)
        case = Case(op, (a.new_zeros(m, 24), a, b), lambda out, a, b: expected(a, b), None)
    elif op == "grouped_gemm":
        case = listed_case(m, 24, 40, others=[(16, 8, 32)], device=device)
    else:
        case = {"block_fp8_matmul": fp8_case, "m_grouped_mm": m_grouped_case}[op](m, 16, 48, device=device)
    case = mapped(case, torch.Tensor.contiguous)
    if op == "skinny_mm":  # as a layer's weights are
        out, a, b = case.arguments
        case = case._replace(arguments=(out, a, b.mT.contiguous().mT))
    return case


def mapped(case, function):
    return case._replace(arguments=tree_map_only(torch.Tensor, function, case.arguments))


def tensors_of(values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


def as_module(case, **keywords):
    """A module that takes the call's tensors, and holds its other arguments."""

    class Module(torch.nn.Module):
        def forward(self, *tensors):
            given = iter(tensors)
            return mapped(case, lambda _: next(given)).call(**keywords)

    return Module()
