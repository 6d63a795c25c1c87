"""Cases that are the same in every run, so that accuracy can be plotted against K and compared between runs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ...properties.case import Case
from ...properties.moves.sizing import as_in_a_model, plain_unit, plainest, sized
from ...properties.space import Space

SURVEY_SEED = 1000  # which no drawn case has
# The second shows the bias of truncation, which sums of both signs hide.
_FAMILIES = ("normal", "positive")
_LENGTHS = (64, 256, 1024, 4096, 16384, 65536)
_SIDE = 64


def survey(space: Space, dtype: str, longest: int) -> Iterator[list[Case]]:
    """Each in the usual layouts, of which the first that the kernel accepts will do."""
    for family in (name for name in _FAMILIES if name in space.families):
        for k in (k for k in _LENGTHS if k <= longest):
            with suppress(ValueError):  # too large in this space
                base, sizes = plain_unit(space, dtype), {"m": _SIDE, "n": _SIDE, "k": k}
                each = (sized(lay_out(base, space), sizes, space) for lay_out in (as_in_a_model, plainest))
                cases = [replace(x, values=family, seed=SURVEY_SEED) for x in each if x in space and x.fits]
                yield [case for case in cases if not case.out_format.integer]
