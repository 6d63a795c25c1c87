"""One kernel to verify: a right one, with the roundings and edits that make it a control or a fault."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..edits import edited_source

_KERNELS = Path(__file__).parent / "kernels"
_FILES = {"mx_mm": "scaled", "scaled_mm": "scaled"}


@dataclass(frozen=True)
class Entry:
    name: str
    part: str  # "reported", "fault" or "control"
    op: str
    spec: str
    dtype: str  # of the activations; in `mx_mm` and `scaled_mm`, of the output
    edits: tuple[tuple[str, str], ...] = ()
    file: str = ""  # in kernels/, if it is not the op's usual one
    rounds: str = ""  # the stages that are rounded to 16 bits
    precision: str = ""
    witness: str = ""  # how an input that shows the fault differs from the tests' usual one
    condition: str = ""  # under which a reported fault truly shows

    @property
    def terms(self) -> dict[str, str]:
        given = dict(term.partition("=")[::2] for term in self.spec.split(",") if term)
        return {"out_dtype": self.dtype, **given} if self.op in _FILES else given

    def source(self) -> str:
        """One file, with a function that has the op's name."""
        text = edited_source(_KERNELS / f"{self.file or _FILES.get(self.op, self.op)}.py", self.edits)
        return f"{text}\n\nTERMS.update({self.terms})\nROUNDS.update({self.rounds.split()})\n"

    def flags(self) -> list[str]:
        """Those of `gemmcheck verify`. The kernels read ids and tables through the host, so no graph can hold them."""
        spec = ",".join(f"{name}={value}" if value else name for name, value in self.terms.items())
        dtype = {"mx_mm": "", "scaled_mm": "e4m3"}.get(self.op, self.dtype)
        flags = {"op": self.op, "spec": spec, "dtype": dtype, "precision": self.precision, "without": "graph"}
        return [f"--{name}={value}" for name, value in flags.items() if value]

    def mended(self) -> "Entry":
        return self if self.part == "control" else replace(self, part="control", edits=(), condition="")
