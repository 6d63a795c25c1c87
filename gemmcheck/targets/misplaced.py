"""Find a table of a pyproject.toml that is meant for gemmcheck, but has another name and so would be passed over.

The word alone proves nothing: it also names a dependency, an extra, a script or another tool's task.
"""

import re
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher
from typing import Any

_HOME = "tool", "gemmcheck"


def misplaced(table: dict[str, Any], keys: Collection[str], path: tuple[str, ...] = ()) -> Iterator[str]:
    """The name of each such table. `keys` are those that [tool.gemmcheck] takes."""
    for key, value in table.items():
        if (here := (*path, key)) == _HOME:
            continue
        for inner in value if isinstance(value, list) else [value]:
            if not isinstance(inner, dict):
                continue
            if _is_ours(here, {name.lower() for name in inner}, keys):
                yield ".".join(name if re.fullmatch(r"[\w-]+", name) else f'"{name}"' for name in here)
            else:
                yield from misplaced(inner, keys, here)


def _is_ours(path: tuple[str, ...], own: set[str], keys: Collection[str]) -> bool:
    names = re.sub(r"^(tools?)[-_ :/]*(?=gem)", r"\1.", ".".join(path).lower()).split(".")
    # Its own name, which is several where the dots are within quotes.
    for at in range(len(path) - 1, len(names)):
        if _like(names[at], "gemmcheck", 0.88) and (at == 0 or _like(names[at - 1], "tool", 0.75)):
            return True
    # Further from that name, it is known by what it holds.
    near = [_like(name, "gemmcheck", 0.85) for name in names]
    settings = near[-1] and len(names) <= 2 + (names[0] == "tool") and bool(own) and own <= set(keys)
    return settings or ({"kernel", "op"} <= own and (any(near) or names[-2:-1] == ["targets"]))


def _like(name: str, word: str, least: float) -> bool:
    return SequenceMatcher(None, name.strip(), word).ratio() >= least
