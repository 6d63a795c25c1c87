"""Which operands the Tensor Memory Accelerator can read, and their descriptors."""

from triton.tools.tensor_descriptor import TensorDescriptor

from .problem import Operand, ceil_div

_SIZE_LIMIT = 2**31  # coordinates are int32
_STRIDE_BYTES_LIMIT = 2**40


def why_unreadable(name: str, operand: Operand) -> str | None:
    """Why TMA cannot read this operand, or None if it can."""
    tensor = operand.tensor
    if operand.excess:
        return f"{name} starts {operand.excess} bytes past a 16-byte boundary, but should start on one"
    if not operand.aligned:
        return (
            f"{name} has strides {tensor.stride()}, but one of the last two should be 1 and the others "
            f"multiples of {operand.vector} elements (16 bytes)"
        )
    if max(operand.shape) >= _SIZE_LIMIT:
        return f"{name} has shape {list(tensor.shape)}, but each size should be under 2**31"
    if max(operand.strides) * operand.itemsize >= _STRIDE_BYTES_LIMIT:
        return f"{name} has strides {tensor.stride()}, but each should be under 2**40 bytes"
    return None


def line_stride(operand: Operand) -> int:
    """The stride between lines for a descriptor, which wants one even if there is no second line."""
    _, lines, length = operand.shape
    return operand.strides[1] if lines > 1 else ceil_div(length, operand.vector) * operand.vector


def geometry(operand: Operand) -> tuple[tuple[int, int, int], tuple[int, int]]:
    """A descriptor's shape and outer strides. A broadcast matrix is described once, and a kernel clamps its index."""
    count, lines, length = operand.shape
    across, line = operand.strides[0], line_stride(operand)
    if across == 0:
        count, across = 1, min(lines * line, _STRIDE_BYTES_LIMIT // operand.itemsize - operand.vector)
    return (count, lines, length), (across, line)


def describe(operand: Operand, block_rows: int, block_columns: int) -> TensorDescriptor:
    """A descriptor that reads zeros beyond the edges of each matrix, never the next matrix."""
    shape, strides = geometry(operand)
    box = [block_columns, block_rows] if operand.transposed else [block_rows, block_columns]
    return TensorDescriptor(operand.tensor, list(shape), [*strides, 1], [1, *box])
