"""What a kernel claims, written out for its user to paste into a command, a pyproject.toml or a call."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto
from typing import Any

from .sizes import range_text, sizes_text
from .values.ranges import read_range

# Some keywords of a `Domain`; and "spec" and "precision", each with a list of words.
Claims = Mapping[str, Any]


def _within_both(ours: Any, theirs: Any) -> Any:
    """The range of an operand's values is text, and that of a size a pair."""
    if isinstance(ours, str):
        return str(read_range("an operand", f"{ours},{theirs}"))
    return max(ours[0], theirs[0]), min(filter(None, (ours[1], theirs[1])), default=None)


_BESIDE_A_DOMAIN = ("spec", "precision")
_FOR_EACH_KEY: dict[str, Callable[[Any, Any], Any]] = {
    "multiples": math.lcm,
    "layouts": lambda ours, theirs: [kind for kind in ours if kind in theirs],
    "ranges": _within_both,
}


class Medium(Enum):
    """Where a target was described."""

    FLAGS = auto()
    PROJECT = auto()
    PYTHON = auto()


def written(claims: Claims, medium: Medium) -> str:
    texts = {name: _as_text(name, value) for name, value in claims.items() if value}
    if medium is Medium.FLAGS:
        return " ".join(flag for name, value in texts.items() for flag in _flags(name, value))
    if medium is Medium.PROJECT:
        return " and ".join(as_keys(claims))
    keywords = {name: f"{name}={json.dumps(value)}" for name, value in texts.items()}
    beside = [keywords.pop(name) for name in _BESIDE_A_DOMAIN if name in keywords]
    return ", ".join([*[f"domain=gemmcheck.Domain({', '.join(keywords.values())})"] * bool(keywords), *beside])


def as_keys(claims: Claims) -> list[str]:
    """The lines of a target's table."""
    return [_key(name, _as_text(name, value)) for name, value in claims.items() if value]


def _as_text(name: str, value: Any) -> Any:
    """In a form that all three take."""
    match name:
        case "align" | "multiples":
            return value
        case "ranges":
            return {dim: ends if isinstance(ends, str) else range_text(ends) for dim, ends in value.items()}
        case "layouts":
            return {operand: ",".join(kinds) for operand, kinds in value.items()}
        case "shapes":
            return list(map(sizes_text, value))
    return ",".join(value)


def _flags(name: str, value: Any) -> Iterator[str]:
    if name == "layouts":
        yield from (f"--layout {operand}={kinds}" for operand, kinds in value.items())
    elif name == "shapes":
        yield from (f"--only-shape {shape}" for shape in value)
    else:
        flag = name if name == "values" else name.removesuffix("s")
        yield f"--{flag} {sizes_text(value) if isinstance(value, Mapping) else value}"


def _key(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{name} = {{ {', '.join(f'{key} = {json.dumps(each)}' for key, each in value.items())} }}"
    return f"{'only-shapes' if name == 'shapes' else name} = {json.dumps(value)}"


def combined(*each: Claims) -> Claims:
    """That leave only the cases which all of these do."""
    found: dict[str, Any] = {}
    for name, value in (pair for claims in each for pair in claims.items() if pair[1]):
        former = found.get(name)
        if former is None:
            found[name] = value
        elif name in _FOR_EACH_KEY:
            found[name] = former | {key: _FOR_EACH_KEY[name](former.get(key, x), x) for key, x in value.items()}
        else:
            found[name] = max(former, value) if name == "align" else [*former, *(x for x in value if x not in former)]
    return found
