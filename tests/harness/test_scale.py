"""The very large cases."""

from itertools import islice
from random import Random

import pytest

from gemmcheck.plan.targeted.scale import Scale
from gemmcheck.properties.moves.sizing import plain_unit
from gemmcheck.settings import PROFILES
from gemmcheck.targets.builtin import DISPATCH, PATHS, builtin_target


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("op", [op for op in PATHS if op != "skinny_mm"])
def test_a_large_probe_has_over_eight_rows_of_whole_tiles(op, device):
    """A kernel that counts one column of tiles too many is right until its rows make a second band."""
    space, tiles = builtin_target(op, DISPATCH, "fixed").space, PROFILES["default"][device].probes.tiles
    dtype = space.dtypes[0]
    for seed in range(5):
        cases = [
            probe(plain_unit(space, dtype)) for probe in islice(Scale(space, Random(seed), dtype, seed).large(tiles), 7)
        ]
        sizes = [(max(case.extents("m")), max(case.extents("n"))) for case in cases if case in space and case.fits]
        assert any(m % 256 == n % 256 == 0 and m > 8 * 256 for m, n in sizes)
