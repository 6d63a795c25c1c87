"""The folder of saved cases: regression tests, and known faults."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..properties.case import Case
from ..properties.ops import Op
from ..reports.files import read_document, to_document, write_atomically
from ..targets.code import Code
from ..targets.reference import Reference, is_installed
from ..targets.target import Target
from . import casefile
from .casefile import Entry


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


def entries_of(target: Target, entries: list[Entry]) -> Iterator[Entry]:
    """A case stays a target's when parameters are pinned or set free.

    Those of another file with the same name are `foreign`: they excuse nothing, and are only reported.
    """
    op = target.space.op
    for entry in entries:
        if replace(entry.case.spec, name=op.name, pins=op.pins) != op:
            continue
        if _is_the_same_kernel(entry, target):
            passed = tuple(filter(None, (_as_a_case_of(op, case) for case in entry.passed)))
            yield replace(entry, case=_as_a_case_of(op, entry.case) or entry.case, passed=passed)
        elif entry.name == target.name:
            theirs, ours = (os.path.relpath(str(_file_of(x))) for x in (entry.kernel, target.kernel.reference))
            reason = f"it was saved for {theirs}, not {ours}; if they are one kernel, change its target.kernel.location"
            yield replace(entry, known=None, passed=(), foreign=reason)


def _as_a_case_of(op: Op, case: Case) -> Case | None:
    """None if it has a dtype that the op has lost, and so lies outside every domain."""
    with suppress(ValueError):
        return replace(case, op=op.name, before=tuple(replace(call, op=op.name) for call in case.before))
    return None


def _is_the_same_kernel(entry: Entry, target: Target) -> bool:
    """Two files may have one module name. And one file has two, by its path from the project's root and by import."""
    theirs, ours = _file_of(entry.kernel), _file_of(target.kernel.reference)
    if entry.name == target.name:
        return not (theirs and ours) or theirs == ours or _named_anew(entry)
    ends_alike = f".{entry.name}".endswith(f".{target.name}") or f".{target.name}".endswith(f".{entry.name}")
    return ends_alike and theirs is not None and theirs == ours


def _named_anew(entry: Entry) -> bool:
    """Whether its user has given it to a kernel in another module, by editing its name."""
    assert entry.kernel
    stem = Path(entry.kernel.location).stem if os.path.isabs(entry.kernel.location) else entry.kernel.location
    return stem != "__init__" and not f".{entry.name.partition(':')[0]}".endswith(f".{stem}")


def _file_of(reference: Reference | None) -> Path | None:
    """That of its module, if that is there and is not installed. Nothing is imported."""
    if reference is None:
        return None
    paths = [Path(reference.location)]
    if not paths[0].is_absolute():
        stems = (Path(folder, *reference.location.split(".")) for folder in (reference.root, *sys.path))
        paths = [path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py"))]
    found = next((path.resolve() for path in paths if path.is_file()), None)
    return None if is_installed(str(found)) else found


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
    else:
        body.pop("passed", None)
    target = body["target"]
    if not entry.name:
        loaded = casefile.read(source).target
        target["name"] = name_for(loaded.kernel, loaded.setup, root)
    for reference in (target[key] for key in casefile.CODES if isinstance(target.get(key), dict)):
        _relocate(reference, source.parent, destination.parent)
    destination.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(destination, to_document("case", casefile.VERSION, body))
    return destination, casefile.read_entry(destination)


def _relocate(reference: dict[str, Any], old: Path, new: Path) -> None:
    """Name files from the case's own folder, so that it replays in any clone."""
    for key in ("location", "root"):
        if re.match(r"/|\.\.?/", reference.get(key, "")):
            reference[key] = os.path.join(os.curdir, os.path.relpath(old / reference[key], new))
