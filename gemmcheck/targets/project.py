"""The `[tool.gemmcheck]` table of a pyproject.toml. docs/ci.md describes it."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..properties.checks import check_choice
from ..settings import Settings
from .misplaced import misplaced

FILE = "pyproject.toml"

_Kind = tuple[str, tuple[type, ...]]
_TEXT: _Kind = "text in quotes", (str,)
_WORDS: _Kind = "text or a list", (str, list)
_TABLE: _Kind = "a table, as { k = ... }", (dict,)
_ANY_FORM: _Kind = "text, a list or a table", (str, list, dict)
_WHOLE: _Kind = "a whole number", (int,)
_SECONDS: _Kind = "a number of seconds", (int, float)

_SETTINGS = {
    **dict.fromkeys(("device", "profile", "out", "cases", "sanitize"), _TEXT),
    "seed": _WHOLE,
    "timeout": _SECONDS,
    "budget": _SECONDS,
    "targets": ("a table of named targets", (dict,)),
}
_TARGET = {
    **dict.fromkeys(("kernel", "op", "reference", "setup", "against", "calls", "profile"), _TEXT),
    **dict.fromkeys(("inputs", "precision", "dtypes", "without", "values"), _WORDS),
    **dict.fromkeys(("layouts", "multiples", "ranges"), _TABLE),
    **dict.fromkeys(("spec", "shapes", "only-shapes"), _ANY_FORM),
    "align": _WHOLE,
    "timeout": _SECONDS,
    **dict.fromkeys(("strict", "backward"), ("true or false", (bool,))),
}
_PATHS = ("out", "cases", "kernel", "reference", "setup", "against", "calls")


@dataclass(frozen=True)
class Project:
    root: Path
    settings: dict[str, Any] = field(default_factory=dict)  # keywords of `Settings`
    targets: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def file(self) -> Path:
        return self.root / FILE

    def about(self, target: str) -> Any:
        """Within this, a ValueError says which target it is about."""
        return _located(f"{self.file}, target {target}")


def project_root(start: Path) -> Path | None:
    return next((folder for folder in (start, *start.parents) if (folder / FILE).is_file()), None)


def find_project(start: Path) -> Project:
    """That of the nearest pyproject.toml, from a folder upward. Raises ValueError, naming the key or value at fault."""
    root = project_root(start)
    if root is None:
        return Project(start, {"root": start})
    with _located(str(root / FILE)):
        document = tomllib.loads((root / FILE).read_text(encoding="utf-8-sig"))
        if name := next(misplaced(document, _SETTINGS), None):
            raise ValueError(
                f"gemmcheck does not read the table [{name}]; name it [tool.gemmcheck], "
                "or [tool.gemmcheck.targets.NAME] for a target"
            )
        tools = document.get("tool")
        settings = _checked("[tool.gemmcheck]", tools.get("gemmcheck", {}) if type(tools) is dict else {}, _SETTINGS)
        settings["root"] = root
        targets = {name: _checked(f"target {name}", x, _TARGET) for name, x in settings.pop("targets", {}).items()}
        for name, target in targets.items():
            if missing := [
                key for key in ("kernel", "op") if key not in target and not (key == "op" and "reference" in target)
            ]:
                raise ValueError(f"target {name} has no {' and no '.join(missing)}")
        settings |= {"out": root / Path(settings["out"]).expanduser()} if "out" in settings else {}
        anywhere: dict[str, Any] = {"device": "cuda"}  # whether this machine has a card is no error of the file's
        Settings(**anywhere | settings)
    return Project(root, settings, targets)


def _checked(where: str, table: object, kinds: Mapping[str, _Kind]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"{where} is {table!r}, but should be a table, as in [tool.gemmcheck.targets.NAME]")
    checked = {}
    for given, value in table.items():
        key = given.lower().replace("_", "-")
        if key not in kinds and key in (*_TARGET, *_SETTINGS):
            home = "[tool.gemmcheck.targets.NAME]" if key in _TARGET else "[tool.gemmcheck]"
            raise ValueError(f"{given} is in {where}, but belongs in {home}")
        if key.replace("-", "_") in checked:
            raise ValueError(f"{where} has {key} twice, once as {given}; spell it one way")
        description, types = kinds[check_choice(f"key of {where}:", key, kinds)]
        if type(value) not in types:
            raise ValueError(f"{given} of {where} is {value!r}, but should be {description}")
        if key in _PATHS and not value.isprintable():
            raise ValueError(f"{given} of {where} is {value!r}: a backslash is an escape there; write / instead")
        checked[key.replace("-", "_")] = value.replace("\\", "/") if key in _PATHS else value
    return checked


@contextmanager
def _located(where: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise ValueError(f"{where} is not UTF-8, as TOML must be; save it in that encoding") from None
    except RecursionError:
        raise ValueError(f"{where} is nested too deeply to read") from None
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
