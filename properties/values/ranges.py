"""The range of an operand's values, as people write it."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

from ...oracles.formats import Format
from ...oracles.spelling import did_you_mean
from .side import power_of_two

OPERANDS = ("a", "b", "a_scale", "b_scale", "c", "bias")
SCALES = "scales"  # each that the op has
_SYNONYMS = {"scale": SCALES, "scale_a": "a_scale", "scale_b": "b_scale"}
_FORMS = "0..1, 2^-10..2^10, -8.., positive, non_negative or power_of_two"


@dataclass(frozen=True)
class ValueRange:
    """Both ends are included. With an end, a sign or powers, it holds only finite numbers."""

    low: float = -math.inf
    high: float = math.inf
    positive: bool = False
    power_of_two: bool = False
    finite: bool = False
    no_nan: bool = False
    no_subnormals: bool = False

    def __and__(self, other: "ValueRange") -> "ValueRange":
        flags = {name: getattr(self, name) or getattr(other, name) for name in _FLAGS}
        return ValueRange(max(self.low, other.low), min(self.high, other.high), **flags)

    def __str__(self) -> str:
        ends = f"{_number_text(self.low)}..{_number_text(self.high)}"
        return ",".join([*[ends] * (ends != ".."), *(name for name in _FLAGS if getattr(self, name))])

    @property
    def is_bounded(self) -> bool:
        return self.positive or self.power_of_two or self.finite or (self.low, self.high) != (-math.inf, math.inf)

    @property
    def holds_zero(self) -> bool:
        return self.low <= 0 <= self.high and not (self.positive or self.power_of_two)

    def ends_in(self, form: Format) -> tuple[float, float]:
        """The least and the most that the format has inside it. They cross if it has none."""
        low, high = max(self.low, -form.largest - form.integer), min(self.high, form.largest)
        if self.positive or self.power_of_two or (self.no_subnormals and low > 0):
            low = max(low, form.smallest_normal)
        if self.no_subnormals and high < 0:
            high = min(high, -form.smallest_normal)
        if self.power_of_two and low <= high:
            return power_of_two(low) * (1 if power_of_two(low) == low else 2), power_of_two(high)
        return (-_at_most(-low, form), _at_most(high, form)) if low <= high else (low, high)


_FLAGS = ("positive", "power_of_two", "finite", "no_nan", "no_subnormals")
_WORDS = {
    **{name: ValueRange(**{name: True}) for name in _FLAGS},
    **dict.fromkeys(("non_negative", "nonnegative", "nonneg", ">=0"), ValueRange(low=0.0)),
    **dict.fromkeys(("powers_of_two", "power_of_2", "powers_of_2", "pow2"), ValueRange(power_of_two=True)),
    ">0": ValueRange(positive=True),
}


def _at_most(x: float, form: Format) -> float:
    step = 1 if form.integer else max(power_of_two(abs(x)), form.smallest_normal) * 2.0 ** (1 - form.bits)
    return float(math.floor(x / step) * step)


def check_holds_a_number(name: str, limits: ValueRange, form: Format) -> None:
    low, high = limits.ends_in(form)
    if low > high:
        raise ValueError(f"the range of {name}, {limits}, holds no {form.name} number; widen it, or drop that dtype")


def operand_named(name: object) -> str | None:
    """None if it is no operand's name, and so may be a size's."""
    word = str(name).strip().lower().replace("-", "_")
    word = _SYNONYMS.get(word, word)
    return word if word in (*OPERANDS, SCALES) else None


def parse_value_range(name: str, given: object) -> ValueRange:
    """From a number, a pair, a `range`, text such as `2^-10..2^10,power_of_two`, or a list of texts."""
    text = given
    if isinstance(given, range) and given.step == 1:
        text = f"{given.start}..{given.stop - 1}"
    elif isinstance(given, list | tuple):
        ends = len(given) == 2 and all(x is None or _number(str(x)) is not None for x in given)
        text = (".." if ends else ",").join("" if x is None else str(x) for x in given)
    return read_range(name, str(text))


@lru_cache(maxsize=256)
def read_range(name: str, text: str) -> ValueRange:
    """Raises ValueError, naming the part at fault."""
    found = ValueRange()
    for part in re.split("[,;]", text.lower()):
        word = re.sub(r"[\s-]+", "_", part.strip())
        first, dots, last = re.sub(r"\s", "", part).partition("..")
        low, high = _number(first or "-inf"), _number((last if dots else first) or "inf")
        if word in _WORDS:
            found &= _WORDS[word]
        elif low is None or high is None or not word or "..." in part:
            raise ValueError(f"the range of {name} is {text!r}; {did_you_mean(word, _WORDS)}write it as {_FORMS}")
        else:
            found &= ValueRange(low, high, finite=(low, high) == (-math.inf, math.inf))
    if found.low > found.high or math.inf in (found.low, -found.high):
        raise ValueError(f"the range of {name}, {text}, holds no number; put the lesser end first")
    return found


def _number(text: str) -> float | None:
    power = re.fullmatch(r"([-+]?)(2|10)(?:\^|\*\*)\(?([-+]?\d{1,3})\)?", text)
    try:
        value = float(f"{power[1]}1") * float(power[2]) ** int(power[3]) if power else float(text)
    except (ValueError, OverflowError):
        return None
    return None if math.isnan(value) else value + 0.0


def _number_text(x: float) -> str:
    """Never as a size is written, since `b` also names the batch."""
    if math.isinf(x):
        return ""
    fraction, exponent = math.frexp(x)
    return f"{'-' * (x < 0)}2^{exponent - 1}" if abs(fraction) == 0.5 and abs(exponent - 1) > 4 else repr(x)
