"""The folder that a run would have written to, had its flags and its pyproject.toml been in order."""

import os
import re
from pathlib import Path

from ..settings import Settings
from ..targets.project import FILE, find_project, project_root

_OUT = re.compile(r"""^[^#\n]*?(?<![\w-])out["']?\s*=\s*["']([^"'\n\0]+)""", re.IGNORECASE | re.MULTILINE)


def intended_folder(given: str | os.PathLike[str] | None, start: Path) -> Path:
    """`given` is what the user named, if anything; `start` is where the search for a project begins."""
    return Path(os.path.expanduser((_of_project(start) or Settings.out) if given is None else given))


def _of_project(start: Path) -> Path | None:
    try:
        return find_project(start).settings.get("out")
    except ValueError:
        root = project_root(start) or start
    # It may not even be TOML, and the name of our table may be what is wrong with it.
    tables = re.split(r"(?m)^(?=[ \t]*\[)", (root / FILE).read_text(encoding="utf-8", errors="replace"))
    named = (found[1] for table in tables if "gem" in table.lower() and (found := _OUT.search(table)))
    return next((root / os.path.expanduser(out.replace("\\", "/")) for out in named), None)
