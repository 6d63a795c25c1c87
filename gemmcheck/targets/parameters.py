"""Which argument of an op each parameter of a kernel stands for, to go by its name."""

import inspect
import re
from inspect import Parameter, Signature
from typing import Any

from ..properties.ops import OPS, Op

_A, _B = "a|x|input|inp|lhs|mat_?1|mat_?a|self|act|activations?|hidden_states", "b|w|y|weights?|rhs|mat_?2|mat_?b|other"
_SCALE = "(?:scales?|scale_inv|descale|sf|s)"
_NAMES = {
    "a": f"(?:{_A})(?:_?q|_fp8|_list)?",
    "b": f"(?:{_B})(?:_?q|_fp8|_list)?",
    "a_scale": f"(?:{_A})_?{_SCALE}|{_SCALE}_?(?:{_A})",
    "b_scale": f"(?:{_B})_?{_SCALE}|{_SCALE}_?(?:{_B})",
    "out": "out|output|result|dst|d|o",
    "out_dtype": "(?:out|output|result|c|d)_?d?type|dtype",
    "bias": "bias(?:es)?|bias_(?:term|vector)",
    "c": "c|addend|residual",
    "topk_ids": "(?:top_?k|expert|selected)_(?:ids|idx|index|indices|experts)|ids",
    "topk_weights": "(?:top_?k|routing|router|expert)_(?:weights?|scores|probs)",
    "scale": "scales?|[wb]_s(?:cales?)?",
    "zero": "q?zeros?|zero_points?|(?:w_)?zp",
    "block_size": "block_(?:sizes?|shape)",
    **{op.grouping.index[0]: op.grouping.index_names for op in OPS.values() if op.grouping.index},
}
# What a name stands for if the op has no better use for it.
_SECOND_MEANINGS = {"c": ("out", "bias"), "bias": ("c",), "y": ("out",), "scale": ("b_scale", "a_scale")}
_SECOND_MEANINGS |= {"scales": _SECOND_MEANINGS["scale"], "input": ("c",), "self": ("c",)}
GATHERING = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def is_a(cls: type, name: str) -> bool:
    """Whether it derives from torch's class of that name."""
    return any(base.__name__ == name and base.__module__.startswith("torch.") for base in cls.__mro__)


def signature_of(kernel: Any) -> Signature | None:
    """None if it does not say, as when it is written in C."""
    try:
        if schema := _only_schema(kernel):
            return Signature([*map(_parameter, schema.arguments)])
        return inspect.signature(kernel.forward if is_a(type(kernel), "Module") else kernel)
    except ValueError:
        return None


def _parameter(argument: Any) -> Parameter:
    kind = Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD
    return Parameter(argument.name, kind, default=None if argument.has_default_value() else Parameter.empty)


def _only_schema(kernel: Any) -> Any:
    if is_a(type(kernel), "OpOverloadPacket") and kernel.overloads() == ["default"]:
        kernel = kernel.default
    if is_a(type(kernel), "CustomOpDef"):
        kernel = kernel._opoverload
    return kernel._schema if is_a(type(kernel), "OpOverload") else None


def meanings(names: list[str], op: Op) -> dict[str, str]:
    """By parameter. Each argument is given to at most one."""
    found = {name: name for name in names if name in op.arguments}

    def give(name: str, argument: str) -> None:
        if name not in found and argument in op.arguments and argument not in found.values():
            found[name] = argument

    # As in torch.addmm, the input is the addend where the matrices have names of their own.
    for name in sorted(names, key=lambda name: name in ("input", "self")):
        for argument in op.arguments:
            if re.fullmatch(_NAMES.get(argument, argument), name.lower()):
                give(name, argument)
    for name in names:
        for argument in _SECOND_MEANINGS.get(name.lower(), ()):
            give(name, argument)
    return found


def is_surely(name: str, argument: str) -> bool:
    """Whether nobody would give that name to another argument. Any may be an `x` or a `y`, or a `c` after `b`."""
    if argument in ("a", "b", "c"):
        return False
    return bool(re.fullmatch(_NAMES.get(argument, argument), name.lower())) and len(name) > 1
