"""What a preset of several stages wants one factor to hold, and the recipes that any format makes that from."""

from collections.abc import Mapping
from typing import NamedTuple

from ...oracles.formats import Format
from ...oracles.precision import Liberties
from .side import Recipe, times, unless_one

FAMILIES: tuple[str, ...] = ("ones", "signs", "integers", "positive_integers", "full_width", "full_width_scales")
FAMILIES += ("subnormals",)
REAL: tuple[str, ...] = ("normal", "positive", "wide_range", "outliers")
FAMILIES += (*REAL, "large_first", "nan", "infinity", "nan_slices")


class Wish(NamedTuple):
    values: str  # the family
    seed: int
    turn: int  # the case's seed
    dtype: Format  # the case's
    sizes: Mapping[str, int]
    precision: tuple[str, ...] = ()
    unit: float = 1  # about the size of its numbers; a power of two
    terms: int = 1  # of each sum
    keep: int | None = None  # of those, the most that are not zero
    tested: bool = False  # what the family tests lies in this factor
    busy: tuple[int, ...] | None = None  # the experts that have tokens, if some have none

    @property
    def is_real(self) -> bool:
        return self.values in REAL

    @property
    def is_positive(self) -> bool:
        return self.values in ("positive_integers", "positive")

    @property
    def leaves_nothing_to_luck(self) -> bool:
        """Whether no term is zero, and no scale equals its neighbour. Other seeds have no such pattern."""
        return self.values == "signs" and self.turn % 4 != 3

    def numbers(self, form: Format) -> Recipe:
        seed, unit = self.seed, max(self.unit, form.smallest_normal)
        recipe: Recipe = [("normal" if self.is_real else "signs", {"seed": seed})]
        if self.values == "ones":
            recipe = [("ones", {})]
        elif self.values.endswith("integers"):
            recipe = [("integers", {"seed": seed, "limit": 7 if self.is_positive else 3})]
        elif self.values == "full_width" and self.tested:
            bits = Liberties.of(self.precision, form).kept(form).bits - 1
            recipe, unit = [("integers", {"seed": seed, "limit": 2**bits})], unit * 2.0**-bits
        elif self.values == "outliers" and self.tested:
            recipe += [("spiked", {"seed": seed + 3, "one_in": 64, "by": 32})]
        return recipe + [("positive", {})] * self.is_positive + unless_one(unit)

    @property
    def gain(self) -> float:
        """For real values in FP8, which a quantiser makes fill its range. The scales take it back."""
        return 1 if not self.is_real else 4 if self.values == "outliers" else 128

    def words(self, mask: int, plus: int = 0, times: int = 1) -> Recipe:
        """Random bits under a mask."""
        if not mask and plus < 2**24:
            return [("ones", {}), *unless_one(plus)]
        return [("noise", {"seed": self.seed}), ("masked", {"mask": mask, "times": times, "plus": plus})]

    def scales(self, form: Format, unit: float) -> Recipe:
        """Positive, and each about the unit."""
        if self.is_real:
            return [("normal", {"seed": self.seed}), ("positive", {}), ("shifted", {"by": 0.5}), *unless_one(unit)]
        if self.values == "full_width_scales":
            quarter = 2 ** (form.bits - 2)
            whole: Recipe = [("integers", {"seed": self.seed, "limit": quarter}), ("shifted", {"by": 3 * quarter})]
            return [*whole, times(unit / 2 / quarter)]
        if self.leaves_nothing_to_luck:
            return [("powers", {"seed": self.turn}), *unless_one(unit / 2)]
        varied: Recipe = [("spread", {"seed": self.seed, "binades": 1})]
        return [("ones", {}), *varied * (self.values != "ones"), *unless_one(unit)]

    def thinning(self, axis: int) -> Recipe:
        thins = self.keep is not None and self.terms > self.keep
        return [("thinned", {"seed": self.seed + 1, "axis": axis, "keep": self.keep})] * thins

    def not_finite(self, form: Format, nan: str) -> Recipe:
        """In a few places, and throughout each idle expert. `nan` is the number that stands for NaN."""
        idle: Recipe = [("only_busy", {"busy": self.busy, "value": nan})]
        value = "inf" if self.values == "infinity" and form.itemsize > 1 else nan
        planted: Recipe = [("planted", {"seed": self.seed + 2, "value": value, "one_in": 4 * self.terms, "whole": ()})]
        planted += [("positive", {})] * nan.isdecimal()
        is_planted = self.tested and self.values in ("nan", "infinity")
        return planted * is_planted + idle * (self.busy is not None and self.values.startswith("nan"))


def makes_words(recipe: Recipe) -> bool:
    """Whether it is one of `Wish.words`, whose values do not fit fp32."""
    return any(step == "masked" for step, _ in recipe)
