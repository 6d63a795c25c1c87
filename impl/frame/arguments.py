"""Checks of an op's tensors. Each error names the argument, its value and the fix."""

import math
from collections.abc import Sequence

import torch

Dtypes = tuple[torch.dtype, ...]
FLOATS = (torch.bfloat16, torch.float16, torch.float32)
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)


def check_tensors(op: str, **arguments: tuple[torch.Tensor, Sequence[str], Dtypes]) -> None:
    """Check tensors against `name=(tensor, dims, dtypes)`, with a letter or a name for each dim, as in "MK".

    Dims with the same name must have the same size, and all the tensors must be on one device.
    """
    sizes: dict[str, tuple[int, str]] = {}
    first_name, (first, _, _) = next(iter(arguments.items()))
    for name, (tensor, dims, dtypes) in arguments.items():
        _check_tensor(op, name, tensor, dims, dtypes)
        if tensor.device != first.device:
            raise ValueError(
                f"{op}: {name} is on {tensor.device} but {first_name} is on {first.device}; "
                f"move it with {name}.to({first_name}.device)"
            )
        for dim, size in zip(dims, tensor.shape, strict=True):
            expected, source = sizes.setdefault(dim, (size, name))
            if size != expected:
                raise ValueError(
                    f"{op}: {name} has shape {list(tensor.shape)}, so {dim}={size}, but {source} has shape "
                    f"{list(arguments[source][0].shape)}, so {dim}={expected}; they must agree on {dim}"
                )


def check_same_dtype(op: str, a: torch.Tensor, b: torch.Tensor, names: tuple[str, str] = ("a", "b")) -> None:
    if a.dtype != b.dtype:
        x, y = names
        raise ValueError(f"{op}: {x} is {a.dtype} but {y} is {b.dtype}; convert one, as in {y}.to({x}.dtype)")


def check_writable(op: str, name: str, matrix: torch.Tensor) -> None:
    """Check that each element of a caller's output has memory of its own, which holds its value as it is."""
    if matrix.is_neg():
        raise ValueError(f"{op}: {name} is a lazily negated view; pass {name}.resolve_neg()")
    (rows, columns), (down, right) = matrix.shape, matrix.stride()
    if isinstance(rows + columns + down + right, torch.SymInt):  # a gcd would fix them; the call itself will check
        return
    if common := math.gcd(down, right):  # the shortest way down that equals some way to the right
        overlaps = right // common < rows and down // common < columns
    else:
        overlaps = matrix.numel() > 1
    if overlaps:
        raise ValueError(
            f"{op}: {name} has shape {list(matrix.shape)} and strides {matrix.stride()}, so some of its elements "
            "share memory; pass one whose elements do not, as from torch.empty"
        )


def check_dense(op: str, name: str, tensor: object) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"{op}: {name} is a {type(tensor).__name__}, but should be a torch.Tensor")
    if tensor.is_nested or tensor.layout != torch.strided:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise ValueError(f"{op}: {name} is a {kind} tensor, but should be a dense one with strides")


def _check_tensor(op: str, name: str, tensor: torch.Tensor, dims: Sequence[str], dtypes: Dtypes) -> None:
    check_dense(op, name, tensor)
    if tensor.ndim != len(dims):
        raise ValueError(f"{op}: {name} has shape {list(tensor.shape)}, but should be [{', '.join(dims)}]")
    if tensor.dtype not in dtypes:
        raise ValueError(f"{op}: {name} is {tensor.dtype}; convert it to {' or '.join(map(str, dtypes))}")
