"""A fault in a few words, for a list of them."""

import re

from .dtype_clauses import given_dtypes
from .fault import NO_CONDITION, Fault, without_what_is_free
from .harm import sizes_of
from .messages import row_of


def subject_of(fault: Fault) -> str:
    return fault.message.partition("\n")[0].removeprefix(f"{fault.kind.capitalize()} in ")


def circumstances(fault: Fault, dtypes: list[str]) -> str:
    """Its condition and its dtypes, to follow the words for its harm."""
    lines = [without_what_is_free(line) for line in fault.condition.splitlines()]
    if len(lines) > 1:  # each names its own dtypes
        return "; ".join(_when(*line.removeprefix("in ").partition(": ")[::2]) for line in lines)
    return _when(", ".join(dict.fromkeys(dtypes)), given_dtypes(lines[0], dtypes) if lines else NO_CONDITION)


def _when(dtypes: str, condition: str) -> str:
    if condition.startswith("no "):
        return f"in {dtypes} ({condition})"
    return f"in {dtypes}, {'' if condition.startswith(('always', 'on some', 'usually')) else 'when '}{condition}"


def example(fault: Fault) -> str:
    """Its case, and the first wrong element or the error."""
    first, *more = row_of(fault.message, "problem").splitlines() or [""]
    problem = next((line.strip() for line in more if ", but should be " in line), first)
    problem = re.sub(r"(?<![\w.])/(?:[\w.-]+/){2,}", "…/", problem)
    layouts = fault.case.get("layouts")
    rows = {name: row_of(fault.message, name) for name in (layouts if isinstance(layouts, dict) else ())}
    kinds = [f"{name} is {found[1]}" for name, row in rows.items() if (found := re.search(r"\(([^()]*)\)$", row))]
    sizes = " ".join(f"{name}={size}" for name, size in sizes_of(fault.case).items())
    case = ", ".join(filter(None, (sizes, *(kind.replace(", ", " and ") for kind in kinds[:2]))))
    return f"At {case}: {problem}" if case and problem else problem
