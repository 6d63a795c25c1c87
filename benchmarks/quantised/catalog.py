"""Every entry, by part."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

from .entry import Entry
from .reported import REPORTS

DTYPES = ("bf16", "fp16")


def _entries(file: str, part: str) -> Iterator[Entry]:
    for title, table in tomllib.loads(Path(__file__).with_name(file).read_text()).items():
        for index, (name, given) in enumerate(table.items()):
            edits = [(given.pop("old"), given.pop("new"))] if "old" in given else given.pop("edits", [])
            fields = {"spec": "", "dtype": DTYPES[index % len(DTYPES)], **given}
            yield Entry(f"{title}.{name}", part, title, edits=tuple(map(tuple, edits)), **fields)


PARTS = {
    "reported": [report.entry for report in REPORTS],
    "faults": list(_entries("faults.toml", "fault")),
    "controls": list(_entries("controls.toml", "control")),
}
