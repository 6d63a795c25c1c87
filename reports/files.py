"""Versioned JSON files, written whole or not at all."""

import json
import os
import threading
from pathlib import Path
from typing import Any

FILES = {"json": "results.json", "markdown": "report.md", "html": "report.html", "junit": "junit.xml"}


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_native_id()}")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def to_document(kind: str, version: int, body: dict[str, Any]) -> str:
    return as_text({"format": f"gemmcheck-{kind}", "version": version, **body})


def as_text(document: dict[str, Any]) -> str:
    """The cases that have `passed` beside a fault are many, so they come last, with a line for each."""
    text = json.dumps({key: value for key, value in document.items() if key != "passed"}, indent=1)
    if lines := ",\n  ".join(dict.fromkeys(map(json.dumps, document.get("passed", ())))):
        text = text.removesuffix("\n}") + f',\n "passed": [\n  {lines}\n ]\n}}'
    return text + "\n"


def read_document(path: Path, kind: str, version: int) -> dict[str, Any]:
    """The body of a file of this kind, no newer than `version`. Raises ValueError, naming the cause."""
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: it is not JSON ({error})") from None
    found = data.pop("format", None) if isinstance(data, dict) else None
    if found != f"gemmcheck-{kind}":
        actual = f"its format is {found!r}" if found else 'it has no "format"'
        raise ValueError(f"{path} is not a gemmcheck {kind} file: {actual}")
    written = data.pop("version", None)
    if type(written) is not int or written < 1:
        raise ValueError(f"{path} is damaged: its version is {written!r}")
    if written > version:
        raise ValueError(
            f"{path} has format version {written}, and this gemmcheck reads up to {version}; upgrade gemmcheck"
        )
    return dict(data)
