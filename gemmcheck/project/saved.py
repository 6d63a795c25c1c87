"""The folder of saved cases: regression tests, and known faults."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..faults import casefile
from ..faults.casefile import Entry
from ..properties.ops import Op
from ..reports.files import read_document, to_document, write_atomically
from ..targets.code import Code
from ..targets.reference import Reference


def name_for(kernel: Code, setup: Code | None, root: Path, test: str = "") -> str:
    """What saved cases know a target by: the same on any machine, and whether it is named by file or by module."""
    if kernel.reference is None:
        unnamed = kernel.label.endswith("<lambda>") and kernel.source
        return test or (kernel.label.replace("<lambda>", unnamed[1]) if unnamed else kernel.label)
    return " after ".join(_dotted(code.reference, root) for code in (kernel, setup) if code and code.reference)


def _dotted(reference: Reference, root: Path) -> str:
    module = reference.location
    if os.path.isabs(module):
        path = Path(module).with_suffix("")
        top = next(folder for folder in path.parents if not (folder / "__init__.py").is_file())
        alone = top == path.parent and path.is_relative_to(root)
        module = ".".join(path.relative_to(root if alone else top).parts).removesuffix(".__init__")
    keywords = ", ".join(f"{name}={value!r}" for name, value in sorted(reference.keywords.items()))
    return f"{module}:{reference.attribute}{f'({keywords})' * bool(keywords)}"


def entries_in(folder: Path) -> list[Entry]:
    """Raises ValueError if one is damaged."""
    return [casefile.read_entry(path) for path in sorted(folder.rglob("*.json"))]


def entries_of(name: str, op: Op, entries: list[Entry]) -> Iterator[Entry]:
    """A case stays a target's when parameters are pinned or set free."""
    for entry in entries:
        # A lone module's name starts from the project's root if it is named by its file.
        same = f".{entry.name}".endswith(f".{name}") or f".{name}".endswith(f".{entry.name}")
        if same and replace(entry.case.spec, name=op.name, pins=op.pins) == op:
            try:
                before = tuple(replace(call, op=op.name) for call in entry.case.before)
                yield replace(entry, case=replace(entry.case, op=op.name, before=before))
            except ValueError:  # it has a dtype that the op has lost, and so lies outside every domain
                yield entry


def save(source: Path, folder: Path, root: Path, known: Mapping[str, str]) -> tuple[Path, Entry]:
    """Copy a fault's case into the folder: as a known fault, if anything is given for one. Raises ValueError."""
    entry, body = casefile.read_entry(source), read_document(source, "case", casefile.VERSION)
    within = source.resolve().is_relative_to(folder.resolve())
    destination = source if within else folder / f"{source.stem}.json"
    former = casefile.read_entry(destination).known if destination.exists() else None
    if former and not (known or within):
        raise ValueError(f"{destination} is a known fault; to make it a regression test, save that file itself")

    body.pop("known", None)
    if known:
        given = (asdict(former) if former else {"when": body["found"].get("when", "")}) | dict(known)
        if not given["when"]:
            raise ValueError(f"{source} records no condition; give one, as in --when 'k % 16 != 0'")
        body = {"known": asdict(casefile.known_fault(given, entry.case))} | body
    target = body["target"]
    if not entry.name:
        loaded = casefile.read(source).target
        target["name"] = name_for(loaded.kernel, loaded.setup, root)
    for reference in (target[key] for key in ("kernel", "setup") if isinstance(target[key], dict)):
        _relocate(reference, source.parent, destination.parent)
    destination.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(destination, to_document("case", casefile.VERSION, body))
    return destination, casefile.read_entry(destination)


def _relocate(reference: dict[str, Any], old: Path, new: Path) -> None:
    """Name files from the case's own folder, so that it replays in any clone."""
    for key in ("location", "root"):
        if re.match(r"/|\.\.?/", reference.get(key, "")):
            reference[key] = os.path.join(os.curdir, os.path.relpath(old / reference[key], new))
