"""The lines of a reproducer that build a call's operands, at the addresses and with the bits that the harness does."""

import builtins
from collections.abc import Iterator
from typing import Any

from ..properties.case import Case
from ..properties.groupings.base import Spelling
from ..properties.memory.buffers import Room, filling_order, generated_shape, room_of
from ..properties.ops import Operand, Role
from ..properties.outputs.results import differentiated
from ..properties.values.recipes import recipe_for
from ..properties.values.side import Recipe
from ..properties.values.wishes import makes_words
from .helpers import helpers

_SCRIPTS_OWN = {
    *("torch", "triton", "tl", "gc", "sys", "os", "functools", "itertools", "contextlib", "faulthandler", "_", "mix"),
    *("kernel", "module", "call_module", "call", "calls", "results", "former", "held", "copies", "kept", "apart"),
    *("memory", "before", "after", "guards", "strays", "watch", "got", "grads", "first", "here", "leaf"),
    *("at", "low", "high", "right", "huge_empty", "stray_accesses", *dir(builtins)),
}
_AS_A_LIST = Spelling(outputs="{}", output="out[{}]", copies="[y.clone() for y in out]")


def variable(name: str) -> str:
    """For an operand. A function's inputs may have any names, even those that a script needs."""
    return f"{name}_" if name in _SCRIPTS_OWN or name in helpers() else name


def as_keywords(keywords: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in keywords.items())


def memory_of(case: Case, operand: Operand, prefix: str = "") -> str:
    return f"around_{prefix}{room_of(case, operand)}"


def allocate(rooms: dict[str, Room], prefix: str = "") -> Iterator[str]:
    for name, room in rooms.items():
        if room.fenced:
            made = f"fenced({room.size}, DEVICE, at_end={room.at_end})"
        elif room.start:
            made = f"poison({room.size}, DEVICE)"
        else:
            made = f"torch.full(({room.size},), 0xFF, dtype=torch.uint8, device=DEVICE)"
        yield f"around_{prefix}{name} = {made}"


def build(case: Case, rooms: dict[str, Room], prefix: str = "", former: Case | None = None) -> Iterator[str]:
    """A tensor of the `former` call is used again if it has the same place."""
    kept = [(x.name, former.placement(x), former.torch_dtype(x)) for x in former.operands] if former else []
    for operand, at in filling_order(case, case.placements):
        name, start = prefix + variable(operand.name), rooms[room_of(case, operand)].start
        if (operand.name, at, case.torch_dtype(operand)) not in kept:
            yield (
                f"{name} = place({memory_of(case, operand, prefix)}, {start}, {at.shape}, {at.stride}, {at.offset}, "
                f"torch.{case.torch_dtype(operand)})"
            )
        stored = name if at.stored_shape == at.shape else f"{name}.as_strided({at.stored_shape}, {at.stride})"
        yield from [f"{memory_of(case, operand, prefix)}.zero_()"] * case.lies_in_zeros(operand)
        if operand.is_listed:
            yield f"{stored}.copy_(torch.tensor({case.spec.grouping.index_source(case)}))"
        elif recipe := recipe_for(case, operand):
            made = str(shape := generated_shape(case, at.stored_shape))
            for step, keywords in recipe:
                made = f"{step}({', '.join(filter(None, (made, as_keywords(keywords))))})"
            made += as_stored(recipe)
            yield f"{stored}.copy_({made})" if shape == at.stored_shape else f"tile({stored}, {made})"


def as_stored(recipe: Recipe) -> str:
    """What follows an expression for its values."""
    return "" if makes_words(recipe) else ".float()"


def call(case: Case, pattern: str = "{}", kernel: str = "kernel", more: str = "") -> str:
    """`pattern` turns an operand's name into an expression for it. `more` has keywords of the kernel's own."""
    texts = {name: repr(getattr(case, name, None)) for name in case.spec.arguments}
    texts["out_dtype"] = f"torch.{case.out_format.torch_name}"
    for each in case.spec.operands:
        names = ", ".join(_as_given(x, pattern) for x in case.operands if x.argument == each.argument)
        texts[each.argument] = case.spec.grouping.spelling.argument.format(names)
    keywords = (f"{name}={texts[name]}" for name in case.spec.keywords)
    return f"{kernel}({', '.join(filter(None, [*(texts[name] for name in case.spec.positional), *keywords, more]))})"


def _as_given(operand: Operand, pattern: str) -> str:
    """A scalar lies in memory as a vector of one element."""
    name, described = pattern.format(variable(operand.name)), operand.described
    if described and described.viewed_as:
        return f"{name}.view(torch.{described.viewed_as})"
    return name + "[0]" * bool(described and not described.lengths)


def leaves(case: Case, pattern: str = "{}") -> str:
    return f"[{', '.join(pattern.format(variable(x.name)) for x in differentiated(case))}]"


def incoming(case: Case, pattern: str = "{}") -> str:
    return f"[{', '.join(_as_given(x, pattern) for x in case.operands if x.role is Role.GRADIENT)}]"


def requiring_grad(case: Case) -> list[str]:
    return [f"for leaf in {leaves(case)}: leaf.requires_grad_()"] * bool(differentiated(case))


def whole_call(case: Case, pattern: str = "{}") -> str:
    """An expression for all that is judged, in the form that `spelling_of` has."""
    made = call(case, pattern)
    if differentiated(case):
        return f"with_gradients(lambda: {made}, {incoming(case, pattern)}, {leaves(case, pattern)})"
    return f"tensors_in({made})" if spelling_of(case) is _AS_A_LIST else made


def spelling_of(case: Case) -> Spelling:
    return _AS_A_LIST if case.spec.by_intervals and not outputs(case) else case.spec.grouping.spelling


def variables(case: Case) -> list[str]:
    return [variable(operand.name) for operand in case.operands]


def outputs(case: Case, pattern: str = "{}") -> list[str]:
    """Those that the caller passes in."""
    return [pattern.format(operand.name) for operand in case.operands if operand.role is Role.OUTPUT]


def by_name(case: Case, prefix: str = "") -> str:
    return f"dict({', '.join(f'{name}={prefix}{name}' for name in variables(case))})"
