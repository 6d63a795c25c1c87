"""What a report is made of, whatever its form. All text here is plain: each renderer escapes it."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from .measures import WrongMap
from .plots import Plot

T = TypeVar("T")
K = TypeVar("K")

_NUMBER = re.compile(r"(≤ ?|<)?[-+−]?[\d,.]+(e[-+]\d+)?%?|none|")


def printable(text: str, keep: str = "\n") -> str:
    """Text from a kernel or a user, with whatever could steer a terminal spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def of_the_first(columns: Mapping[str, Callable[[Any], object]]) -> dict[str, Callable[[Any], object]]:
    """Columns for a table whose lines are groups, from those of one member."""
    return {name: partial(lambda cell, group: cell(group[0]), cell) for name, cell in columns.items()}


@dataclass(frozen=True)
class Text:
    text: str
    items: list[str] = field(default_factory=list)  # a list beneath it


@dataclass(frozen=True)
class Code:
    text: str
    language: str = "text"


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[str]]

    @classmethod
    def of(cls, rows: Iterable[T], columns: Mapping[str, Callable[[T], object]]) -> "Table":
        """Columns with nothing to show are left out."""
        listed = list(rows)
        cells = {name: [printable(str(cell(row)), "") for row in listed] for name, cell in columns.items()}
        return cls({name: column for name, column in cells.items() if any(column)})

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.columns.values(), strict=True))

    @property
    def alignments(self) -> list[str]:
        return ["right" if all(map(_NUMBER.fullmatch, column)) else "left" for column in self.columns.values()]


class Grid(Table):
    """After its first column, each cell begins with a result."""


@dataclass(frozen=True)
class Plots:
    plots: list[Plot]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: "list[Block]"
    folded: bool = False
    page_only: bool = False  # too long for a terminal or a job summary


Block = Text | Code | Table | Plots | WrongMap | Section
