"""The expectation of an output that is made of several products."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import torch

from .expectation import Expectation, expect
from .formats import Format
from .product import Product

_Part = tuple[Any, Product]

# Groups are padded to the tallest and worked out as one batch, if that takes no more elements than this.
# Small ones cost by the launch, not by the element.
_MOST_IN_A_BATCH = 2**21


def assemble(
    shape: tuple[int, ...],
    device: torch.device,
    parts: Sequence[_Part],
    precision: tuple[str, ...] = (),
    out: Format | None = None,
) -> Expectation:
    """The expectation of an output whose regions are products. What no region covers is unspecified."""
    if len(parts) == 1 and parts[0][0] == () and tuple(parts[0][1].shape) == tuple(shape):
        return expect(parts[0][1], precision, out)
    dtypes = (*[torch.float64] * 3, *[torch.bool] * 4)
    whole = Expectation(*(torch.zeros(shape, dtype=dtype, device=device) for dtype in dtypes))
    for batch in _batches(parts):
        target, product = batch[0]
        source: Any = ...
        if len(batch) > 1:
            product = _stacked([product for _, product in batch])
            places = [(at.start + row, i, row) for i, ((at,), each) in enumerate(batch) for row in range(len(each.a))]
            rows, matrix, row = torch.tensor(places).to(device, non_blocking=True).T
            target, source = rows, (matrix, row)
        part = expect(product, precision, out)
        for field in fields(Expectation):
            getattr(whole, field.name)[target] = getattr(part, field.name)[source]
    return whole


def _batches(parts: Sequence[_Part]) -> list[list[_Part]]:
    """Each is led by its tallest product."""
    batches: list[list[_Part]] = [[part] for part in parts if not _is_plain_group(part)]
    batch: list[_Part] = []
    for part in sorted(filter(_is_plain_group, parts), key=lambda part: -len(part[1].a)):
        if batch and _fits(batch[0][1], part[1], len(batch) + 1):
            batch.append(part)
        else:
            batches.append(batch := [part])
    return batches


def _is_plain_group(part: _Part) -> bool:
    """Whether it is some rows of a matrix, with no scale and no addend."""
    region, product = part
    rows = isinstance(region, tuple) and len(region) == 1 and product.a.ndim == 2 and len(product.a) > 0
    return rows and not product.scaled and product.c is None


def _fits(tallest: Product, other: Product, count: int) -> bool:
    (m, k), n = tallest.a.shape, tallest.shape[-1]
    alike = (other.b.shape, other.alpha, other.beta) == (tallest.b.shape, tallest.alpha, tallest.beta)
    return alike and count * (m * k + k * n + m * n) <= _MOST_IN_A_BATCH


def _stacked(products: list[Product]) -> Product:
    tallest = products[0]
    a, b = (x.new_zeros((len(products), *x.shape)) for x in (tallest.a, tallest.b))
    for i, product in enumerate(products):
        a[i, : len(product.a)], b[i] = product.a, product.b
    return replace(tallest, a=a, b=b)
