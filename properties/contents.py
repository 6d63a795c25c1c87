"""What the operands of an op may hold inside a domain: the families of values, and each operand's range."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..oracles.formats import FORMATS, Format
from .case import Case
from .checks import check_choice
from .domain import Domain
from .encodings import encoding_of
from .encodings.block_scales import SCALE_FORMAT
from .encodings.floats import FLOATS
from .ops import Op, Operand, Role
from .sizes import range_text
from .values.choosing import KINDS, chosen_families, covered_by, named_by
from .values.families import BOUNDED, EXACT
from .values.ranges import OPERANDS, SCALES, ValueRange, check_holds_a_number
from .values.recipes import recipe_for

# What stands in for an exact family that is left out. ±1 shows the most, and ones the least.
_PREFERRED = tuple(dict.fromkeys(("signs", "integers", *(name for name in EXACT if name != "ones"), "ones")))


class Contents:
    """Raises ValueError if the domain's values do not go with the op."""

    def __init__(self, op: Op, domain: Domain, dtypes: tuple[str, ...], pins: Mapping[str, tuple[Any, ...]]) -> None:
        self._op, self._dtypes, self._pins = op, dtypes, pins
        self.families = chosen_families(op, domain._values)
        if op.stages and domain._value_ranges:
            raise ValueError(
                f"the values of an operand of {op.preset} cannot be given a range; its scales are positive"
            )
        if op.inputs and domain._value_ranges:
            raise ValueError("the values of a function's input are limited among the inputs, as in x[m,k]>0")
        self._limits = self._declared(domain)
        for name, limits in self._implied(named_by(op, domain._values)):
            self._limits[name] = self._limits.get(name, limits) & limits
        for operand in (x for x in op.operands if x.argument in self._limits):
            for form in self._formats(operand):
                check_holds_a_number(operand.argument, self._limits[operand.argument], form)
        self.ranges = tuple(sorted((name, str(limits)) for name, limits in self._limits.items()))  # as a case has them

    def _declared(self, domain: Domain) -> dict[str, ValueRange]:
        op, found = self._op, dict[str, ValueRange]()
        if (ends := domain._b_as_a_size) and ends != (0, None) and "batch" in op.dims:
            raise ValueError(
                f"in a range of {op.name}, b could be the batch or the operand; write batch={range_text(ends)} for "
                f"the size, or b={domain._value_ranges['b']} for the values"
            )
        own = [name for name in OPERANDS if name in op.arguments]
        for given, limits in domain._value_ranges.items():
            check_choice(f"operand of {op.name}", given, [*own, *[SCALES] * op.scaled])
            for name in (x for x in own if x == given or (given == SCALES and x.endswith("_scale"))):
                found[name] = found.get(name, limits) & limits
        return found

    def _implied(self, families: set[str]) -> Iterator[tuple[str, ValueRange]]:
        """Other families hold such values too: in passing, for want of an infinity, or in a `c` that is not read."""
        for operand in filter(self._may_be_zero, self._op.operands):
            floats = [form for form in self._formats(operand) if not form.integer]
            if floats and families.isdisjoint(covered_by(self._op, "subnormals")):
                yield operand.argument, ValueRange(no_subnormals=True)
            in_place = "infinity" in families and any(encoding_of(x).non_finite(x, "inf") == "nan" for x in floats)
            if floats and families.isdisjoint(KINDS["nan"]) and (in_place or operand.argument == "c"):
                yield operand.argument, ValueRange(no_nan=True)

    def _may_be_zero(self, operand: Operand) -> bool:
        """Unlike a scale, which in a staged preset has no role of its own."""
        if self._op.stages and "scale" in operand.name:
            return False
        return operand.role in (Role.FACTOR, Role.ADDEND, Role.GRADIENT) or operand.accumulates

    def _formats(self, operand: Operand) -> list[Format]:
        if operand.described and operand.described.form:
            return [operand.described.form]
        if operand.role is Role.SCALE:
            return [SCALE_FORMAT]
        if operand.role is Role.FACTOR:
            names = self._pins.get("b_dtype", self._dtypes) if operand.argument == "b" else self._dtypes
        else:
            names = self._pins.get("out_dtype", FLOATS if "out_dtype" in self._op.fields else self._dtypes)
        return [FORMATS[name] for name in names]

    @property
    def may_alias(self) -> bool:
        """Whether `b` may hold the values of `a`."""
        a, b = (self._limits.get(name, ValueRange()) for name in "ab")
        return a & b == a and not self._op.inputs

    def family(self, wanted: str) -> str:
        """That one, or else the nearest that is allowed."""
        like = (wanted, *(BOUNDED if wanted in BOUNDED else ()), *_PREFERRED)
        return next(name for name in like if name in self.families)

    def hold(self, case: Case) -> bool:
        """A case that was made under other ranges is inside if these would leave its values as they are."""
        if case.values not in self.families or (case.aliased and not self.may_alias):
            return False
        if case.ranges == self.ranges or not self.ranges:
            return True
        both = dict(case.ranges) | {name: str(case.range_of(name) & x) for name, x in self._limits.items()}
        try:
            inside = case.changed(ranges=tuple(both.items()))
            inside.check_ranges()
        except ValueError:  # they have no number in common
            return False
        valued = (x for x in case.operands if x.argument in self._limits)
        return inside == case or all(recipe_for(inside, x) == recipe_for(case, x) for x in valued)
