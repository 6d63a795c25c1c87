"""What a preset of several stages knows: its factors, the values that suit them, and its references."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from ...oracles.formats import FORMATS
from ..encodings.weights import Matrix
from ..groupings.base import Grouping
from ..memory.named import Named
from ..ops import Op, Operand, Role
from ..sizes import length
from ..specs.inputs import Described, form_named
from ..specs.terms import Terms, read_numbers
from ..values.side import Recipe, balance, seed_of
from ..values.wishes import FAMILIES, Wish

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from ..case import Case

Reference = Callable[[Named], "Tensor"]
Shares = list[tuple[float, int | None]]  # for each product: the unit of its weights, and the terms that a sum keeps
SIXTEEN_BITS = ("bf16", "fp16")
_GROUP_SIZES = (8, 1024)


@dataclass(frozen=True)
class Stages:
    """The defaults are those of a chain of products with nothing between them."""

    first: Matrix  # the activations
    matrices: tuple[Matrix, ...]  # the weights of each product

    negligible: ClassVar[float] = 0  # a result that should be zero may be so large
    sums_slots: ClassVar[bool] = False  # a token's result adds up those of its experts

    @property
    def factors(self) -> tuple[Matrix, ...]:
        return (self.first, *self.matrices)

    @property
    def families(self) -> list[str]:
        has = {"full_width_scales": any(x.weights.has_wide_scales for x in self.factors)}
        has["subnormals"] = any(x.weights.has_subnormal_scales for x in self.factors)
        has["large_first"] = self.sums_slots
        has["nan_slices"] = any(x.outer for x in self.matrices)
        return [name for name in FAMILIES if has.get(name, True)]

    def references(self, case: Case, named: Named) -> list[Reference]:
        """A right kernel rounds as one of them may. Each takes the operands, with every factor as [..., N, K]."""
        raise NotImplementedError

    def decoded(self, case: Case, named: Named) -> dict[str, Tensor]:
        """What a reference takes: each factor in place of its codes, scales and zero points."""
        from ...oracles.intervals.allowances import one_of

        found = dict(named)
        for matrix in (x for x in self.factors if not x.is_plain):
            for each in matrix.operands:
                del found[each.name]
            found[matrix.name] = one_of(self.variants(case, matrix, named), self.working_dtype(case))
        return found

    def variants(self, case: Case, matrix: Matrix, named: Named) -> list[Tensor]:
        return matrix.weights.variants(matrix, named, case.sizes_by_output[0], self.working_dtype(case))

    def working_dtype(self, case: Case) -> torch.dtype:
        import torch

        return getattr(torch, FORMATS[case.dtype].torch_name)  # type: ignore[no-any-return]

    # Values.

    def shares(self, case: Case, terms: Sequence[int]) -> Shares:
        """Sums come out near 1. With few terms, a wrong one shows through any rounding."""
        few = (None, 1, 4, 16)[case.seed % 4] if case.values == "integers" else None
        keep = 1 if case.values.startswith("full_width") else few
        positive = case.values.startswith("positive")
        return [(1 if case.values == "ones" else balance(min(x, keep or x)) ** (1 + positive), keep) for x in terms]

    def wish(self, case: Case, name: str) -> Wish:
        """For any operand."""
        (sizes,), seed = case.sizes_by_output, seed_of(name, [x.name for x in case.operands], case.seed)
        wish = Wish(case.values, seed, case.seed, FORMATS[case.dtype], sizes, case.precision)
        if (at := self._place_of(name)) is None:
            return wish
        terms = [length(x.k, sizes) for x in self.matrices]
        unit, keep = self.shares(case, terms)[max(at - 1, 0)]
        # Where the first weights cannot be left out, the activations are.
        thins = self.matrices[0].weights.has_zeros == bool(at) or at > 1
        wish = wish._replace(terms=terms[max(at - 1, 0)], keep=keep if thins else None, unit=unit if at else 1)
        if case.values == "wide_range" and at < 2:
            apart = 2.0 ** (6 if "fp16" in (case.dtype, case.out_dtype) else 24) if case.seed % 2 else 2.0**-6
            wish = wish._replace(unit=wish.unit / apart if at else apart)
        repeats = 0 in case.layout(name).broadcast
        busy = case.spec.grouping.busy(case) if self.factors[at].outer and not repeats else None
        return wish._replace(tested=at == case.seed % len(self.factors), busy=busy)

    def recipe(self, case: Case, operand: Operand) -> Recipe:
        name, wish = operand.name, self.wish(case, operand.name)
        if operand.role is Role.INDEX:
            return case.spec.grouping.index_recipe(case, name)
        if (at := self._place_of(name)) is not None:
            return self.factors[at].weights.recipe(self.factors[at], name, wish)
        return wish.numbers(case.format(operand))

    def _place_of(self, name: str) -> int | None:
        """Of the factor that an operand is a part of."""
        return next((at for at, x in enumerate(self.factors) if name in (each.name for each in x.operands)), None)


def is_a_power_of_two(x: float) -> bool:
    return abs(math.frexp(x)[0]) in (0, 0.5)


def read_group_size(terms: Terms, stages: Stages) -> dict[str, tuple[Any, ...]]:
    """Any pins, if the weights have groups."""

    def read(text: str) -> tuple[int, ...]:
        sizes = read_numbers("group_size", text)
        if not all(is_a_power_of_two(x) and _GROUP_SIZES[0] <= x <= _GROUP_SIZES[1] for x in sizes):
            how = "a power of two from {} to {}; for one group, say scales=channel".format(*_GROUP_SIZES)
            raise ValueError(f"group_size is {text}, but should be {how}")
        return tuple(map(int, sizes))

    if not stages.matrices[0].weights.has_group_size:
        return {}
    pins = {"group_size": terms.several("group_size", read), "whole_groups": (True,) * terms.switch("whole_groups")}
    return {name: values for name, values in pins.items() if values}


def staged_op(
    terms: Terms,
    stages: Stages,
    grouping: Callable[..., Grouping],
    others: Iterable[Operand],
    output: Described,
    arguments: tuple[Sequence[str], Sequence[str]],
    dtypes: tuple[str, ...],
    pins: Mapping[str, tuple[Any, ...]],
    *,
    differentiable: bool,
) -> Op:
    """`others` are the operands that are no part of a factor. `arguments` has the positional ones, and the numbers
    that are keywords. Any other operand is a keyword too.
    """
    operands = [
        Operand.of(each, Role.ADDEND if at else Role.FACTOR)
        for x in stages.factors
        for at, each in enumerate(x.operands)
    ]
    positional, numbers = arguments
    backward = differentiable and terms.switch("backward")
    operands += others
    keywords = [*(x.name for x in operands if x.name not in positional), *numbers]
    described = tuple(x.described for x in operands if x.described)
    operands += [Operand.of(replace(output, name="grad"), Role.GRADIENT)] * backward
    return Op(
        terms.name,
        grouping(described, (output,), stages.matrices, quantised=(stages.first,)),
        tuple(positional),
        tuple(keywords),
        dtypes=dtypes,
        pins=tuple(sorted(pins.items())),
        inputs=tuple(operands),
        stages=stages,
        backward=backward,
    )


def ids_operand(terms: Terms, name: str, lengths: tuple[str, ...]) -> Operand:
    return Operand.of(Described(name, lengths, form_named(terms.choice("ids", ("int32", "int64")))), Role.INDEX)
