"""A kernel as the text of one file, and faults as edits to that text."""

import re
from collections.abc import Iterable
from pathlib import Path

_IMPORT = re.compile(r"from \.(\w+) import (?:\([^)]*\)|.*)\n")


def edited_source(file: Path, edits: Iterable[tuple[str, str]]) -> str:
    """It holds the modules beside it that it imports too, so that an edit can reach them."""
    text = "\n\n".join(_IMPORT.sub("", module.read_text()) for module in dict.fromkeys(_modules(file)))
    for old, new in edits:
        if (count := text.count(old)) != 1:
            raise ValueError(f"an edit to {file.name} should find {old!r} once, but finds it {count} times")
        text = text.replace(old, new)
    return text


def _modules(file: Path) -> list[Path]:
    imported = [file.with_stem(name) for name in _IMPORT.findall(file.read_text())]
    return [*(module for each in imported for module in _modules(each)), file]
