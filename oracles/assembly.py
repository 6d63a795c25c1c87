"""The expectation of an output that is made of several products."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from .expectation import Expectation, expect
from .formats import Format
from .product import Product

_Part = tuple[Any, Product]

# Groups are padded to the tallest and worked out as one batch, if that takes no more elements than this.
# Small ones cost by the launch, not by the element.
_MOST_IN_A_BATCH = 2**22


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
    # The fields of one dtype lie together, so that a batch's rows move in few launches.
    numbers, flags = (
        torch.zeros((n, *shape), dtype=x, device=device) for n, x in ((3, torch.float64), (4, torch.bool))
    )
    whole = Expectation(*numbers, *flags)
    for batch in _batches(parts):
        region, tallest = batch[0]
        if len(batch) == 1:
            for field, own in zip(whole, expect(tallest, precision, out), strict=True):
                field[region] = own
            continue
        part = expect(_stacked([product for _, product in batch]), precision, out)
        spans = [(at.start, i * len(tallest.a), len(each.a)) for i, ((at,), each) in enumerate(batch)]
        places = np.hstack([np.arange(rows) + np.array([[start], [padded]]) for start, padded, rows in spans])
        to, of = torch.from_numpy(places).to(device, non_blocking=True)
        for fields, of_part in ((numbers, part[:3]), (flags, part[3:])):
            fields.index_copy_(1, to, torch.stack(of_part).flatten(1, 2).index_select(1, of))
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
    """Each is padded with the last rows of the tallest."""
    tallest = products[0]
    with torch.autocast(tallest.a.device.type, enabled=False):  # which refuses to join some dtypes
        a = torch.cat([rows for each in products for rows in (each.a, tallest.a[len(each.a) :])])
        b = torch.stack([each.b for each in products])
    return replace(tallest, a=a.unflatten(0, (len(products), len(tallest.a))), b=b)
