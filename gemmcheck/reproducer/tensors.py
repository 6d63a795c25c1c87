"""The lines of a short reproducer that make its operands, from torch's own constructors."""

from collections.abc import Iterator

from ..properties.case import Case
from ..properties.layout import PLAIN, Placement
from ..properties.memory.buffers import LARGE, generated_shape
from ..properties.ops import Operand
from ..properties.values.recipes import recipe_for
from .building import as_stored, variable
from .values import computed, constant, literal

_WIDTH = 120
_LINES_OF_NUMBERS, _MOST_FOR_ONE = 15, 4  # for all the operands, and for one


def poison_of(case: Case, operand: Operand) -> str:
    dtype = case.torch_dtype(operand)
    if case.lies_in_zeros(operand):
        return "0"
    return "True" if dtype == "bool" else "255" if dtype == "uint8" else "-1" if "int" in dtype else "torch.nan"


def make(case: Case, operand: Operand, device: str, *, padded: bool) -> Iterator[str]:
    """`device` is an expression. A `padded` operand is a slice of a larger tensor of NaN."""
    name, at, poison = variable(operand.name), case.placement(operand), poison_of(case, operand)
    dtype, shape = f"torch.{case.torch_dtype(operand)}", at.stored_shape
    kind = f"dtype={dtype}, device={device}"
    same, written, worked_out = _values(case, operand, shape)
    guard = at.guard_bytes // at.itemsize * padded

    def filled(shape: tuple[int, ...], value: str) -> str:
        ones = f"torch.ones({', '.join(map(str, shape))}, {kind})"
        return ones if value == "1" else f"torch.full({shape}, {value}, {kind})"

    if not guard and not at.offset and all(shape) and shape == at.shape:
        flipped = (*shape[:-2], *shape[-2:][::-1])
        if at.stride == PLAIN.place(shape, at.itemsize).stride and "tile(" not in worked_out:
            given = f"torch.tensor({written}, {kind})" if written else f"{worked_out}.to({device}, {dtype})"
            # Steps that work along an axis leave their results in any order.
            order = ".contiguous()" * ("axis=" in worked_out)
            if not order or 1 not in shape:
                yield f"{name} = {filled(shape, same) if same else given + order}"
                return
        *outer, rows, columns = (0, *PLAIN.place(flipped, at.itemsize).stride)
        if same and len(shape) > 1 and at.stride == (*outer[1:], columns, rows):
            yield f"{name} = {filled(flipped, same)}{'.t()' if len(shape) == 2 else '.mT'}"
            return

    placed = _placed(at, guard, poison, kind)
    values = f"torch.tensor({written})" if written else worked_out
    filling = "" if same == poison or not all(shape) else f".fill_({same})" if same else f".copy_({values})"
    if shape != at.shape and filling:
        yield from (f"{name} = {placed}", f"{name}.as_strided({shape}, {at.stride}){filling}")
    elif len(line := f"{name} = {placed}{filling}") <= _WIDTH or len(filling) < 16:
        yield line
    else:
        yield from (f"{name} = {placed}", f"{name}{filling}")


def _placed(at: Placement, guard: int, poison: str, kind: str) -> str:
    if not (at.span or guard):
        plain = at.stride == PLAIN.place(at.shape, at.itemsize).stride
        return f"torch.empty({at.shape}, {kind})" if plain else f"torch.empty_strided({at.shape}, {at.stride}, {kind})"
    size, offset = at.span + 2 * guard, at.offset + guard
    empty = "huge_empty" if kind.endswith("DEVICE") else "torch.empty"  # the first is the interpreter's
    memory = f"{empty}({size}, {kind})" if at.nbytes > LARGE else f"torch.full(({size},), {poison}, {kind})"
    return f"{memory}.as_strided({at.shape}, {at.stride}{f', {offset}' * bool(offset)})"


def _values(case: Case, operand: Operand, shape: tuple[int, ...]) -> tuple[str, str, str]:
    """One of these: the value of every element, nested lists, or an expression for a tensor."""
    if operand.is_listed:
        return "", case.spec.grouping.index_source(case), ""
    if not (recipe := recipe_for(case, operand)):
        return poison_of(case, operand), "", ""
    if same := constant(recipe):
        return same, "", ""
    if (part := generated_shape(case, shape)) != shape:
        copies = tuple(-(-whole // max(size, 1)) for whole, size in zip(shape, part, strict=True))
        return "", "", f"{computed(recipe, part)}.float().tile({copies})[{', '.join(f':{n}' for n in shape)}]"
    written = literal(recipe, shape, min(max(_LINES_OF_NUMBERS // len(case.operands), 1), _MOST_FOR_ONE))
    return ("", written, "") if written else ("", "", computed(recipe, shape) + as_stored(recipe))
