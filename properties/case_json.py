"""The JSON form of a case."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from ..oracles.formats import format_of
from .layout import Layout
from .limits import check_lengths
from .record import as_type, described
from .specs.spec import op_named

if TYPE_CHECKING:
    from .case import Case

_Object = Annotated[dict[str, Any], described("an object")]
_List = Annotated[list[Any], described("a list")]


def to_dict(case: Case) -> dict[str, Any]:
    """The JSON form."""
    data = {name: getattr(case, name) for name in case.shown}
    data |= {"before": [earlier.to_dict() for earlier in case.before]} if case.before else {}
    data |= {"ranges": dict(case.ranges)} if case.ranges else {}
    data |= {"dims": dict(case.dims)} if "dims" in data else {}
    data["layouts"] = {name: layout.departures() for name, layout in case.layouts}
    return json.loads(json.dumps(data))  # type: ignore[no-any-return]


def from_dict(kind: type[Case], data: Mapping[str, Any]) -> Case:
    given = as_type("the case", data, _Object)
    before, layouts = as_type("before", given.pop("before", ()), _List), given.pop("layouts", {})
    check_lengths(given, before)
    given |= {name: [*as_type(name, given[name], _Object).items()] for name in ("ranges", "dims") if name in given}
    given = kind.checked(given)
    sizes = op_named(given["op"]).grouping.fields if "op" in given else ()
    if missing := [name for name in ("op", "dtype", *sizes) if name not in given]:
        raise ValueError(f"the case has no {', '.join(map(repr, missing))}")
    given["op"] = op_named(given["op"]).name
    given |= {name: format_of(given[name]).name for name in ("dtype", "b_dtype", "out_dtype") if given.get(name)}
    layouts = as_type("layouts", layouts, _Object).items()
    given["layouts"] = [(name, Layout(**as_type(f"{name}'s layout", x, _Object))) for name, x in layouts]
    case = kind(**given, before=tuple(map(kind.from_dict, before)))
    case.check_size()
    case.check_ranges()
    case.spec.grouping.check_stored(case)
    return case
