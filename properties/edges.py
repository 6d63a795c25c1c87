"""Names for what is notable about a case. The search steers by them, and results list those reached."""

from functools import lru_cache

from .case import Case
from .encodings.block_scales import scale_edges
from .ops import Operand, Role
from .space import uses
from .values.families import ONE_SIDED

LONG_K = 1024


@lru_cache(maxsize=2**9)
def edges(case: Case) -> frozenset[str]:
    """A case with nothing to multiply is notable for that alone: it tests no layout and no value."""
    sizes = [(dim, size) for dim in case.spec.dims for size in case.extents(dim)]
    found = {f"{dim}: 0" for dim, size in sizes if size == 0}
    if case.empty:
        return frozenset(found or {"groups: all empty"})
    found |= {f"values: {case.values}", f"calls: {case.calls}", *_of_uses(case)}
    if case.values in ONE_SIDED:
        found.add(f"values: {case.values} in {'ab'[case.seed % 2]}")
    found |= {f"{dim}: {_describe(size, is_side=dim in case.spec.sides)}" for dim, size in sizes if size}
    for operand in case.operands:
        kinds = case.layout_kinds(operand) or ("contiguous",)
        found |= {f"layout of {operand.argument}: {kind}" for kind in kinds}
        found |= _within_kinds(case, operand)
    holds = {"layouts: all contiguous": not case.layouts, "k: long": case.longest_sum >= LONG_K}
    holds |= case.spec.grouping.edges(case)
    holds[f"output: {case.out_dtype}"] = "out_dtype" in case.spec.fields
    holds["b: the other format"] = case.b_dtype is not None
    for scale in (operand for operand in case.spec.operands if operand.role is Role.SCALE):
        found.update(scale_edges(case, scale))
    for name in (x for x in ("alpha", "beta", "scaling", "group_size") if x in case.spec.fields):
        value = getattr(case, name)
        found.add(f"{name}: {value:g}" if value in (0, 1) or name == "group_size" else f"{name}: other")
    return frozenset(found | {name for name, present in holds.items() if present})


def _within_kinds(case: Case, operand: Operand) -> set[str]:
    """Layouts that a view, a reshape or a check of strides tells from the others of their kind."""
    layout = case.layout(operand.name)
    holds = {"rows that are no whole number of steps apart": layout.pad % layout.step}
    holds["every stride 0"] = len(layout.broadcast) == len(operand.dims) > 1
    found = {f"layout of {operand.argument}: {name}" for name, present in holds.items() if present}
    return found if found and min(case.placement(operand).shape[-2:], default=0) > 1 else set()


def _of_uses(case: Case) -> list[str]:
    used = uses(case)
    holds = {
        "calls: after others": bool(case.before),
        "calls: some arguments frozen": bool(case.frozen),
        "calls: repeated": case.repeats > 1,
        f"autotune: config {case.config}": case.config is not None,
        "memory: positive poison": case.positive_poison,
        "memory: aliased operands": case.aliased,
        "memory: beside an unmapped page": bool(case.fence),
        "scale: huge strides": "past_int32" in used and not case.sampled,
        "scale: a huge tensor": "past_int32" in used and case.sampled,
        "scale: a size past 65,535": "past_65535" in used,
        "scale: over 100 groups": case.sizes().get(case.spec.grouping.playing("g"), 0) > 100,
        "scale: over 132 tiles": case.batch * sum(-(-m // 64) * -(-n // 64) for m, n, _ in case.products) > 132,
    }
    return [name for name, present in holds.items() if present]


def _describe(size: int, *, is_side: bool) -> str:
    if size == 1 or not is_side:
        return "1" if size == 1 else "several"
    if size % 64 == 0:
        return "whole tiles"
    if size % 16 == 0:
        return "multiple of 16"
    if size < 64:
        return "under a tile"
    return "tiles and an odd tail" if size % 2 else "tiles and a tail"
