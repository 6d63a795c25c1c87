"""The file of recorded calls. docs/reports.md describes it."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from ...properties.case import Case
from ...properties.ops import Op
from ...properties.space import Space
from ...properties.values.families import families_of
from ...reports.files import read_document, to_document, write_atomically

VERSION = 1
MOST_CALLS = 10_000
_FAMILIES = ("signs", "integers", "full_width", "full_width_scales", "normal")


def write(path: Path, calls: Counter[Case]) -> None:
    listed = [{"count": count, "case": case.to_dict()} for case, count in calls.most_common()]
    write_atomically(path, to_document("calls", VERSION, {"calls": listed}))


def read(path: Path, op: Op) -> Counter[Case]:
    """How often each call was made. Raises ValueError if the file is damaged, or of another op."""
    body = read_document(path, "calls", VERSION)
    try:
        if len(body["calls"]) > MOST_CALLS:
            raise ValueError(f"it has {len(body['calls']):,} calls, but the most is {MOST_CALLS:,}")
        calls = Counter({Case.from_dict(call["case"]): int(call["count"]) for call in body["calls"]})
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it has no {error}") from None
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    if other := next((case.op for case in calls if case.op != op.name), None):
        raise ValueError(f"{path} holds calls of {other}, not of {op.name}; name that op, or another file")
    return calls


def cases_to_verify(path: Path, space: Space) -> list[Case]:
    """Each call of the space's dtypes with several families of values, the commonest call first."""
    calls = [case for case, _ in read(path, space.op).most_common() if case.dtype in space.dtypes]
    if not calls:
        raise ValueError(f"{path} holds no call in {' or '.join(space.dtypes)}")
    calls = [replace(case, values=space.family(case.values), ranges=space.value_ranges) for case in calls]
    if outside := next((case for case in calls if case not in space), None):
        raise ValueError(f"{path} holds a call outside the declared domain: {outside!r}")
    families = [family for family in _FAMILIES if family in families_of(space.op)]
    families = list(dict.fromkeys(map(space.family, families)))
    return [replace(case, values=family, seed=i % 64) for family in families for i, case in enumerate(calls)]
