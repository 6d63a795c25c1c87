"""The parts of an output that are judged: all of it, or where a sampled case is large, windows onto it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import add

from torch import Tensor

from ...oracles.product import Product
from ..case import Case
from .lowering import Parts, lower, origin

_JUDGED_WHOLE = 2**22  # elements of a sampled case
_SIDE = 128
_MOST_IN_A_BATCH = 2**16  # elements of `a` and `b` in a window's matrices, unless there are only two


@dataclass(frozen=True)
class Window:
    output: int  # which one, where the op returns a list
    origin: tuple[int, ...]
    shape: tuple[int, ...]
    parts: Parts | None  # with regions that count from the origin; None if a reference specifies it

    def of(self, outputs: list[Tensor]) -> Tensor:
        return outputs[self.output][tuple(slice(at, at + n) for at, n in zip(self.origin, self.shape, strict=True))]


def is_whole(case: Case) -> bool:
    return not case.sampled or case.elements <= _JUDGED_WHOLE


def windows(case: Case, named: Mapping[str, Tensor]) -> list[Window]:
    each = list(enumerate(zip(case.out_shapes, lower(case, named), strict=True)))
    if is_whole(case):
        return [Window(output, (0,) * len(shape), shape, parts) for output, (shape, parts) in each]
    products = [(output, *part) for output, (_, parts) in each for part in parts if all(part[1].shape)]
    chosen = sorted({0, len(products) // 2, len(products) - 1}) if products else []
    return [window for index in chosen for window in _onto(*products[index])]


def _onto(output: int, region: object, product: Product) -> Iterator[Window]:
    """At the start, the middle and the end. An offset that overflows anywhere does so at the end."""
    *batch, m, n = product.shape
    matrices = max(_MOST_IN_A_BATCH // max(product.k * (m + n), 1), 2)
    sides = [
        min(size, side) for size, side in zip(product.shape, [*[matrices] * len(batch), _SIDE, _SIDE], strict=True)
    ]
    spare = [size - side for size, side in zip(product.shape, sides, strict=True)]
    for starts in dict.fromkeys(tuple(room * half // 2 for room in spare) for half in range(3)):
        part = product.window(*(slice(at, at + side) for at, side in zip(starts, sides, strict=True)))
        if region is None:  # the output is a vector
            yield Window(output, starts[1:], part.shape[1:], [(None, part)])
        else:
            yield Window(output, tuple(map(add, starts, origin(region, len(starts)))), part.shape, [((), part)])
