"""The lines of a reproducer that choose its device, load the kernel and run its setup."""

import symtable
from dataclasses import dataclass

from ..targets.adapter import adapter_source, setup_source
from ..targets.code import Code
from ..targets.reference import Reference
from ..targets.target import Target
from ..triage.finding import Finding
from .building import as_keywords


@dataclass(frozen=True)
class Loading:
    lines: list[str]
    expression: str = "None"
    keywords: str = ""  # that every call is given

    @property
    def bound(self) -> "Loading":
        """With the keywords in the expression."""
        if not self.keywords:
            return self
        return Loading(["import functools", *self.lines], f"functools.partial({self.expression}, {self.keywords})")


def load(name: str, code: Code) -> Loading:
    if code.source:
        return Loading(*code.source)
    if code.reference:
        return Loading(*code.reference.source(), as_keywords(code.reference.keywords))
    return Loading([f"raise SystemExit({f'Define {name} here: no source was found for {code.label}'!r})"])


def load_briefly(target: Target) -> Loading:
    """The kernel, once its setup has run. A short adapter or setup is written out."""
    kernel, setup = _briefly("kernel", target.kernel), target.setup
    if not target.kernel.source and (own := target.kernel.reference) and (lines := adapter_source(own)):
        kernel = Loading(lines, own.attribute, kernel.keywords)
    if not setup:
        return kernel
    if setup.source or not setup.reference or not (lines := setup_source(setup.reference)):
        loading = _briefly("setup", setup)
        lines = [*loading.lines, f"{loading.expression}({loading.keywords})"]
    return Loading([*kernel.lines, *lines], kernel.expression, kernel.keywords)


def _briefly(name: str, code: Code) -> Loading:
    loading = load(name, code)
    if code.source or not code.reference or not loading.expression.startswith("sys.modules["):
        return loading
    return Loading(*code.reference.source(by_name=True), loading.keywords)


def from_the_interpreter(finding: Finding, *names: str) -> list[str]:
    """The one import of gemmcheck, which must come before Triton's."""
    *path, _ = Reference("gemmcheck.interpreter", "DEVICE").source(by_name=True)[0]
    traced = "mend_tracing" in finding.outcome.repairs
    line = f"from gemmcheck.interpreter import {', '.join(['DEVICE', *['allow_compile'] * traced, *names])}"
    if finding.outcome.seen_exactly:
        lines = ["import os", 'os.environ["TRITON_INTERPRET"] = "1"  # only the interpreter shows each access', line]
    else:
        lines = [f'{line}  # for Triton\'s interpreter; on a GPU, DEVICE = "cuda" will do']
    return [*path, *lines, *["allow_compile()"] * traced]


def device_of(finding: Finding) -> str:
    """Of a fault that was not found under the interpreter."""
    return f"cuda:{card}" if (card := finding.case.way.card) else finding.machine["device"]


def bound_by(source: str) -> set[str]:
    symbols = symtable.symtable(source, "<reproducer>", "exec").get_symbols()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


def without_repeats(lines: list[str]) -> list[str]:
    """Of imports, and of additions to the path."""
    once = ("import ", "from ", "sys.path.insert(")
    return [line for at, line in enumerate(lines) if not (line.startswith(once) and line in lines[:at])]
