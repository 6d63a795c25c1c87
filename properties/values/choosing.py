"""Which families of values a kernel takes, as people write that."""

from collections.abc import Iterable, Sequence

from ..checks import check_choice
from ..ops import Op
from .families import BOUNDED, EXACT, FAMILIES, NON_FINITE, families_of

NO = "no_"
# Words for several families. One that is also a family's name covers all that hold such values.
KINDS: dict[str, tuple[str, ...]] = {
    "all": tuple(FAMILIES),
    "exact": tuple(EXACT),
    "real": tuple(BOUNDED),
    "finite": (*EXACT, *BOUNDED),
    "non_finite": tuple(NON_FINITE),
    "nan": ("nan", "nan_slices", "nan_scales"),
    "infinity": ("infinity", "infinite_scales"),
    "subnormals": ("subnormals", "tiny"),
}
SYNONYMS = {
    **dict.fromkeys(("inf", "infs", "infinite", "infinities"), "infinity"),
    **dict.fromkeys(("subnormal", "denormal", "denormals"), "subnormals"),
    **dict.fromkeys(("integer", "ints"), "integers"),
    "nans": "nan",
    "nonfinite": "non_finite",
}
_NEGATIONS = ("no", "not", "without", "except")
_PREFIXES = (*(f"{word}_" for word in _NEGATIONS), "_", "!", "^", "~")


def parse_values(words: Iterable[str]) -> tuple[str, ...]:
    """Each as a name, or as `no_` and a name. A lone "no" or "without" applies to all that follow."""
    found: list[str] = []
    negated = dangling = False
    for word in words:
        if dangling := word in _NEGATIONS:
            negated = True
            continue
        prefix = next((x for x in _PREFIXES if word.startswith(x)), "")
        name = word.removeprefix(prefix)
        name = check_choice("family of values", SYNONYMS.get(name, name), KINDS | FAMILIES, "or one after no_")
        found.append(NO * (negated or bool(prefix)) + name)
    if dangling:
        raise ValueError("the values end in a negation; say what is left out, as in no_nan")
    if both := next((word for word in found if NO + word in found), None):
        raise ValueError(f"the values have both {both} and {NO}{both}; keep one")
    return tuple(dict.fromkeys(found))


def named_by(op: Op, words: Sequence[str]) -> set[str]:
    """The families that are named, or all if none is, less those that are left out."""
    kept = [word for word in words if not word.startswith(NO)] or ["all"]
    left_out = [word.removeprefix(NO) for word in words if word.startswith(NO)]
    return covered_by(op, *kept) - covered_by(op, *left_out)


def covered_by(op: Op, *words: str) -> set[str]:
    """A function's `tiny` values are there for a norm's epsilon, which has nothing to do with subnormals."""
    kinds = KINDS | ({"subnormals": ("subnormals",)} if op.is_function else {})
    return {family for word in words for family in kinds.get(word, (word,))}


def chosen_families(op: Op, words: Sequence[str]) -> tuple[str, ...]:
    """Simplest first. Raises ValueError if none is exact."""
    named = named_by(op, words)
    chosen = tuple(name for name in families_of(op) if name in named)
    if EXACT.keys().isdisjoint(chosen):
        exact = ", ".join(name for name in families_of(op) if name in EXACT)
        raise ValueError(
            f"the values {','.join(words)} leave {op.name} no exact family, and a pass needs results with one right "
            f"value. Keep one of {exact}"
            + ". To limit an operand's sign or size, give it a range, as in a=0..1"
            * (not op.inputs)
        )
    return chosen
