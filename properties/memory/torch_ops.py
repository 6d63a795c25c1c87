"""Which of torch's own ops multiply matrices, and which compare them."""

from types import BuiltinFunctionType, MethodDescriptorType
from typing import Any

# These take any operands that agree.
GENERAL_PRODUCTS = frozenset(
    {"mm", "bmm", "mv", "matmul", "rmatmul", "addmm", "addmv", "addbmm", "baddbmm", "linear", "einsum", "tensordot"}
)
# Each of these has rules of its own, as anyone's kernel does.
SPECIAL_PRODUCTS = frozenset(
    {"scaled_mm", "scaled_mm_v2", "grouped_mm", "scaled_grouped_mm", "scaled_grouped_mm_v2", "int_mm"}
    | {"weight_int8pack_mm", "weight_int4pack_mm", "weight_int4pack_mm_for_cpu", "mixed_dtypes_linear"}
)
PRODUCTS = GENERAL_PRODUCTS | SPECIAL_PRODUCTS
COMPARISONS = frozenset({"allclose", "isclose", "equal"})
_WRITTEN_IN_C = frozenset({BuiltinFunctionType, MethodDescriptorType})


def name_of(op: Any) -> str:
    """Without underscores at its ends, or an overload. That of a custom op starts with its namespace, as `mine::mm`."""
    if type(op) in _WRITTEN_IN_C:
        return str(op.__name__).strip("_")
    name = getattr(op, "_qualified_op_name", None) or getattr(op, "_name", None) or getattr(op, "__name__", "")
    return str(name).removeprefix("aten::").partition(".")[0].strip("_")
