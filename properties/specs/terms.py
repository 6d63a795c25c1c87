"""The terms of a spec, as a preset of several stages reads them. What it reads makes up its name."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ...oracles.formats import format_of
from ...oracles.spelling import did_you_mean
from ..checks import check_choice


class Terms:
    """Each method raises ValueError if its term has a bad value."""

    def __init__(self, preset: str, given: Mapping[str, str]) -> None:
        self.preset, self._given = preset, dict(given)
        self._read: dict[str, str] = {}  # the usual spelling of each; empty where it is as by default

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def rename(self, old: str, new: str, pattern: str) -> None:
        if old in self._given:
            value = pattern.format(self._given.pop(old))
            if self._given.setdefault(new, value) != value:
                raise ValueError(f"{old} does not go with {new}={self._given[new]}; keep one")

    def switch(self, name: str) -> bool:
        check_switch(name, self._given.get(name, ""))
        self._read[name] = name * (name in self)
        return name in self

    def choice(self, name: str, options: Iterable[str]) -> str:
        """The first is the default."""
        default, *_ = options = list(options)
        value = check_choice(f"{name} of {self.preset}", self._given.get(name, default).replace("-", "_"), options)
        self._read[name] = f"{name}={value}" * (value != default)
        return value

    def several(self, name: str, read: Callable[[str], tuple[Any, ...]], *, alone: bool = False) -> tuple[Any, ...]:
        """None, if the term is left out; or if it may stand `alone`, and does."""
        if self._given.get(name) == "" and not alone:
            raise ValueError(f"{name} needs a value; docs/quantised.md lists them")
        values = read(self._given[name]) if self._given.get(name) else ()
        self._read[name] = term_for(name, values) if values else name * (name in self)
        return values

    def dtypes(self, name: str, allowed: Iterable[str]) -> tuple[str, ...]:
        return self.several(name, lambda text: read_dtypes(name, text, tuple(allowed)))

    def limit(self, name: str) -> float | None:
        found = self.several(name, lambda text: read_numbers(name, text), alone=True)
        if name in self and (len(found) != 1 or found[0] <= 0):
            raise ValueError(f"{name} needs one positive number, as in {name}=7")
        return found[0] if found else None

    @property
    def name(self) -> str:
        """Of the op, once all is read. The same op gets the same name, however it was put."""
        whole = "+".join(filter(None, [self.preset, *self._read.values()]))
        for name in (x for x in self._given if x not in self._read):
            hint, own = did_you_mean(name, self._read), ", ".join(self._read)
            raise ValueError(f"{name} is no term of {whole}; {hint}that takes {own}")
        return whole


def check_switch(name: str, value: str) -> None:
    if value not in ("", "true"):
        raise ValueError(f"{name}={value} is no term; say {name} alone, or leave it out")


def read_dtypes(name: str, text: str, allowed: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(check_choice(name, format_of(word).name, allowed) for word in text.split("/")))


def read_numbers(name: str, text: str) -> tuple[float, ...]:
    words = text.split("/")
    if not all(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", x) and math.isfinite(float(x)) for x in words):
        raise ValueError(f"{name} is {text}, but should be a number, or several as in {name}=0/1")
    return tuple(dict.fromkeys(map(float, words)))


def term_for(name: str, values: object) -> str:
    def text(value: object) -> str:
        return "x".join(map(str, value)) if isinstance(value, tuple) else str(value).removesuffix(".0")

    return f"{name}={'/'.join(map(text, values)) if isinstance(values, tuple | list) else values}"
