"""What a callable depends on, so that two processes can tell whether they hold the same code.

The kernel process imports modules afresh, so a patched global does not reach it. Checking the unpatched
code in silence would be a pass for a kernel that never ran.
"""

import dis
import inspect
import sys
from collections.abc import Iterable
from functools import partial
from types import FunctionType
from typing import Any

from . import operators
from .compiled import compiled_from
from .inspection import closure_of, code_objects, is_literal, is_triton_kernel
from .parameters import is_a

_LIBRARIES = {*sys.stdlib_module_names, "torch", "triton", "numpy", "pytest", "_pytest"} - {"__main__"}
_TORCH_FLAGS = (
    "fp32_precision",
    "allow_fp16_reduced_precision_reduction",
    "allow_bf16_reduced_precision_reduction",
    "allow_fp16_accumulation",
)


def fingerprint(function: Any) -> dict[str, str]:
    """A description of each constant and function that `function` can reach by name."""
    walk = _Walk(function)
    # A variable that the code assigns is its own state, and one about the interpreter differs by design.
    facts = {
        name: fact
        for name, fact in walk.facts.items()
        if (last := name.partition("[")[0].rpartition(".")[2]) not in walk.assigned and "interpret" not in last.lower()
    }
    facts |= {f"the op {name}": operators.describe(name) for name in walk.operators}
    if torch := sys.modules.get("torch"):
        for flag in _TORCH_FLAGS:
            facts[f"torch.backends.cuda.matmul.{flag}"] = repr(getattr(torch.backends.cuda.matmul, flag))
    return facts


def reachable(function: Any) -> list[Any]:
    """Those constants and functions themselves, and the containers that hold them."""
    return list(_Walk(function).values.values())


def reaches_triton(function: Any) -> bool:
    """Whether a Triton kernel is among them."""
    return _Walk(function).saw_triton


def custom_ops_of(function: Any) -> list[str]:
    """The registered ops among them that are not torch's own, each before those that call it."""
    return [name for name in reversed(_Walk(function).operators) if operators.registrations(name)]


def check_same(theirs: dict[str, str], *ours: dict[str, str]) -> None:
    """Raise ValueError unless each of the caller's facts matches, before `setup` ran here or after."""
    for name, fact in theirs.items():
        here = [facts[name] for facts in ours if name in facts]
        if here and fact not in here and fact != operators.NOT_REGISTERED:
            raise ValueError(
                f"{name} is {fact} in your process, but {here[-1]} in the kernel process, which imports "
                "modules afresh. Make the change in a function passed as setup=, or pass in_process=True"
            )


def written_by_a_library(function: Any) -> bool:
    """Also true of a library's wrapper that has taken another function's name, as `torch.no_grad`'s does."""
    return _is_a_librarys(str(function.__globals__.get("__name__")))


def _from_library(value: Any) -> bool:
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return _is_a_librarys(str(home or type(value).__module__))


def _is_a_librarys(module: str) -> bool:
    """The helpers that an adapter may call are no part of its kernel either."""
    return module.partition(".")[0] in _LIBRARIES or module.startswith("gemmcheck.properties.")


def _methods_used_by(methods: Iterable[Any], owner: Any) -> dict[str, Any]:
    """The owner's methods that these name, and so on from those."""
    found: dict[str, Any] = {}
    waiting = list(filter(_is_users_method, methods))
    while waiting:
        code = getattr(inspect.unwrap(waiting.pop()), "__code__", None)
        for name in sorted({name for each in (code_objects(code) if code else ()) for name in each.co_names}):
            if name not in found and _is_users_method(method := inspect.getattr_static(owner, name, None)):
                found[name] = method
                waiting.append(method)
    return found


def _run_by_torch(value: Any) -> list[str]:
    """The methods that run though no code of the user's names them. A Module's class makes its layers in `__init__`."""
    kind = value if inspect.isclass(value) else object
    return ["__call__", "forward", *["backward"] * is_a(kind, "Function"), *["__init__"] * is_a(kind, "Module")]


def _held_by(module: Any) -> dict[str, Any]:
    """A Module's layers, and any kernels that it keeps as attributes."""
    held = vars(module) | vars(module).get("_modules", {})
    return {key: x for key, x in held.items() if callable(x) and key != "_compiled_call_impl"}


def _is_users_method(value: Any) -> bool:
    return type(value) in (FunctionType, staticmethod, classmethod) and not _from_library(value)


class _Walk:
    def __init__(self, kernel: Any) -> None:
        self.facts: dict[str, str] = {}
        self.values: dict[int, Any] = {}
        self.assigned: set[str] = set()
        self.operators: list[str] = []
        self.saw_triton = False
        self._seen: dict[tuple[int, frozenset[str]], Any] = {}
        self.visit("the kernel", kernel, frozenset())

    def visit(self, name: str, value: Any, names: frozenset[str]) -> None:
        """`names` are those that the referring code uses, and so the attributes that it may read."""
        if compiled := compiled_from(value):
            self.facts[name], name, value = str(compiled), f"{name}.original", compiled.original
            self.visit(f"{name}.backend", compiled.options["backend"], names)
        if operator := operators.custom_op_of(value):
            self.facts[name] = f"the op {operator}"
            return self._visit_operator(operator)
        while is_triton_kernel(value):
            self._visit_decorator(name, value)
            value = value.fn
        if type(value).__name__ == "constexpr":
            value = value.value
        if not (inspect.isfunction(value) and _from_library(value)):
            self.values[id(value)] = value
        if is_literal(value) or type(value).__name__ == "dtype":
            self.facts[name] = repr(value)
        elif inspect.isfunction(value) and not _from_library(value):
            code = value.__code__
            self.facts[name] = f"{code.co_name} from line {code.co_firstlineno} of {value.__module__}"
            if self._is_new(value, frozenset()):
                self._visit_function(value)
        else:
            builtin = _from_library(value) and "mock" not in type(value).__module__
            self.facts[name] = "library code" if builtin and callable(value) else f"a {type(value).__name__}"
            if self._is_new(value, names):
                self._visit_parts(name, value, names)

    def _visit_decorator(self, name: str, kernel: Any) -> None:
        """One of the layers of a Triton kernel, such as its autotuner or its heuristics."""
        own, self.saw_triton = vars(kernel), True
        if isinstance(configs := own.get("configs"), list):
            self.facts[f"{name}.configs"] = str([str(config) for config in configs])
        for part in ("values", "early_config_prune"):
            if own.get(part):
                self.visit(f"{name}.{part}", own[part], frozenset())

    def _visit_operator(self, name: str) -> None:
        if operators.is_custom(name) and name not in self.operators:
            self.operators.append(name)
            for device, kernel in operators.kernels_of(name).items():
                self.visit(f"the {device or 'default'} kernel of {name}", kernel, frozenset())

    def _is_new(self, value: Any, names: frozenset[str]) -> bool:
        new = (id(value), names) not in self._seen
        self._seen[id(value), names] = value  # kept alive, so that its id is not used again
        return new

    def _visit_function(self, function: Any) -> None:
        steps = [step for code in code_objects(function.__code__) for step in dis.get_instructions(code)]
        self.assigned |= {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_ATTR")}
        names = frozenset(step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD"))
        for name in sorted({step.argval for step in steps if step.opname == "LOAD_GLOBAL"}):
            if name in function.__globals__:
                self.visit(f"{function.__module__}.{name}", function.__globals__[name], names)
        loads = [step.argval for step in steps if step.opname.startswith("LOAD_") and isinstance(step.argval, str)]
        for first, namespace, op in zip(loads, loads[1:], loads[2:], strict=False):
            if first == "ops" and namespace.isidentifier() and op.isidentifier():
                self._visit_operator(f"{namespace}::{op}")
        own = f"{function.__module__}.{function.__code__.co_qualname}"
        for name, value in closure_of(function).items():
            self.visit(f"{own}.{name}", value, names)
        self.visit(f"{own}.defaults", [*(function.__defaults__ or ()), function.__kwdefaults__], names)

    def _visit_parts(self, name: str, value: Any, names: frozenset[str]) -> None:
        parts: dict[str, Any] = {}
        if isinstance(value, partial):
            parts = {f"{name}.func": value.func, f"{name}.args": value.args, f"{name}.keywords": value.keywords}
        elif inspect.ismethod(value):
            helpers = _methods_used_by([value.__func__], value.__self__)
            parts = {f"{name}.method": value.__func__} | {f"{name}.self.{key}": x for key, x in helpers.items()}
            if inspect.isclass(value.__self__) and is_a(value.__self__, "Function"):  # its `apply`
                parts[f"{name}.self"] = value.__self__
        elif type(value) is dict:
            parts = {f"{name}[{key!r}]": item for key, item in value.items() if is_literal(key)}
        elif type(value) in (list, tuple):
            parts = {f"{name}[{index}]": item for index, item in enumerate(value)}
        elif type(value).__name__ == "_OpNamespace":
            for op in sorted(names):
                self._visit_operator(f"{value.name}::{op}")
        elif inspect.ismodule(value):
            # Of a library, only a replaced function matters; the rest is its own state.
            found = {key: vars(value)[key] for key in names if key in vars(value)}
            keep = {key for key, item in found.items() if callable(item) or not _from_library(value)}
            parts = {f"{value.__name__}.{key}": found[key] for key in sorted(keep)}
        elif hasattr(value, "__wrapped__"):
            parts = {f"{name}.wrapped": value.__wrapped__}
        elif not _from_library(value):
            keys = [key for key in (*sorted(names), *_run_by_torch(value)) if key != "__class__"]
            found = {key: inspect.getattr_static(value, key, None) for key in keys}
            found |= _methods_used_by(found.values(), value)
            parts = {f"{name}.{key}": item for key, item in found.items() if item is not None}
        if is_a(type(value), "Module") and not inspect.isclass(value):
            parts |= {f"{name}.{key}": x for key, x in _held_by(value).items()}
        for part, item in parts.items():
            self.visit(part, item, names)
