"""The lines of a reproducer that build a call's operands, at the addresses and with the bits that the harness does."""

from collections.abc import Iterator
from typing import Any

from ..properties.buffers import Room, filling_order, generated_shape, room_of
from ..properties.case import Case
from ..properties.ops import Operand, Role
from ..properties.values.recipes import recipe_for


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
        name, start = prefix + operand.name, rooms[room_of(case, operand)].start
        if (operand.name, at, case.torch_dtype(operand)) not in kept:
            yield (
                f"{name} = place({memory_of(case, operand, prefix)}, {start}, {at.shape}, {at.stride}, {at.offset}, "
                f"torch.{case.torch_dtype(operand)})"
            )
        stored = name if at.stored_shape == at.shape else f"{name}.as_strided({at.stored_shape}, {at.stride})"
        if operand.role is Role.INDEX:
            yield f"{stored}.copy_(torch.tensor({case.spec.grouping.index_source(case)}))"
        elif recipe := recipe_for(case, operand):
            made = str(shape := generated_shape(case, at.stored_shape))
            for step, keywords in recipe:
                made = f"{step}({', '.join(filter(None, (made, as_keywords(keywords))))})"
            yield f"{stored}.copy_({made}.float())" if shape == at.stored_shape else f"tile({stored}, {made}.float())"


def call(case: Case, pattern: str = "{}", kernel: str = "kernel", more: str = "") -> str:
    """`pattern` turns an operand's name into an expression for it. `more` has keywords of the kernel's own."""
    texts = {name: repr(getattr(case, name)) for name in case.spec.fields}
    texts["out_dtype"] = f"torch.{case.out_format.torch_name}"
    for each in case.spec.operands:
        names = ", ".join(pattern.format(x.name) for x in case.operands if x.argument == each.argument)
        texts[each.argument] = case.spec.grouping.spelling.argument.format(names)
    keywords = (f"{name}={texts[name]}" for name in case.spec.keywords)
    return f"{kernel}({', '.join(filter(None, [*(texts[name] for name in case.spec.positional), *keywords, more]))})"


def outputs(case: Case, pattern: str = "{}") -> list[str]:
    """Those that the caller passes in."""
    return [pattern.format(operand.name) for operand in case.operands if operand.role is Role.OUTPUT]


def by_name(case: Case, prefix: str = "") -> str:
    return f"dict({', '.join(f'{operand.name}={prefix}{operand.name}' for operand in case.operands)})"
