"""The case file: a case, and the target that it was found in. docs/reports.md describes it."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..outcome import Kind, Outcome
from ..properties.case import Case
from ..properties.checks import check_choice
from ..properties.domain import Domain
from ..properties.formula import Formula
from ..reports.files import as_text, read_document, to_document
from ..targets.builtin import why_unavailable
from ..targets.code import Code
from ..targets.reference import Reference
from ..targets.target import Target
from .finding import Finding
from .message import describe_briefly

VERSION = 5
CODES = ("kernel", "setup", "reference")  # the keys of its target that name code
_MOST_PASSED = 10_000


def to_text(finding: Finding) -> str:
    target = finding.target
    about = {
        "label": target.kernel.label,
        "name": target.name,
        "kernel": _store(target.kernel),
        "setup": target.setup and (_store(target.setup) or "unnamed"),
        "domain": target.space.declared,
        "path": target.path,
        "mode": target.mode,
        "strict": target.strict,
        "total": target.total,
    }
    about |= {"reference": _store(target.reference) or "unnamed"} if target.reference else {}
    found = {"kind": finding.outcome.kind, "machine": finding.machine, "sanitizer": finding.sanitizer}
    found |= {"error": error_of(finding.outcome), "when": finding.known_when}
    return to_document("case", VERSION, {"case": finding.case.to_dict(), "target": about, "found": found})


def with_passed(text: str, passed: Iterable[Case]) -> str:
    """A case file that also holds these cases, which passed in the run that found its fault."""
    return as_text(json.loads(text) | {"passed": [case.to_dict() for case in passed]})


def error_of(outcome: Outcome) -> str:
    """The class of the exception, if it was one."""
    return re.split("[ :]", outcome.where)[0] if outcome.kind is Kind.EXCEPTION else ""


def _store(code: Code) -> dict[str, Any] | None:
    return asdict(code.reference) if code.reference else None


@dataclass(frozen=True)
class KnownFault:
    when: str
    reason: str
    link: str = ""


@dataclass(frozen=True)
class Entry:
    """What a search needs of a file in a project's folder of saved cases."""

    file: str
    name: str  # of its target
    case: Case
    kind: str
    device: str
    sanitizer: str
    known: KnownFault | None
    error: str = ""
    passed: tuple[Case, ...] = ()  # beside a known fault
    kernel: Reference | None = None
    foreign: str = ""  # why it is another kernel's, though it has this target's name


@contextmanager
def _reading(path: Path) -> Iterator[dict[str, Any]]:
    body = read_document(path, "case", VERSION)
    try:
        yield body
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it has no {error}") from None
    except (AttributeError, TypeError, ValueError, RecursionError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def read_entry(path: Path) -> Entry:
    """Raises ValueError."""
    with _reading(path) as body:
        for key in body:
            check_choice("key", key, ("known", "case", "target", "found", "passed"))
        case, found = Case.from_dict(body["case"]), body["found"]
        known = None if body.get("known") is None else known_fault(body["known"], case)
        about = str(found["kind"]), str(found["machine"]["device"]), str(found.get("sanitizer", ""))
        if len(passed := body.get("passed", ())) > _MOST_PASSED:
            raise ValueError(f"it lists {len(passed):,} cases that passed, but the most is {_MOST_PASSED:,}")
        passed = tuple(map(Case.from_dict, passed)) if known else ()
        target = body["target"]
        kernel = _restore(target["kernel"], path) if isinstance(target.get("kernel"), dict) else None
        name, error = str(target.get("name", "")), str(found.get("error", ""))
        return Entry(os.path.relpath(path), name, case, *about, known, error, passed, kernel)


def known_fault(given: Mapping[str, object], case: Case) -> KnownFault:
    """Raises ValueError unless it has a reason, and a condition that holds of the case."""
    for key, text in given.items():
        if not isinstance(text, str):
            raise ValueError(f"the {key} of a known fault is {text!r}, but should be text")
        check_choice("key of a known fault", key, ("when", "reason", "link"))
    known = KnownFault(*(str(given.get(key, "")).strip() for key in ("when", "reason", "link")))
    if not known.reason:
        raise ValueError("a known fault needs a reason")
    if not Formula(known.when, case.spec).holds(case):
        raise ValueError(f"the condition {known.when!r} does not hold of the case itself: {describe_briefly(case)}")
    return known


@dataclass(frozen=True)
class Saved:
    case: Case
    target: Target
    device: str  # that the fault was found on
    sanitizer: str  # and the tool that it was found under, if any


def read(path: Path, kernel: Code | None = None, setup: Code | None = None, reference: Code | None = None) -> Saved:
    """Read a case file, with any code that is given in place of those that it names. Raises ValueError."""
    with _reading(path) as body:
        case, about = Case.from_dict(body["case"]), body["target"]
        stored = {"kernel": about["kernel"], **about}
        named = {key: _restore(stored[key], path) for key in CODES if isinstance(stored.get(key), dict)}
        label, needs_setup = str(about["label"]), about["setup"] is not None
        claims = {
            "domain": Domain(**about["domain"]),
            "path": str(about["path"]),
            "mode": str(about["mode"]),
            "strict": bool(about["strict"]),
            "total": bool(about.get("total", about["strict"])),  # in version 1, one key said both
        }
        device = str(body["found"]["machine"]["device"])
        tool = str(body["found"].get("sanitizer", ""))

    def choose(key: str, given: Code | None, flag: str) -> Code:
        if given:
            return given
        if key not in named:
            raise ValueError(f"the {key} of {path} had no name to import it by; give one with {flag}")
        where = named[key]
        if Path(where.location).is_absolute() and not Path(where.location).is_file():
            raise ValueError(f"{path} names {where.location}, which is not there; give {flag} FILE.py:FUNCTION")
        return Code(label if key == "kernel" else str(where), where)

    target = Target(
        kernel=choose("kernel", kernel, "--target"),
        setup=choose("setup", setup, "--setup") if setup or needs_setup else None,
        op=case.op,
        reference=choose("reference", reference, "--reference") if case.spec.is_function else None,
        unavailable=None if kernel else why_unavailable(named["kernel"]),
        **({"strict": claims["strict"]} if kernel else claims),  # type: ignore[arg-type]
    )
    return Saved(case, target, device, tool)


def _restore(stored: dict[str, Any], path: Path) -> Reference:
    reference = Reference(**stored)
    # In a saved case, files are named from its own folder.
    if reference.location.startswith("."):
        reference = replace(reference, location=os.path.abspath(path.parent / reference.location))
    if str(reference.root).startswith("."):
        reference = replace(reference, root=os.path.abspath(path.parent / reference.root))
    names = [*reference.attribute.split("."), *dict(reference.keywords)]
    if not Path(reference.location).is_absolute():
        names += reference.location.split(".")
    if not all(name.isidentifier() for name in names) or not isinstance(reference.root, str):
        raise ValueError(f"{str(reference)!r} names no function")
    return reference
