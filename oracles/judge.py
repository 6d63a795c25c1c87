"""Hold an output against its expectation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from .expectation import Expectation
from .fetching import fetch
from .floats import round_to, spacing
from .formats import Format, format_of
from .summaries import start_summarising
from .verdict import Element, Mismatch, Picture, Verdict

SHOWN = 4
_SAMPLED = 24
_CELLS = 48, 64  # of a picture, at most


class _Marks(NamedTuple):
    got: Tensor
    low: Tensor
    high: Tensor
    judged: Tensor
    wrong: Tensor
    exact: Tensor
    non_finite: Tensor


def judge(output: Tensor, expected: Expectation) -> Verdict:
    """Each element must lie between the roundings of `reference - slack` and `reference + slack`."""
    n_wrong, verdict = count([(output, expected)])
    if not n_wrong:
        return verdict
    got, low, high, judged, wrong, exact, non_finite = _marks(*_arguments(output, expected))
    places = wrong.nonzero()
    shown, (cell, codes) = places[:SHOWN], _cells(wrong, judged)
    marks = [x[shown.unbind(1)].double() for x in (non_finite, exact, got, expected.reference, low, high)]
    indices = shown, torch.stack(places.aminmax(dim=0), 1), places[:: -(-n_wrong // _SAMPLED)], codes
    fetched = fetch([torch.stack(marks, 1), *(x.double() for x in indices)])()
    first, box, sample, lines = (tuple(map(tuple, x.long().tolist())) for x in fetched[1:])
    elements = tuple(
        Element(at, "non-finite" if is_non_finite else "exact" if is_exact else "bounded", *values)
        for at, (is_non_finite, is_exact, *values) in zip(first, fetched[0].tolist(), strict=True)
    )
    grid = tuple("".join(" .#+"[code] for code in line) for line in lines)
    picture = Picture((0, 0), (wrong.numel() // wrong.shape[-1], wrong.shape[-1]), cell, grid)
    return replace(verdict, mismatch=Mismatch(n_wrong, box, elements, sample, picture))


def count(pairs: Sequence[tuple[Tensor, Expectation]]) -> tuple[int, Verdict]:
    """How many elements of some outputs are wrong, and their verdict but for its mismatch. It takes one wait."""
    if not (calls := [_arguments(output, expected) for output, expected in pairs if output.numel()]):
        return 0, Verdict()
    *counts, bound_used = start_summarising(_summary, calls)()
    n_wrong, n_exact, n_bounded, n_non_finite, n_weak, n_unjudged, n_nonzero = map(int, counts)
    return n_wrong, Verdict(n_exact, n_bounded, n_non_finite, n_weak, n_unjudged, n_nonzero, bound_used)


def _arguments(output: Tensor, expected: Expectation) -> tuple[Tensor, Expectation, Format]:
    return output.detach(), expected, format_of(output.dtype)


def _marks(output: Tensor, expected: Expectation, form: Format) -> _Marks:
    got, reference, slack = output.double(), expected.reference, expected.slack
    low, high = round_to(reference - slack, form), round_to(reference + slack, form)
    right = ((low <= got) & (got <= high)) | (got.isnan() & reference.isnan())
    right = torch.where(expected.any_non_finite, ~got.isfinite(), right) | (expected.maybe_nan & got.isnan())
    judged = expected.specified & ~expected.unjudged
    non_finite = judged & (expected.any_non_finite | ~reference.isfinite())
    return _Marks(got, low, high, judged, judged & ~right, judged & ~non_finite & (slack == 0), non_finite)


def _summary(output: Tensor, expected: Expectation, form: Format) -> tuple[list[Tensor], list[Tensor]]:
    got, low, high, judged, wrong, exact, non_finite = _marks(output, expected, form)
    reference, inexact = expected.reference, judged & ~non_finite & ~exact
    weak = inexact & (((low <= 0) & (high >= 0)) | ((low <= 2 * reference) & (high >= 2 * reference)))
    unjudged, nonzero = expected.specified & expected.unjudged, exact & (low != 0) & low.isfinite()
    used = (distance(reference, got, form) / expected.slack).where(inexact & got.isfinite(), 0)
    return [wrong, exact, inexact & ~weak, non_finite, weak, unjudged, nonzero], [used]


def _cells(wrong: Tensor, judged: Tensor) -> tuple[tuple[int, int], Tensor]:
    """Their size, and a code for each. The sides are powers of two, so that a cell never straddles two tiles."""
    masks = torch.stack([wrong, judged & ~wrong]).reshape(2, -1, wrong.shape[-1]).float()
    _, rows, columns = masks.shape
    height, width = (1 << ((size - 1) // most).bit_length() for size, most in zip((rows, columns), _CELLS, strict=True))
    some_wrong, some_right = torch.nn.functional.max_pool2d(masks, (height, width), ceil_mode=True)
    return (height, width), 2 * some_wrong + some_right


def distance(reference: Tensor, got: Tensor, form: Format) -> Tensor:
    """From the reference to the nearest real number that rounds to `got`."""
    gap = spacing(got.nextafter(reference), form)
    return ((reference - got).abs() - gap / 2).clamp(min=0)
