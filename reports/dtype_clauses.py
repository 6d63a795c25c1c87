"""What a condition says of its dtype, in words or as a formula, where that is said beside it."""

import re
from collections.abc import Iterable

from .blocks import grouped

_DTYPE = r"[a-z]+\d\w*"
_CLAUSE = re.compile(
    r"(?P<before> and | where | when )?"
    rf"(?P<clause>the dtype is (?:not )?{_DTYPE}(?:(?:, | or ){_DTYPE})*"
    rf"|(?<!not )\bdtype (?:[=!]= {_DTYPE}|(?:not )?in \([^()]*\)))"
    r"(?P<after> and )?"
)


def given_dtypes(condition: str, dtypes: Iterable[str]) -> str:
    """Without the clauses that are true of each of these dtypes."""
    own = set(dtypes)

    def shortened(found: re.Match[str]) -> str:
        named, denied = set(re.findall(_DTYPE, found["clause"])), re.search(" not |!=", found["clause"])
        if not (own.isdisjoint(named) if denied else own <= named):
            return found[0]
        if found["after"]:
            return found["before"] or ""
        return "" if found["before"] else "always"

    return _CLAUSE.sub(shortened, condition)


def tied_to_dtypes(formulas: Iterable[tuple[str, str]]) -> str:
    """One formula from several, each of which holds only in the dtype that it comes with."""
    each = []
    for formula, own in grouped((x for x in formulas if x[0]), lambda x: given_dtypes(x[0], [x[1]])).items():
        limit = f"dtype in ({', '.join(dict.fromkeys(dtype for _, dtype in own))})"
        whole = f"({formula})" if " or " in formula else formula
        each.append(limit if formula == "always" else f"{whole} and {limit}")
    return " or ".join(each)
