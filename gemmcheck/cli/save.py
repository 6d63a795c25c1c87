"""`gemmcheck save`."""

import os
from argparse import Namespace

from ..reports.blocks import printable
from ..run.check import settings_here
from ..triage import saved


def save(arguments: Namespace) -> int:
    settings = settings_here()
    given = {"reason": arguments.known, "when": arguments.when, "link": arguments.link}
    known = {key: text for key, text in given.items() if text is not None}
    path, entry = saved.save(arguments.case, settings.root / settings.cases, settings.root, known)
    if entry.known:
        what = f"a known fault of {entry.name}. Runs replay it, and search only outside: {entry.known.when}"
    else:
        what = f"a regression test of {entry.name}. Runs replay it first."
    print(printable(f"{os.path.relpath(path)} is {what}\nCommit that file."))
    return 0
