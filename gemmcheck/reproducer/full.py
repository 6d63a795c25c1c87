"""A reproducer that makes the calls as the harness did, with the same memory around each operand."""

import re
import textwrap

from ..properties.memory.buffers import LARGE
from ..triage.finding import Finding
from .checking import ALLOCATION_GUARD
from .helpers import free_names, helpers, helpers_for
from .loading import as_a_function, bound_by, device_of, from_the_interpreter, load, unnamed_module, without_repeats
from .steps import steps

_IMPORTS = {name: f"import {name}" for name in ("contextlib", "faulthandler", "itertools", "torch")}
_TRITON = {"triton": "import triton", "tl": "import triton.language as tl"}

_WATCH_ALLOCATIONS = '''\
class PoisonFreshMemory(torch.overrides.TorchFunctionMode):
    """What torch.empty returns may hold anything: here NaN. So does the memory around each new tensor."""
    made = []
    @uncompiled
    def __torch_function__(self, func, types, args=(), kwargs=None):
        x = func(*args, **(kwargs or {{}}))
        kind = "" if torch.compiler.is_compiling() else func.__name__.removeprefix("new_").partition("_")[0]
        kind = "full" if kind and func is torch.tensor else kind
        if kind not in ("empty", "zeros", "full") or not x.numel() or x.device.type != torch.device(DEVICE).type:
            return x
        size = x.untyped_storage().nbytes(){huge}
        memory = poison(size + 2 * {guard}, x.device)
        guarded = place(memory, {guard}, x.shape, x.stride(), 0, x.dtype){watch}
        self.made[64:] = [memory]{positive}
        return guarded if kind == "empty" else guarded.copy_(x)'''
_FLUSHING = """\
@contextlib.contextmanager
def flushing_subnormals():
    torch.set_flush_denormal(True)
    yield
    torch.set_flush_denormal(False)"""
_IF_POSITIVE = """
        with_positive_poison(guarded)"""
_IF_HUGE = f"""
        if size > {LARGE} and kind == "empty" and x.is_cuda:
            x.untyped_storage().fill_(0xFF)
        elif size > {LARGE} and kind == "empty":
            return place(fenced(size, x.device, False), 0, x.shape, x.stride(), 0, x.dtype)
        if size > {LARGE}:
            return x"""


def full_script(finding: Finding) -> str:
    main = "def main():\n" + textwrap.indent("\n".join(steps(finding)), "    ")
    parts = [_watch_allocations(finding)] if "PoisonFreshMemory" in main else []
    parts += [_FLUSHING] * finding.outcome.flushes
    start = ["watch, _, strays = check_accesses()"] * finding.outcome.seen_exactly + ["main()"]
    parts += [main, 'if __name__ == "__main__":\n' + textwrap.indent("\n".join(start), "    ")]
    ours = "\n\n".join([*helpers_for("\n".join(parts)), *parts])

    used = free_names(ours)
    imports = [line for name, line in _IMPORTS.items() if name in used or name == "torch"]
    if finding.interpreted:
        imports += from_the_interpreter(finding, *used & {"run_few_programs"})
    else:
        imports += [f"DEVICE = {device_of(finding)!r}"]
    imports += [line for name, line in _TRITON.items() if name in used]
    loading, taken = _load_target(finding)
    for name in taken & {"kernel", "main", *helpers()}:  # the kernel's own source keeps its names
        ours = re.sub(rf"(?<![.\w]){name}\b", f"{name}_", ours)
    return "\n".join([*without_repeats([*imports, *loading]), "", ours, ""])


def _watch_allocations(finding: Finding) -> str:
    watch = '\n        watch("an allocation", guarded, memory, True)' * finding.outcome.seen_exactly
    case = finding.case
    huge, positive = _IF_HUGE * (case.vast or case.sampled), _IF_POSITIVE * case.positive_poison
    return _WATCH_ALLOCATIONS.format(guard=ALLOCATION_GUARD, huge=huge, watch=watch, positive=positive)


def _load_target(finding: Finding) -> tuple[list[str], set[str]]:
    """The statements that bind `kernel` and run its setup, and the names that the user's own code has taken."""
    target = finding.target
    kernel = unnamed_module(finding) or load("kernel", target.kernel).bound
    setup = target.setup and load("setup", target.setup)
    taken = bound_by("\n".join([*kernel.lines, *(setup.lines if setup else ())]))
    making, expression = as_a_function(finding, kernel.expression, "DEVICE")
    binding = [*making, f"kernel{'_' * ('kernel' in taken)} = {expression}"]
    setting_up = [*setup.lines, f"{setup.expression}({setup.keywords})"] if setup else []
    # An op is looked up after the setup, which may be what registers it. A module is made after it too.
    rest = setting_up + binding if making or "torch.ops." in kernel.expression else binding + setting_up
    return [*kernel.lines, *rest], taken
