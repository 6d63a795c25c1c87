"""`moe`, a mixture of experts, and `routed_mm`, which is one product of that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from ...oracles.formats import FP16, FP32, INT32
from ...oracles.precision import Liberties
from ..encodings.floats import FLOATS
from ..encodings.weight_formats import OF_EXPERTS, read_weights
from ..encodings.weights import Matrix
from ..groupings.routed import Routed
from ..memory.named import Named
from ..ops import Op, Operand, Role
from ..specs.inputs import Described
from ..specs.terms import Terms, read_numbers
from ..values.side import Recipe, balance, power_of_two, times
from ..values.wishes import REAL, Wish
from .base import (
    SIXTEEN_BITS,
    Reference,
    Shares,
    Stages,
    ids_operand,
    is_a_power_of_two,
    read_group_size,
    staged_op,
)
from .gating import Gating

if TYPE_CHECKING:
    from torch import Tensor

    from ..case import Case
    from ..routing import Slots

_WEIGHTS = "topk_weights"
# At this gate most activations are linear or constant, and so the second product is exact too.
_SATURATING = 128
# By the seed: the unit of the first weights, and the terms that each of the two sums keeps. With one term in both, an
# activation's curve shows. Gates then also lie on both sides of a clamp.
_SPARSE = ((0.5, 1, 1), (_SATURATING, 4, None), (2, 1, 1), (0.25, 16, 4), (_SATURATING, 1, 4), (1, 4, 1))


@dataclass(frozen=True)
class RoutedProduct(Stages):
    weighted: str = "output"  # where the routing weight goes
    quantised: str = "none"  # the run of activations that a kernel may round to FP8 with one scale

    def recipe(self, case: Case, operand: Operand) -> Recipe:
        if operand.name != _WEIGHTS:
            return super().recipe(case, operand)
        if case.zero_weights:  # 0, ½ and 1 in turn
            return [("staircase", {"seed": 0, "steps": 3}), ("shifted", {"by": -1}), times(0.5)]
        wish = self.wish(case, _WEIGHTS)
        if case.values == "large_first":  # each of the others is lost if it is added to the first in 16 bits
            small = 2.0 ** -min(wish.dtype.bits, FP16.bits) * 15 / 16
            return [("ones", {}), times(small), ("first_scaled", {"axis": -1, "by": 1 / small})]
        if case.values == "wide_range":
            return [*wish.numbers(FP32), ("spread", {"seed": wish.seed + 1, "binades": 10}), times(2.0**-8)]
        return wish.scales(FP32, 1 if case.values == "ones" else 0.5)

    def references(self, case: Case, named: Named) -> list[Reference]:
        from ..routing import Slots, local_ids

        slots = Slots(local_ids(named["topk_ids"], named.get("expert_map")))
        # To multiply by a power of two earlier or later changes no rounding, except in that factor's own gradient.
        odd_scaling = self.weighted != "none" and not is_a_power_of_two(case.scaling)
        odd_weights = case.values in (*REAL, "full_width_scales", "large_first") or case.spec.backward
        earlies = (False, True)[: 1 + (odd_scaling or (odd_weights and self.weighted != "none"))]
        folds = (False, True)[: 1 + (odd_scaling and self.weighted == "output")]
        return [partial(self._reference, case, slots, early, folded) for early in earlies for folded in folds]

    def _reference(self, case: Case, slots: Slots, early: bool, folded: bool, named: Named) -> Tensor:
        """`early` applies the routing weight before its product. `folded` puts the scaling in that weight."""
        rows, weights = self._of_each_slot(case, named), None if self.weighted == "none" else self._weights(named)
        found = self._product(slots, rows, named[self.matrices[0].name], weights, early=early)
        return found.view(*named[_WEIGHTS].shape, -1)

    def _of_each_slot(self, case: Case, named: Named) -> Tensor:
        """Its token. In the backward, an index lets the slots' gradients be added up in 16 bits."""
        x, topk = named[self.first.name], named[_WEIGHTS].shape[1]
        if _adds_in_16_bits(case):
            return x[_tokens(named)]
        return x[:, None].expand(-1, topk, -1).reshape(-1, x.shape[1])

    def _weights(self, named: Named, scaling: float = 1) -> Tensor:
        weights = named[_WEIGHTS].reshape(-1, 1)
        return (weights if scaling == 1 else weights * scaling).to(named[self.first.name].dtype)

    def _product(self, slots: Slots, rows: Tensor, matrix: Tensor, weights: Tensor | None, *, early: bool) -> Tensor:
        from ...oracles.intervals.allowances import quantised

        rows = rows * weights if early and weights is not None else rows
        if self.quantised != "none":
            rows = quantised(rows, rows.shape[1] if self.quantised == "row" else int(self.quantised))
        found = slots.product(rows, matrix)
        return found if early or weights is None else found * weights


@dataclass(frozen=True)
class Experts(RoutedProduct):
    gating: Gating = field(default_factory=Gating)

    negligible = 2.0**-70  # as comes of a sigmoid whose argument the kernel has clamped
    sums_slots = True

    def wish(self, case: Case, name: str) -> Wish:
        wish = super().wish(case, name)
        return wish._replace(values="ones") if case.values == "large_first" else wish

    def shares(self, case: Case, terms: Sequence[int]) -> Shares:
        (first, keep), (second, second_keep) = super().shares(case, terms)
        seed, limit = case.seed, self.gating.limit
        narrow = case.dtype == "fp16" and not limit  # a product of two large gates would overflow
        if case.values == "integers":
            first, keep, second_keep = _SPARSE[seed % len(_SPARSE)]
            first, second = min(first, 4) if narrow else first, balance(second_keep or terms[1])
        elif case.values == "ones" and limit:  # past it at any size, with no overflow
            return [(2 * power_of_two(limit), 64), (balance(terms[1]) ** 2, None)]
        elif case.values == "large_first":  # every expert gives 1
            first, keep, second, second_keep = _SATURATING, 1, 1, 1
        elif case.values.startswith("full_width"):
            first = _SATURATING
        elif case.values == "wide_range":  # a careless exponential overflows
            first *= 32 if narrow else 128
        elif case.values == "signs" and seed % 2:  # in the others, a gate below zero counts too
            first = min(8 * first, 1) if narrow else _SATURATING
        size = first / balance(min(keep or terms[0], terms[0]))  # of a gate
        size = min(size, power_of_two(limit)) if limit else size
        return [(first, keep), (second / max(size, 1) ** 2 if case.values != "ones" else 1, second_keep)]

    def _reference(self, case: Case, slots: Slots, early: bool, folded: bool, named: Named) -> Tensor:
        weights, (tokens, topk) = self._weights(named, case.scaling if folded else 1), named[_WEIGHTS].shape
        first, last = (weights if self.weighted == where else None for where in ("input", "output"))
        hidden = self._product(slots, self._of_each_slot(case, named), named["w1"], first, early=early)
        hidden = self.gating(hidden + slots.rows_of(named["w1_bias"]) if "w1_bias" in named else hidden)
        found = self._product(slots, hidden, named["w2"], last if early else None, early=True)
        if "w2_bias" in named:
            bias = slots.rows_of(named["w2_bias"])
            found = found + (bias * last if early and last is not None else bias)
        found = found if early or last is None else found * last
        if _adds_in_16_bits(case):
            found = found.new_zeros(tokens, found.shape[1]).index_add(0, _tokens(named), found)
        else:
            found = found.view(tokens, topk, -1).sum(1)
        return found if folded or case.scaling == 1 else found * case.scaling


def _adds_in_16_bits(case: Case) -> bool:
    return Liberties.of(case.precision, case.out_format).split


def _tokens(named: Named) -> Tensor:
    """Of each slot."""
    import torch

    ids = named["topk_ids"]
    return torch.arange(ids.numel(), device=ids.device) // ids.shape[1]


def moe(terms: Terms) -> Op:
    gating, weights = Gating.read(terms), read_weights(terms, OF_EXPERTS)
    rows = "2*i" if gating.has_up else "i"
    matrices = Matrix("w1", rows, "h", weights, ("e",)), Matrix("w2", "h", "i", weights, ("e",))
    weighted, quantised = terms.choice("weight", ("output", "input", "none")), _read_quantise(terms)
    stages = Experts(Matrix("x", "t", "h"), matrices, weighted, quantised, gating)
    biases = [Operand.of(Described(f"{x.name}_bias", ("e", x.n))) for x in matrices] * terms.switch("bias")
    scalings = terms.several("scaling", partial(read_numbers, "scaling"), alone=True)
    pins = {"scaling": scalings} if scalings else {}
    return _routed(terms, stages, biases, ("t", "h"), ["scaling"] * ("scaling" in terms), pins)


def routed_mm(terms: Terms) -> Op:
    matrix = Matrix("b", "n", "k", read_weights(terms, OF_EXPERTS), ("e",))
    weighted = terms.choice("weight", ("output", "none"))
    stages = RoutedProduct(Matrix("a", "t", "k"), (matrix,), weighted, _read_quantise(terms))
    return _routed(terms, stages, [], ("t", "topk", "n"), [], {})


def _read_quantise(terms: Terms) -> str:
    terms.rename("quantize", "quantise", "{}")
    return terms.choice("quantise", ("none", "128", "row"))


def _routed(
    terms: Terms,
    stages: RoutedProduct,
    others: list[Operand],
    output: tuple[str, ...],
    numbers: list[str],
    pins: dict[str, tuple[Any, ...]],
) -> Op:
    first, *_ = stages.matrices
    pins, absent, mapped = pins | read_group_size(terms, stages), terms.switch("absent"), terms.switch("expert_map")
    routing = [ids_operand(terms, "topk_ids", ("t", "topk"))]
    routing += [Operand.of(Described(_WEIGHTS, ("t", "topk"), FP32))]
    routing += [Operand.of(Described("expert_map", ("e*ep",), INT32), Role.INDEX)] * mapped
    parts = ("m", "t"), ("n", first.n.removeprefix("2*")), ("k", first.k), ("g", "e")
    return staged_op(
        terms,
        stages,
        partial(Routed, parts=parts, counts=("e", "topk", *["ep"] * mapped), absent=absent),
        [*routing, *others],
        Described("", output),
        (
            [*(x.name for x in stages.factors), "topk_ids", _WEIGHTS],
            ["group_size"] * first.weights.has_group_size + numbers,
        ),
        FLOATS if first.is_plain and stages.quantised == "none" else SIXTEEN_BITS,
        pins,
        differentiable=stages.quantised == "none",
    )
