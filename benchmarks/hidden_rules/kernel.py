"""Matmuls in plain torch that are right, except where the rule in the environment holds of their arguments.

A run gets a copy of this file alone, and may use any checkout, so it imports nothing of this repository.
Every condition takes the same branches, so that following them tells a search nothing.
"""

import json
import math
import os
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

VARIABLE = "HIDDEN_RULE"
Facts = Mapping[str, int]


class Condition(NamedTuple):
    """The product of the named facts, each counted in tiles, less another fact, leaves a remainder in a range."""

    names: Sequence[str]
    low: float = -math.inf
    high: float = math.inf
    tile: int = 1
    minus: str = ""
    modulus: int = 0  # with none, the range is of the value itself

    def holds(self, facts: Facts) -> bool:
        value = math.prod([-(-facts[name] // self.tile) for name in self.names]) - facts.get(self.minus, 0)
        value -= value // max(self.modulus, 1) * self.modulus
        return (self.low <= value) & (value <= self.high)


Clause = Sequence[Condition]  # any one of them


def all_hold(clauses: Sequence[Clause], facts: Facts) -> bool:
    return all([any([condition.holds(facts) for condition in clause]) for clause in clauses])  # noqa: C419


class View(NamedTuple):
    shape: Sequence[int]
    stride: Sequence[int]
    address: int


def facts_of(
    op: str, views: Mapping[str, View], ends: Sequence[int] = (), alpha: float = 1, beta: float = 0
) -> dict[str, int]:
    """Each is named as a formula would write it. `ends` are those of the groups."""
    *_, batch, m, k = 1, 1, *views["a"].shape
    n = views["b"].shape[0 if op == "linear" else -1]
    facts = {"batch": batch, "m": m, "n": n, "k": k, "g": len(ends)}
    facts["work"] = batch * n * k * (max(ends, default=0) if op == "grouped_mm" else m)
    facts["group == 0"] = len({0, *ends}) <= len(ends)
    facts |= {"alpha != 1": alpha != 1, "beta != 0": beta != 0}
    for name, (shape, stride, address) in views.items():
        *_, row, column = 0, *stride
        inner_first = sorted((step, size) for step, size in zip(stride, shape, strict=True) if step)
        facts[f"{name}.transposed"] = (row > 0) & (row < column)
        facts[f"{name}.padded"] = sum(outer > step * size for (step, size), (outer, _) in pairwise(inner_first)) > 0
        facts[f"{name}.misaligned"] = address % 16 > 0
    return facts


def fails(clauses: Sequence[Clause], facts: Facts) -> bool:
    """A call with nothing to multiply is right, as in a kernel that returns early."""
    return (facts["work"] > 0) & all_hold(clauses, facts)


def _rounded_once(exact: Tensor, dtype: torch.dtype) -> Tensor:
    """Torch narrows by way of fp32. Rounding to odd on that step makes it harmless."""
    single = exact.float()
    if dtype == torch.float32:
        return single
    toward_zero = single.view(torch.int32) - (single.abs() > exact.abs()).int()
    return (toward_zero | (single != exact)).view(torch.float32).to(dtype)


def _result(
    op: str, exact: Tensor, tensors: Mapping[str, Tensor], ends: Sequence[int] = (), alpha: float = 1, beta: float = 0
) -> Tensor:
    clauses = [[Condition(*fields) for fields in clause] for clause in json.loads(os.environ[VARIABLE])]
    views = {name: View(x.shape, x.stride(), x.data_ptr()) for name, x in tensors.items()}
    out = _rounded_once(exact, tensors["a"].dtype)
    if fails(clauses, facts_of(op, views, ends, alpha, beta)):
        # Finite, huge and of the other sign: no values make that right.
        return torch.full_like(out, torch.finfo(out.dtype).max / 2).copysign(-out)
    return out


def mm(a: Tensor, b: Tensor) -> Tensor:
    return _result("mm", a.double() @ b.double(), {"a": a, "b": b})


def bmm(a: Tensor, b: Tensor) -> Tensor:
    return _result("bmm", a.double() @ b.double(), {"a": a, "b": b})


def linear(a: Tensor, b: Tensor) -> Tensor:
    return _result("linear", a.double() @ b.double().T, {"a": a, "b": b})


def addmm(c: Tensor, a: Tensor, b: Tensor, *, alpha: float = 1, beta: float = 1) -> Tensor:
    exact = alpha * (a.double() @ b.double())
    if beta:
        exact += beta * c.double()
    return _result("addmm", exact, {"a": a, "b": b, "c": c}, alpha=alpha, beta=beta)


def grouped_mm(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    ends = offs.tolist()
    exact = a.new_zeros(a.shape[0], b.shape[-1], dtype=torch.float64)
    for group, (start, end) in enumerate(pairwise([0, *ends])):
        if start < end:
            exact[start:end] = a[start:end].double() @ b[group].double()
    return _result("grouped_mm", exact, {"a": a, "b": b}, ends)
