"""The case file: a case, and the target that it was found in. docs/formats.md describes it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..properties.case import Case
from ..properties.domain import Domain
from ..reports.files import read_document, to_document
from ..targets.code import Code
from ..targets.reference import Reference
from ..targets.target import Target
from .finding import Finding

VERSION = 2


def to_text(finding: Finding) -> str:
    target = finding.target
    about = {
        "label": target.kernel.label,
        "kernel": _store(target.kernel),
        "setup": target.setup and (_store(target.setup) or "unnamed"),
        "domain": target.space.declared,
        "path": target.path,
        "mode": target.mode,
        "strict": target.strict,
        "total": target.total,
    }
    found = {"kind": finding.outcome.kind, "machine": finding.machine, "sanitizer": finding.sanitizer}
    return to_document("case", VERSION, {"case": finding.case.to_dict(), "target": about, "found": found})


def _store(code: Code) -> dict[str, Any] | None:
    return asdict(code.reference) if code.reference else None


@dataclass(frozen=True)
class Saved:
    case: Case
    target: Target
    device: str  # that the fault was found on
    sanitizer: str  # and the tool that it was found under, if any


def read(path: Path, kernel: Code | None = None, setup: Code | None = None) -> Saved:
    """Read a case file, with `kernel` and `setup` in place of those that it names. Raises ValueError."""
    body = read_document(path, "case", VERSION)
    try:
        case, about = Case.from_dict(body["case"]), body["target"]
        named = {key: _restore(about[key]) for key in ("kernel", "setup") if isinstance(about[key], dict)}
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
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it has no {error}") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None

    def choose(key: str, given: Code | None, flag: str) -> Code:
        if given:
            return given
        if key not in named:
            raise ValueError(f"the {key} of {path} had no name to import it by; give one with {flag}")
        reference = named[key]
        if Path(reference.location).is_absolute() and not Path(reference.location).is_file():
            raise ValueError(f"{path} names {reference.location}, which is not there; give {flag} FILE.py:FUNCTION")
        return Code(label if key == "kernel" else str(reference), reference)

    target = Target(
        kernel=choose("kernel", kernel, "--target"),
        setup=choose("setup", setup, "--setup") if setup or needs_setup else None,
        op=case.op,
        **({"strict": claims["strict"]} if kernel else claims),  # type: ignore[arg-type]
    )
    return Saved(case, target, device, tool)


def _restore(stored: dict[str, Any]) -> Reference:
    reference = Reference(**stored)
    names = [*reference.attribute.split("."), *dict(reference.keywords)]
    if not Path(reference.location).is_absolute():
        names += reference.location.split(".")
    if not all(name.isidentifier() for name in names) or not isinstance(reference.root, str):
        raise ValueError(f"{str(reference)!r} names no function")
    return reference
