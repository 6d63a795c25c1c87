"""What an encoding knows. The defaults are those of a float with NaN, infinities and subnormals."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from ...oracles.formats import Format
from ...oracles.precision import Liberties
from ..values.side import NarrowSum, Recipe, Side

if TYPE_CHECKING:
    from torch import Tensor


class Encoding:
    # Its dtypes, and those that go with them.

    operands: ClassVar[tuple[str, ...]] = ()  # that `a` and `b` may have
    outputs: ClassVar[tuple[str, ...]] = ()
    unscaled_output: ClassVar[str] = "bf16"  # of two such operands, unless an output can have their own dtype
    mixes: ClassVar[bool] = False  # a scaled product may take one of its dtypes for `a`, and another for `b`
    pointwise_steps: tuple[str, ...] = ()  # its own steps that take each value by itself
    rounding_steps: tuple[tuple[str, int, int], ...] = ()  # those that give whole numbers, with the least and the most

    def check_output(self, pins: Mapping[str, tuple[Any, ...]], *, of_its_own: bool) -> None:
        """Raise ValueError if an op with these pins cannot give it. `of_its_own`: from such operands, unscaled."""

    # Its values. Whatever the last step of a recipe gives is cast to the torch dtype, by way of fp32.

    left_out: ClassVar[frozenset[str]] = frozenset()  # the families that show nothing if both factors have it
    scale_gain: ClassVar[float] = 1  # for real scales, to undo what `finished` has multiplied a factor by

    def own_factor(self, family: str, side: Side) -> Recipe | None:
        """In place of the family's recipe for `a` or `b`, where that does not suit."""
        return None

    def finished(self, recipe: Recipe, family: str, side: Side, *, real: bool) -> Recipe:
        """With the steps that turn a factor's values into what is stored. `real`: they are not whole numbers."""
        return recipe

    def own_addend(self, family: str, side: Side) -> Recipe | None:
        """In place of the family's `c` or bias, where the output has this encoding."""
        return None

    def extremes(self, side: Side, room: int) -> Recipe:
        """Steps that put in what lies beyond a symmetric range, if the sum has room for terms of that size."""
        return []

    def least_gain(self, form: Format) -> float:
        """The least that normal values may be multiplied by, to make up for the other factor's."""
        return 0

    def non_finite(self, form: Format, value: str) -> str:
        """What is planted in place of "nan" or "inf"."""
        return value

    def narrow_sum(self, allowed: Liberties, scale_run: int | None) -> NarrowSum | None:
        """If hardware adds up the products of two such factors in fewer bits than fp32 has."""
        return None

    # What its bits mean.

    # The hint for an element of an output that still has all its bits set.
    poison: ClassVar[str] = (
        "that NaN is the poison in fresh memory: the element was never written, or came from a stray read"
    )

    def decoded(self, stored: Tensor) -> Tensor:
        """A factor's numbers, in a dtype that the oracle takes."""
        return stored

    def decoded_source(self, name: str) -> str:
        """For a reproducer: an expression for the same, in fp64."""
        return f"{name}.double()"
