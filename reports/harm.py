"""How much harm a fault does, from its kind and its case as they are stored."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

_SILENT, _DAMAGE, _FATAL, _LOUD = range(4)
_KINDS = {
    "wrong value": (_SILENT, "Silently wrong"),
    "wrong kind of result": (_SILENT, "Returns the wrong kind of result"),
    "unrepeatable result": (_SILENT, "Gives results that differ between calls"),
    "stray write": (_DAMAGE, "Writes outside its output"),
    "changed input": (_DAMAGE, "Overwrites an operand"),
    "changed shape or strides": (_DAMAGE, "Changes an operand's shape or strides"),
    "overwritten result": (_DAMAGE, "Overwrites an earlier result"),
    "sanitizer error": (_DAMAGE, "Fails compute-sanitizer"),
    "crash": (_FATAL, "Crashes"),
    "hang": (_FATAL, "Hangs"),
    "stray read": (_FATAL, "Reads outside its operands"),
    "false hint": (_FATAL, "Gives the compiler a false hint"),
    "exception": (_LOUD, "Raises an error"),
    "refusal inside the domain": (_LOUD, "Refuses a case of its declared domain"),
    "refusal of a saved case": (_LOUD, "Refuses a saved case"),
}
# Those that stand for the numbers in any model. The others are at the ends of a dtype's range, or made to cancel.
_EVERYDAY_VALUES = (
    *("ones", "signs", "integers", "positive_integers", "full_width", "full_width_scales"),
    *("normal", "positive", "constant", "quantised", "outliers"),
)
_SIZES, _LARGEST = ("batch", "g", "m", "n", "k"), 65_535


class Harm(NamedTuple):
    """The worst sorts first."""

    rank: tuple[int, bool, int]
    words: str


def harm(kind: str, cases: Iterable[Mapping[str, Any]], *, shrunk: bool, rounds: bool = False) -> Harm:
    """What is unusual about a case that was not shrunk may not be needed, and so is not spoken of.

    It only `rounds` too much if a search has passed under a declared precision.
    """
    level, words = _KINDS.get(kind, (_FATAL, "Fails"))
    words = "Silently loses precision" if rounds else words
    everyday = any(map(is_everyday, cases))
    where = " on everyday input" if everyday else " on unusual input" * shrunk
    return Harm((level if everyday else max(level, _DAMAGE), not everyday, level), words + where)


def is_everyday(case: Mapping[str, Any]) -> bool:
    """It has no unusual layout, scale, use or values. Any program transposes, and calls a kernel more than once."""
    layouts = case.get("layouts")
    return (
        all(x == {"transposed": True} for x in (layouts.values() if isinstance(layouts, dict) else ()))
        and all(0 < size <= _LARGEST for size in sizes_of(case).values())
        and case.get("calls", "once") in ("once", "twice")
        and case.get("values") in _EVERYDAY_VALUES
        and not any(map(case.get, ("sampled", "aliased", "fence")))
    )


def sizes_of(case: Mapping[str, Any]) -> dict[str, int]:
    named = dims if isinstance(dims := case.get("dims"), dict) else {name: case.get(name) for name in _SIZES}
    return {name: size for name, size in named.items() if isinstance(size, int)}
