"""The form of a fault's message: a title, and then rows that each have a name."""

import re
import textwrap
from collections.abc import Iterable

_MARGIN = " " * 15


def as_rows(rows: Iterable[tuple[str, str]]) -> str:
    """Those with no text are left out."""
    return "\n".join(f"  {name + ':':<12} {textwrap.indent(text, _MARGIN).lstrip()}" for name, text in rows if text)


def row_of(message: str, name: str) -> str:
    found = _find(message, name)
    return found[1].replace(f"\n{_MARGIN}", "\n") if found else ""


def with_row(message: str, name: str, text: str) -> str:
    """In place of the row of that name, or else at the end."""
    found, row = _find(message, name), as_rows([(name, text)])
    return message[: found.start()] + row + message[found.end() :] if found else f"{message}\n{row}"


def _find(message: str, name: str) -> re.Match[str] | None:
    return re.search(rf"^  {re.escape(name)}: *(.*(?:\n{_MARGIN}.*)*)", message, re.MULTILINE)
