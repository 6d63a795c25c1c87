"""Write a reproducer: a script that needs only torch and the kernel.

Its helpers are the harness's own functions, copied from their source, so that both build the same bits.
"""

import ast
import inspect
import re
import symtable
import textwrap
from functools import cache
from importlib.resources import files

from ..host import sanitizer
from ..patches import interpreter
from ..properties.buffers import LARGE
from ..properties.syntax import parse
from ..properties.ways import WAYS
from ..reports.blocks import printable
from ..reports.notes import describe_machine
from ..targets.code import Code
from ..targets.target import Target
from ..triage.finding import Finding
from .building import as_keywords
from .checking import ALLOCATION_GUARD
from .steps import steps

# They are read and not imported: to load torch would hold up the first report for seconds.
_SOURCES = (
    *(f"properties/{name}" for name in ("values/steps", "pages", "tracing", "ways/streams")),
    *(f"patches/{name}" for name in ("dynamo", "autotuners", "access_checks", "interpreter", "wild_accesses")),
)
_IMPORTS = {name: f"import {name}" for name in ("contextlib", "faulthandler", "itertools", "os", "torch")}
_TRITON = {"triton": "import triton", "tl": "import triton.language as tl"}
_RELATIVE_IMPORT = re.compile(r"^ +from \.\S* import (\([^)]*\)|.*)\n+", re.MULTILINE)

_WATCH_ALLOCATIONS = '''\
class PoisonFreshMemory(torch.overrides.TorchFunctionMode):
    """What torch.empty returns may hold anything: here NaN. So does the memory around each new tensor."""
    made = []
    @uncompiled
    def __torch_function__(self, func, types, args=(), kwargs=None):
        x = func(*args, **(kwargs or {{}}))
        kind = "" if torch.compiler.is_compiling() else func.__name__.removeprefix("new_").partition("_")[0]
        if kind not in ("empty", "zeros", "full") or not x.numel() or x.device.type != torch.device(DEVICE).type:
            return x
        size = x.untyped_storage().nbytes(){huge}
        memory = poison(size + 2 * {guard}, x.device)
        guarded = place(memory, {guard}, x.shape, x.stride(), 0, x.dtype){watch}
        self.made[64:] = [memory]
        return guarded if kind == "empty" else guarded.copy_(x)'''
_FLUSHING = """\
@contextlib.contextmanager
def flushing_subnormals():
    torch.set_flush_denormal(True)
    yield
    torch.set_flush_denormal(False)"""
_IF_HUGE = f"""
        if size > {LARGE} and kind == "empty" and x.is_cuda:
            x.untyped_storage().fill_(0xFF)
        elif size > {LARGE} and kind == "empty":
            return place(fenced(size, x.device, False), 0, x.shape, x.stride(), 0, x.dtype)
        if size > {LARGE}:
            return x"""


def write_script(finding: Finding, message: str) -> str:
    main = "def main():\n" + textwrap.indent("\n".join(steps(finding)), "    ")
    parts = [_watch_allocations(finding)] if "PoisonFreshMemory" in main else []
    parts += [_FLUSHING] * finding.outcome.flushes
    start = ["watch, _, strays = check_accesses()"] * finding.outcome.seen_exactly + ["main()"]
    known = [*(repair.__name__ for repair in interpreter.REPAIRS), "mend_tracing"]
    if repairs := [name for name in known if finding.interpreted and name in finding.outcome.repairs]:
        start[:0] = ['if DEVICE == "cpu":  # repairs to Triton\'s interpreter', *(f"    {x}()" for x in repairs)]
    parts += [main, 'if __name__ == "__main__":\n' + textwrap.indent("\n".join(start), "    ")]
    ours = "\n\n".join([*_helpers_for("\n".join(parts)), *parts])

    head = [f"# {line}".rstrip() for line in printable(message).splitlines()]
    head += [f"# Found by gemmcheck on {printable(describe_machine(finding.machine))}.".replace("\n", " ")]
    if finding.sanitizer:
        variables = [f"{name}={value}" for name, value in sanitizer.ENVIRONMENT.items()]
        head += [f"# Run it as: {' '.join([*variables, *sanitizer.arguments(finding.sanitizer)])} python THIS_FILE"]
    device = _choose_device(finding)
    used = _free_names("\n".join([*device, ours]))
    imports = [line for name, line in _IMPORTS.items() if name in used]
    imports += [*device, *(line for name, line in _TRITON.items() if name in used)]
    loading, taken = _load_target(finding.target)
    for name in taken & {"kernel", "main", *_helpers()}:  # the kernel's own source keeps its names
        ours = re.sub(rf"(?<![.\w]){name}\b", f"{name}_", ours)
    top = "\n".join([*head, *dict.fromkeys([*imports, *loading])])
    # The first line keeps a "coding:" in a message from being read as the file's encoding.
    return f"# coding: utf-8\n{top}\n\n{ours}\n"


def _watch_allocations(finding: Finding) -> str:
    watch = '\n        watch("an allocation", guarded, memory, True)' * finding.outcome.seen_exactly
    return _WATCH_ALLOCATIONS.format(
        guard=ALLOCATION_GUARD, huge=_IF_HUGE * (finding.case.vast or finding.case.sampled), watch=watch
    )


def _choose_device(finding: Finding) -> list[str]:
    if not finding.interpreted:
        card = finding.case.way.card
        return [f"DEVICE = {f'cuda:{card}' if card else finding.machine['device']!r}"]
    if finding.outcome.seen_exactly:
        return ['DEVICE = "cpu"  # only the interpreter shows each access', 'os.environ["TRITON_INTERPRET"] = "1"']
    return [
        'DEVICE = "cuda" if torch.cuda.is_available() else "cpu"',
        'os.environ["TRITON_INTERPRET"] = "1" if DEVICE == "cpu" else "0"',
    ]


def _load_target(target: Target) -> tuple[list[str], set[str]]:
    """The statements that bind `kernel` and run its setup, and the names that the user's own code has taken."""
    lines, expression = _load("kernel", target.kernel)
    prelude, setup = _load("setup", target.setup) if target.setup else ([], "")
    taken = _bound_by("\n".join([*lines, *prelude]))
    binding = [f"kernel{'_' * ('kernel' in taken)} = {expression}"]
    setting_up = [*prelude, f"{setup}()"] if setup else []
    # An op is looked up after the setup, which may be what registers it.
    return [*lines, *(setting_up + binding if "torch.ops." in expression else binding + setting_up)], taken


def _load(name: str, code: Code) -> tuple[list[str], str]:
    if code.source:
        lines, expression = code.source
    elif code.reference:
        lines, expression = code.reference.source()
        if keywords := code.reference.keywords:
            lines = ["import functools", *lines]
            expression = f"functools.partial({expression}, {as_keywords(keywords)})"
    else:
        return [f"raise SystemExit({f'Define {name} here: no source was found for {code.label}'!r})"], "None"
    return lines, expression


def _bound_by(source: str) -> set[str]:
    symbols = symtable.symtable(source, "<reproducer>", "exec").get_symbols()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


def _free_names(source: str) -> set[str]:
    """The names that some code reads and does not bind as a variable, an argument or an alias."""
    nodes = list(ast.walk(parse(source)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {node.asname for node in nodes if isinstance(node, ast.alias) and node.asname}
    return {name.id for name in names} - bound - {node.arg for node in nodes if isinstance(node, ast.arg)}


def _helpers_for(text: str) -> list[str]:
    """The source of each helper that the text calls, and of those that they call."""
    found: set[str] = set()
    waiting = [text]
    while waiting:
        new = (_free_names(waiting.pop()) & _helpers().keys()) - found
        found |= new
        waiting += [_helpers()[name] for name in new]
    return [source for name, source in _helpers().items() if name in found]


@cache
def _helpers() -> dict[str, str]:
    """Without their annotations and relative imports, which name what the script does not import."""
    found = {}
    sources = [(files("gemmcheck") / f"{name}.py").read_text("utf-8") for name in _SOURCES]
    for source in (*sources, *(inspect.getsource(way.calls) for way in WAYS.values() if way.calls)):
        text = _RELATIVE_IMPORT.sub("", source)
        for node in parse(text).body:
            if isinstance(node, ast.FunctionDef):
                lines = [f"@{mark}" for mark in map(ast.unparse, node.decorator_list) if mark != "elementwise"]
                lines.append(f"def {node.name}({', '.join(arg.arg for arg in node.args.args)}):")
                found[node.name] = "\n".join(lines + text.splitlines()[node.body[0].lineno - 1 : node.end_lineno])
    return found
