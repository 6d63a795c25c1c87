"""e4m3 and e5m2."""

from ...oracles.formats import E4M3, Format
from ...oracles.precision import EXACT_FP8_SUM, FP8_RUN, Liberties
from ..values.side import NarrowSum
from .base import Encoding

FP8 = ("e4m3", "e5m2")


class Fp8(Encoding):
    operands, mixes = FP8, True

    def least_gain(self, form: Format) -> float:
        return form.smallest_normal

    def non_finite(self, form: Format, value: str) -> str:
        """e4m3 has no infinity."""
        return "nan" if form is E4M3 else value

    def narrow_sum(self, allowed: Liberties, scale_run: int | None) -> NarrowSum | None:
        return NarrowSum(EXACT_FP8_SUM, None if allowed.never_promotes(scale_run) else scale_run or FP8_RUN)
