"""The tensor that a reference sees, and the tables of rules for its steps."""

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..strides import is_dense
from .ends import Ends
from .errors import NoRuleError
from .rounding import cast, constant


class Step(NamedTuple):
    op: Any
    name: str
    precision: tuple[str, ...]
    backward: bool
    result: torch.dtype  # of the function's results that this run is for


F = TypeVar("F", bound=Callable[..., Any])
# By the op's name. A rule works on the ends of its operands. A composite is written in other steps.
RULES: dict[str, Callable[..., Any]] = {}
COMPOSITES: dict[str, Callable[..., Any]] = {}


def rule(*names: str, table: dict[str, Callable[..., Any]] = RULES) -> Callable[[F], F]:
    """The function takes the `Step`, and then the op's own arguments."""

    def register(function: F) -> F:
        table.update(dict.fromkeys(names, function))
        return function

    return register


def composite(*names: str) -> Callable[[F], F]:
    return rule(*names, table=COMPOSITES)


class Store:
    """The dense ends that a tensor shares with its views. They are copied before the first write."""

    def __init__(self, whole: Ends) -> None:
        self.whole, self.written = whole, False
        self.widened_from: torch.dtype | None = None  # by the cast that made it
        # Kept by `epilogues`: the products on which it depends, and the fields of `Parts`, laid out as the ends are.
        self.sources: frozenset[object] = frozenset()
        self.parts: tuple[Tensor, ...] | None = None

    def open(self) -> None:
        if not self.written:
            lo, hi, terms = self.whole.map(lambda part: part.as_strided((part.numel(),), (1,)))
            lo, hi = lo.to(torch.float64, copy=True), hi.to(torch.float64, copy=True)
            self.whole, self.written = Ends(lo, hi, torch.zeros_like(lo) if terms is None else terms.clone()), True


class Interval(Tensor):
    """Has the dtype, shape and strides of the tensor that it stands for, and no memory but its store."""

    store: Store
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: Any, store: Store, dtype: torch.dtype, like: Tensor, offset: int) -> "Interval":
        self: Interval = Tensor._make_wrapper_subclass(
            cls, like.shape, strides=like.stride(), storage_offset=offset, dtype=dtype, device=like.device
        )
        self.store = store
        return self

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise NoRuleError(f"{op}, on another thread or after the reference has returned")

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"Interval({list(self.shape)}, {self.dtype})"

    def within(self, whole: Tensor) -> Tensor:
        """Its own elements of a part of its store."""
        shape, strides, offset = self.shape, self.stride(), self.storage_offset()
        if not offset and whole.shape == shape and whole.stride() == strides:
            return whole
        return whole.as_strided(shape, strides, whole.storage_offset() + offset)

    def write(self, value: Ends) -> None:
        self.store.open()
        lo, hi, terms = ends(self)
        assert terms is not None
        lo.copy_(value.lo)
        hi.copy_(value.hi)
        terms.zero_() if value.terms is None else terms.copy_(value.terms)


def ends(x: Tensor) -> Ends:
    if not isinstance(x, Interval):
        return Ends.point(x)
    return x.store.whole.map(x.within)


def interval(x: Ends, dtype: torch.dtype) -> Tensor:
    """Integers and booleans that are all settled become a plain tensor."""
    if not dtype.is_floating_point and bool((x.lo == x.hi).all()):
        return x.lo.to(dtype, copy=True)
    if not is_dense(x.lo) or any(part is not None and part.stride() != x.lo.stride() for part in x):
        x = x.map(Tensor.contiguous)
    return Interval(Store(x), dtype, x.lo, 0)


def leaves(given: Any) -> list[Any]:
    """An op's arguments nest only in lists, tuples and a dict. torch's pytree would take a quarter of a small case."""
    if isinstance(given, list | tuple | dict):
        return [leaf for part in (given.values() if isinstance(given, dict) else given) for leaf in leaves(part)]
    return [given]


def mapped(kind: type, change: Callable[[Any], Any], given: Any) -> Any:
    if isinstance(given, dict):
        return {name: mapped(kind, change, part) for name, part in given.items()}
    if isinstance(given, list | tuple):
        parts = [mapped(kind, change, part) for part in given]
        return parts if isinstance(given, list) else tuple(parts)
    return change(given) if isinstance(given, kind) else given


def memory_of(x: Tensor) -> Tensor:
    return x.detach().as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)


def promoted(*values: Any, floating: bool = False) -> torch.dtype:
    """The dtype of an elementwise step on tensors and numbers."""
    kinds: Any = tuple((x.dtype, x.ndim > 0) if isinstance(x, Tensor) else type(x) for x in values)
    dtype = _promoted(kinds)
    return torch.get_default_dtype() if floating and not dtype.is_floating_point else dtype


@lru_cache(maxsize=1024)
def _promoted(kinds: tuple[Any, ...]) -> torch.dtype:
    def pair(a: Any, b: Any) -> Tensor:
        shaped = any(isinstance(x, Tensor) and x.ndim for x in (a, b))
        return torch.empty([1] * shaped, dtype=torch.result_type(a, b), device="cpu")

    examples = [torch.empty([1] * x[1], dtype=x[0], device="cpu") if isinstance(x, tuple) else x(1) for x in kinds]
    dtype: torch.dtype = reduce(pair, examples, examples[0]).dtype
    return dtype


def operands(dtype: torch.dtype, *values: Any) -> list[Ends]:
    """Tensors and numbers as a step in `dtype` may read them, all on one device."""
    devices = [x.device for x in values if isinstance(x, Tensor)]
    device = next((device for device in devices if device.type != "cpu"), devices[0])
    return [
        cast(ends(x), x.dtype, dtype).on(device) if isinstance(x, Tensor) else constant(x, dtype, device)
        for x in values
    ]


def is_same(a: Any, b: Any) -> bool:
    if not (isinstance(a, Interval) and isinstance(b, Interval) and a.store is b.store):
        return False
    return (a.shape, a.stride(), a.storage_offset()) == (b.shape, b.stride(), b.storage_offset())
