"""int8 operands, and the int32 that two of them give exactly."""

from collections.abc import Mapping
from typing import Any

from ...oracles.formats import FP16
from ..values.side import Recipe, Side, power_of_two, times, unless_one
from .base import Encoding

# Where the output is int32, the middle and the reach of values that fill int8.
# Sums of one sign pass 2²⁴ from K = 1,100 or 1,900.
_IN_INT32 = {"integers": (0, 128), "positive_integers": (96, 31), "full_width": (-124, 4)}
# What a real family's values are multiplied by to fill int8: a standard normal's, and those that differ.
_GAIN = 43
_GAINS = {"wide_range": 4, "outliers": 4, "large_first": 4, "near_maximum": 1}


class Integers(Encoding):
    operands, outputs, unscaled_output = ("int8",), ("int32",), "int32"
    left_out = frozenset({"subnormals", "tiny", "wide_range", "nan", "infinity", "nan_slices"})
    scale_gain = 2.0**-5
    poison = "fresh memory is filled with -1: the element may never have been written"
    pointwise_steps = ("in_int8",)
    rounding_steps = (("in_int8", -128, 127),)

    def check_output(self, pins: Mapping[str, tuple[Any, ...]], *, of_its_own: bool) -> None:
        if not of_its_own or len(pins["out_dtype"]) > 1:
            raise ValueError("only unscaled int8 operands give int32, and nothing else then; name another out_dtype")
        if any(value % 1 for name in ("alpha", "beta") for value in pins.get(name, ())):
            raise ValueError("with an int32 output, alpha and beta should be whole numbers")

    def own_factor(self, family: str, side: Side) -> Recipe | None:
        if family == "near_maximum":
            fills = side.own.quantised or side.out is not FP16
            return [side.draw("normal"), times(power_of_two(side.form.largest) if fills else 1)]
        if side.out.integer and family in _IN_INT32:
            middle, reach = _IN_INT32[family]
            return [side.draw("integers", limit=reach), ("shifted", {"by": middle}), *side.fitted(128**2)]
        return None

    def finished(self, recipe: Recipe, family: str, side: Side, *, real: bool) -> Recipe:
        if real and not (family == "quantised" and side.own.scaled):
            most = 8 if side.out is FP16 and not side.own.scaled else _GAIN
            recipe = recipe + unless_one(min(_GAINS.get(family, _GAIN), most))
        return [*recipe, ("in_int8", {})]

    def own_addend(self, family: str, side: Side) -> Recipe | None:
        return [("ones", {})] if family == "ones" else [side.draw("integers", limit=2**20)]

    def extremes(self, side: Side, room: int) -> Recipe:
        """−128 is a power of two, and so it survives scaling in 16 bits where its neighbours do not."""
        return [side.draw("lowest", one_in=4)] if room > 128 else []
