"""Hold an output against its expectation."""

from collections.abc import Iterable, Sequence
from dataclasses import fields

import torch
from torch import Tensor

from .expectation import Expectation
from .floats import round_to, spacing
from .formats import Format, format_of
from .verdict import Element, Mismatch, Picture, Verdict

SHOWN = 4
_SAMPLED = 24
_CELLS = 48, 64  # of a picture, at most


def judge(output: Tensor, expected: Expectation) -> Verdict:
    """Each element must lie between the roundings of `reference - slack` and `reference + slack`."""
    form = format_of(output.dtype)
    got, reference, slack = output.detach().double(), expected.reference, expected.slack
    low, high = round_to(reference - slack, form), round_to(reference + slack, form)

    right = ((low <= got) & (got <= high)) | (got.isnan() & reference.isnan())
    right = torch.where(expected.any_non_finite, ~got.isfinite(), right) | (expected.maybe_nan & got.isnan())
    judged = expected.specified & ~expected.unjudged
    non_finite = judged & (expected.any_non_finite | ~reference.isfinite())
    exact = judged & ~non_finite & (slack == 0)
    inexact = judged & ~non_finite & ~exact
    weak = inexact & (((low <= 0) & (high >= 0)) | ((low <= 2 * reference) & (high >= 2 * reference)))
    wrong = judged & ~right

    masks = (
        wrong,
        exact,
        inexact & ~weak,
        non_finite,
        weak,
        expected.specified & expected.unjudged,
        exact & (low != 0) & low.isfinite(),
    )
    used = (distance(reference, got, form) / slack).where(inexact & got.isfinite(), 0)
    most_used = used.max() if used.numel() else used.sum()
    counted = torch.stack([mask.count_nonzero() for mask in masks]).double()
    *counts, bound_used = torch.cat([counted, most_used[None]]).tolist()
    n_wrong, n_exact, n_bounded, n_non_finite, n_weak, n_unjudged, n_nonzero = map(int, counts)

    mismatch = None
    if n_wrong:
        places = wrong.nonzero()
        first = tuple(
            Element(
                at,
                "non-finite" if non_finite[at] else "exact" if exact[at] else "bounded",
                *(float(x[at]) for x in (got, reference, low, high)),
            )
            for at in map(tuple, places[:SHOWN].tolist())
        )
        box = tuple(zip(places.amin(0).tolist(), places.amax(0).tolist(), strict=True))
        sample = tuple(map(tuple, places[:: -(-n_wrong // _SAMPLED)].tolist()))
        mismatch = Mismatch(n_wrong, box, first, sample, _picture(wrong, judged))
    return Verdict(n_exact, n_bounded, n_non_finite, n_weak, n_unjudged, n_nonzero, bound_used, mismatch)


def judge_together(pairs: Sequence[tuple[Tensor, Expectation]]) -> Verdict:
    """Several outputs, for the launches and the one wait that a single one takes. A mismatch counts them as one row."""

    def joined(tensors: Iterable[Tensor]) -> Tensor:
        return torch.cat([tensor.flatten() for tensor in tensors])

    whole = (joined(getattr(expected, field.name) for _, expected in pairs) for field in fields(Expectation))
    return judge(joined(output for output, _ in pairs), Expectation(*whole))


def _picture(wrong: Tensor, judged: Tensor) -> Picture:
    """A cell's sides are powers of two, so that it never straddles two tiles."""
    masks = torch.stack([wrong, judged & ~wrong]).reshape(2, -1, wrong.shape[-1]).float()
    _, rows, columns = masks.shape
    height, width = (1 << ((size - 1) // most).bit_length() for size, most in zip((rows, columns), _CELLS, strict=True))
    some_wrong, some_right = torch.nn.functional.max_pool2d(masks, (height, width), ceil_mode=True).long()
    grid = tuple("".join(" .#+"[code] for code in line) for line in (2 * some_wrong + some_right).tolist())
    return Picture((0, 0), (rows, columns), (height, width), grid)


def distance(reference: Tensor, got: Tensor, form: Format) -> Tensor:
    """From the reference to the nearest real number that rounds to `got`."""
    gap = spacing(got.nextafter(reference), form)
    return ((reference - got).abs() - gap / 2).clamp(min=0)
