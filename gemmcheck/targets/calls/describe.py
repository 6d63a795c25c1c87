"""The case that stands for a real call: its sizes, groups, dtypes, strides and alignment, without its values."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import torch
from torch import Tensor

from ...oracles.formats import format_of
from ...properties.case import Case
from ...properties.layout import Layout, Placement
from ...properties.limits import MAX_ELEMENTS
from ...properties.ops import Op, Operand, Role
from ...properties.sizes import length, names_in

# Of an address, only so many bytes of alignment are kept.
_ALIGNMENT = 256


def case_of(op: Op, given: Mapping[str, Any], result: object) -> Case:
    """`given` has the op's arguments by name. Raises ValueError if no case can stand for them."""
    if missing := [x.argument for x in op.operands if given.get(x.argument) is None]:
        raise ValueError(f"the call has no {missing[0]}")
    grouping = op.grouping
    lists = {x.argument: list(grouping.as_list(given[x.argument])) for x in op.operands}
    first = lists[op.operands[0].argument]
    if not all(isinstance(tensor, Tensor) for tensors in lists.values() for tensor in tensors) or not first:
        raise ValueError("an operand is not a tensor")
    indexed = any(x.role is Role.INDEX for x in op.operands)
    if any(x.is_cuda for x in first) and indexed and torch.cuda.is_current_stream_capturing():
        raise ValueError("group sizes cannot be read while a graph is captured")
    lists = {name: list(map(grouping.folded, tensors)) for name, tensors in lists.items()}

    output: Any = given.get("out", result)
    output = output[0] if isinstance(output, list | tuple) else output
    case = (_of_stages if op.stages else _of_a_product)(op, given, lists, output)

    layouts = []
    for operand, plain in zip(case.operands, case.placements, strict=True):
        tensor = _shaped(lists[operand.argument][operand.problem or 0], operand, plain.shape)
        wanted = {case.torch_dtype(operand), operand.described.viewed_as if operand.described else ""} - {""}
        if str(tensor.dtype).removeprefix("torch.") not in wanted:
            raise ValueError(f"{operand.argument} is {tensor.dtype}, but {op.name} has {' or '.join(sorted(wanted))}")
        layouts.append((operand.name, _layout_of(tensor, operand.argument, len(operand.dims))))
    case = replace(case, layouts=tuple(layouts), sampled=case.elements > MAX_ELEMENTS)
    case.check_size()
    return case


def _of_stages(op: Op, given: Mapping[str, Any], lists: Mapping[str, list[Tensor]], output: Any) -> Case:
    """Each size is read from the first tensor that gives it away."""
    sizes: dict[str, int] = {}
    for operand in op.operands:
        for text, size in zip(operand.dims[::-1], lists[operand.name][0].shape[::-1], strict=False):
            unknown = [x for x in names_in(text) if x not in sizes]
            step = op.grouping.multiple(op, unknown[0]) if len(unknown) == 1 and unknown[0] in op.dims else 0
            # A length that is rounded up leaves its size in doubt.
            if step and length(text, sizes | {unknown[0]: 2 * step}) == 2 * (
                each := length(text, sizes | {unknown[0]: step})
            ):
                sizes[unknown[0]] = size * step // each
    if missing := [dim for dim in op.dims if not sizes.get(dim)]:
        raise ValueError(f"{missing[0]} is 0, or cannot be told from the operands' shapes")
    ids, *places = [lists[x.name][0].flatten().tolist() for x in op.operands if x.role is Role.INDEX] or [[]]
    fields = op.grouping.recorded_routing(sizes, ids, next(iter(places), None))
    first = lists[op.operands[0].name][0]
    dtype = first.dtype if op.operands[0].described and not op.operands[0].described.form else output.dtype
    fields |= {name: format_of(output.dtype).name if name == "out_dtype" else given.get(name) for name in op.scalars}
    return Case(op=op.name, dtype=format_of(dtype).name, dims=tuple(sizes.items()), **fields)


def _of_a_product(op: Op, given: Mapping[str, Any], lists: Mapping[str, list[Tensor]], output: Any) -> Case:
    a, b = lists["a"][0], lists["b"][0]
    dtypes = {"dtype": a.dtype, "b_dtype": b.dtype, "out_dtype": getattr(output, "dtype", a.dtype)}
    names = {field: format_of(dtype).name for field, dtype in dtypes.items()}
    fields: dict[str, Any] = {"alpha": float(given.get("alpha", 1)), "beta": float(given.get("beta", "c" in given))}
    fields |= {"block_size": tuple(given.get("block_size", ())), "out_dtype": names["out_dtype"]}
    fields |= {"b_dtype": None if b.dtype == a.dtype else names["b_dtype"]}
    return Case(op=op.name, dtype=names["dtype"], **{x: fields[x] for x in op.scalars}, **_sizes(op, lists))


def _sizes(op: Op, lists: Mapping[str, list[Tensor]]) -> dict[str, Any]:
    found: list[dict[str, int]] = []
    for a, b in zip(lists["a"], lists["b"], strict=True):
        found.append({})
        for tensor, operand in zip((a, b), op.operands, strict=False):
            if tensor.ndim != len(operand.dims) and not (tensor is a and a.ndim in op.grouping.ranks):
                raise ValueError(f"{operand.name} has {tensor.ndim} dimensions, not {len(operand.dims)}")
            found[-1] |= dict(zip(operand.dims[::-1], tensor.shape[::-1], strict=False))
    sizes = op.grouping.recorded(found, lists[op.grouping.index[0]][0].tolist() if op.grouping.index else [])
    return {field: sizes[field] for field in op.grouping.fields}


def _shaped(tensor: Tensor, operand: Operand, shape: tuple[int, ...]) -> Tensor:
    """Kernels take a scale without its dimensions of size 1, and a `c` that broadcasts."""
    if operand.role is Role.SCALE and [n for n in tensor.shape if n != 1] == [n for n in shape if n != 1]:
        return tensor.view(shape) if tensor.shape != shape else tensor
    own = zip(tensor.shape[::-1], shape[::-1], strict=False)
    if operand.role is Role.ADDEND and tensor.ndim <= len(shape) and all(n in (1, size) for n, size in own):
        return tensor.expand(shape)
    if tensor.shape != shape:
        raise ValueError(f"the shape of {operand.argument} does not go with the others'")
    return tensor


def _layout_of(tensor: Tensor, name: str, dims: int) -> Layout:
    """The simplest with exactly these strides; failing that, with these wherever a size is over 1."""
    lacking = dims - tensor.ndim
    shape, stride = (1,) * lacking + tuple(tensor.shape), (0,) * lacking + tensor.stride()
    broadcast = tuple(dim for dim in range(dims) if stride[dim] == 0 and shape[dim] > 1)
    offset = tensor.data_ptr() % _ALIGNMENT // tensor.itemsize
    # A CPU's own allocations are aligned to 64 bytes only.
    offset = offset if tensor.is_cuda else offset % (64 // tensor.itemsize)
    for telling in (range(lacking, dims), [dim for dim in range(dims) if shape[dim] > 1]):
        fitted = []
        for transposed, interleaved in product((False, True)[:dims], (False, True)[: max(dims - 1, 1)]):
            layout = Layout(transposed=transposed, interleaved=interleaved, broadcast=broadcast, offset=offset)
            layout = _spread(layout, shape, {dim: stride[dim] for dim in telling}, tensor.itemsize)
            if _agrees(layout.place(shape, tensor.itemsize), stride, telling):
                fitted.append(layout)
        if fitted:
            return min(fitted, key=lambda layout: (layout.step, len(layout.departures())))
    if not tensor.numel():
        return Layout()
    raise ValueError(f"the strides of {name} overlap, or have an order that no layout has")


def _agrees(place: Placement, stride: tuple[int, ...], dims: Any) -> bool:
    return all(place.stride[dim] == stride[dim] for dim in dims)


def _spread(layout: Layout, shape: tuple[int, ...], wanted: dict[int, int], itemsize: int) -> Layout:
    """From the innermost dimension outward, each stride is made up by one field."""
    order = layout.order(len(shape))[::-1]
    for dim, field in zip(order, ("step", "pad", "skip"), strict=False):
        short = wanted.get(dim, 0) - layout.place(shape, itemsize).stride[dim]
        if short > 0:
            change: dict[str, Any] = {field: getattr(layout, field) + short}
            layout = replace(layout, **change)
    return layout
