"""The faults and the controls, and the source of each."""

import tomllib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..edits import edited_source

DTYPES = ("fp32", "bf16", "fp16")
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Entry:
    name: str
    kernel: str
    inputs: str
    differentiable: bool
    dtype: str
    part: str = "control"  # or where the fault is: "forward" or "backward"
    old: str = ""
    new: str = ""

    def source(self) -> str:
        """One file with `fused` and `plain`."""
        edits = [] if self.part == "control" else [(self.old, self.new)]
        return edited_source(_HERE / "kernels" / f"{self.kernel}.py", edits)


def _entries() -> Iterator[Entry]:
    for kernel, table in tomllib.loads((_HERE / "faults.toml").read_text()).items():
        shared = kernel, table["inputs"], "backward" in table
        for dtype in DTYPES:
            yield Entry(f"{kernel}.control.{dtype}", *shared, dtype)
        for part in ("forward", "backward"):
            for fault, edit in table.get(part, {}).items():
                name = f"{kernel}.{part}.{fault}"
                dtype = edit.get("dtype", DTYPES[zlib.crc32(name.encode()) % len(DTYPES)])
                yield Entry(name, *shared, dtype, part, edit["old"], edit["new"])


ENTRIES = {entry.name: entry for entry in _entries()}
