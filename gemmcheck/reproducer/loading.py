"""The lines of a reproducer that choose its device, load the kernel and run its setup."""

import symtable
from dataclasses import dataclass

from ..targets.adapter import adapter_source, setup_source
from ..targets.code import Code
from ..targets.reference import Reference
from ..triage.finding import Finding
from .building import as_keywords, variable

IMPORT_OF_OUR_PIN = "from gemmcheck.impl.frame.tuning import PIN"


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


def load_briefly(finding: Finding, device: str) -> Loading:
    """The kernel, once its setup has run. A short adapter or setup is written out."""
    loading = _with_its_setup(finding)
    lines, expression = as_a_function(finding, loading.expression, device)
    return Loading([*loading.lines, *lines], expression, loading.keywords)


def unnamed_module(finding: Finding) -> Loading | None:
    use = finding.module
    return Loading([*use.lines], use.instance) if use and use.instance else None


def as_a_function(finding: Finding, kernel: str, device: str) -> tuple[list[str], str]:
    """Statements and an expression, by which a Module takes its inputs and then its parameters."""
    if not (use := finding.module):
        return [], kernel
    case, op = finding.case, finding.case.spec
    made = kernel if use.arguments is None else f"{kernel}({use.arguments})"
    if use.has_buffers:
        dtypes = [case.torch_dtype(x) for x in case.operands if x.name in op.positional and not case.format(x).integer]
        made += f".to({', '.join([device, *(f'torch.{x}' for x in dtypes[-1:])])})"
    lines = [*(() if use.instance else use.lines), f"module = {made}"]
    if not op.parameters:
        return lines, "module"
    names, count = [*map(variable, op.positional)], len(op.positional) - op.parameters
    parameters = ", ".join(f'"{name}": {names[count + at]}' for name, at in use.parameters)
    inputs = ", ".join(names[:count]) + "," * (count == 1)
    call = f"    return torch.func.functional_call(module, {{{parameters}}}, ({inputs}))"
    return [*lines, f"def call_module({', '.join(names)}):  # with these parameters", call], "call_module"


def _with_its_setup(finding: Finding) -> Loading:
    target = finding.target
    kernel, setup = unnamed_module(finding) or _briefly("kernel", target.kernel), target.setup
    # A function that is short may yet be the faulty part: a copy would go on failing once it is mended.
    own = None if target.kernel.source or finding.case.spec.by_intervals else target.kernel.reference
    if own and (lines := adapter_source(own)):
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
