"""A report's blocks as text for a terminal, and as Markdown."""

import html
import re
import textwrap
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from . import maps
from .blocks import Block, Code, Section, Table, Text, printable
from .measures import WrongMap

# So that a job summary stays far below the megabyte that GitHub shows.
_FOLDED_FROM, _MOST_ROWS, _MOST_ITEMS, _MOST_CHARACTERS = 25, 200, 40, 4000
# Words that no dialect of Markdown makes anything of. All else goes in a code span.
_INERT = re.compile(r"([^\W_]|(?<=[^\W_])_+(?=[^\W_])|<(?=[ \d])|[ .,;:%()=>/+'?×≤≥≠·√³¹−-])*")
_MARKUP = re.compile(r"^([-+]\s|>|\d+[.)]\s|[-= ]+$)|://|www\.|:\w+:")


def as_terminal(blocks: Sequence[Block]) -> str:
    return printable("\n\n".join(filter(None, _terminal(blocks, "="))))


def _terminal(blocks: Sequence[Block], rule: str) -> Iterator[str]:
    for block in blocks:
        match block:
            case Section(title, inner, page_only=False):
                yield f"{title}\n{rule * len(title)}"
                yield from _terminal(inner, "-")
            case Text(text, items):
                yield "\n".join([text, *("  " + item.replace("\n", "\n    ") for item in items)])
            case Code(text):
                yield text
            case Table(columns) if columns:
                yield tabulate(columns, headers="keys", disable_numparse=True, colalign=block.alignments)
            case WrongMap():
                yield f"{maps.caption(block)}\n{textwrap.indent(maps.as_text(block), '  ')}"


def as_markdown(blocks: Sequence[Block], *, whole: bool = False) -> str:
    """Unless `whole`, what is long is cut short."""
    return "\n\n".join(_markdown(blocks, 2, whole, False)) + "\n"


def _markdown(blocks: Sequence[Block], level: int, whole: bool, folded: bool) -> Iterator[str]:
    for block in blocks:
        match block:
            case Section(title, inner, folded=True, page_only=False):
                yield from _folded(title, _markdown(inner, level + 1, whole, True))
            case Section(title, inner, page_only=False):
                yield f"{'#' * level} {_inline(title)}"
                yield from _markdown(inner, level + 1, whole, folded)
            case Text(text, items):
                yield _inline(text)
                more = [f"and {len(items) - _MOST_ITEMS} more"] * (len(items) > _MOST_ITEMS)
                yield from ["\n".join(f"- {_inline(x)}" for x in (*items[:_MOST_ITEMS], *more))] if items else []
            case Code(text, language):
                yield _fenced(text if whole else _cut(text), language)
            case Table(columns) if columns:
                rows = len(block.rows)
                yield from _table(block) if folded or rows < _FOLDED_FROM else _folded(f"{rows} lines", _table(block))
            case WrongMap():
                yield from (_inline(maps.caption(block)), _fenced(maps.as_text(block), "text"))


def _table(table: Table) -> Iterator[str]:
    lines = (tuple(table.columns), *table.rows[:_MOST_ROWS])
    headings, *rows = ([_inline(cell).replace("|", "\\|") for cell in line] for line in lines)
    yield tabulate(rows, headings, "pipe", disable_numparse=True, colalign=table.alignments)
    if len(table.rows) > _MOST_ROWS:
        yield f"report.html has {len(table.rows) - _MOST_ROWS} more lines."


def _folded(title: str, parts: Iterator[str]) -> Iterator[str]:
    yield from (f"<details><summary>{html.escape(printable(title, ''))}</summary>", *parts, "</details>")


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"


def _inline(text: str) -> str:
    line = _cut(" ".join(printable(text).split()))
    if _INERT.fullmatch(line) and not _MARKUP.search(line):
        return line
    ticks = _more_ticks(line, 1)
    return f"{ticks} {line} {ticks}" if len(ticks) > 1 else f"`{line}`"


def _fenced(text: str, language: str) -> str:
    fence = _more_ticks(text, 3)
    return "\n".join([fence + language, printable(text, "\n\t").rstrip("\n"), fence])


def _more_ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
