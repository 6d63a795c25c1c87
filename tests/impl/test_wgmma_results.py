"""`wgmma` and `simt` give exact results on a card, or else under the emulator; and the emulator notices faults."""

import pytest
import torch
import wgmma_emulator
from wgmma_cases import batch, beyond_the_pieces, full_width, indices, listed, offsets, scaled

from gemmcheck.impl import catalog
from gemmcheck.impl.wgmma.configs import config_of

FP16, FP32, E5M2 = torch.float16, torch.float32, torch.float8_e5m2
BOTH, BLOCKS = (True, True), [(2, 128), (0, 0), (1, 70)]
SHIFTED = ("shifted", "shifted columns")
PROBLEMS = [(70, 72, 130), (5, 131, 0), (0, 8, 8), (130, 64, 24)]

# The maker; block_m, block_n, stages and slices; and the maker's other arguments.
CASES = {
    "pairs that share b": (batch, (128, 256, 3, 1), 2, 250, 520, 264),
    "pairs that share a": (batch, (128, 256, 3, 1), 1, 300, 500, 264),
    "no pairs": (batch, (128, 256, 3, 1), 1, 130 + 128, 131, 72),
    "more tiles than the queue holds": (batch, (16, 64, 2, 1), 9, 40, 64, 8),
    "slices of uneven length": (batch, (16, 64, 4, 3), 2, 20, 67, 500),
    "more slices than steps": (batch, (16, 64, 4, 8), 1, 16, 128, 130),
    "more groups than lanes": (offsets, (64, 64, 3, 1), [0, 1, 3] * 25 + [70], 72, 70, BOTH),
    "groups in slices": (offsets, (64, 64, 3, 2), [5, 0, 90], 70, 270, BOTH),
    "a tile too low for a column-major a": (offsets, (16, 64, 3, 1), [5, 0, 90], 72, 70, BOTH),
    "padding": (indices, (32, 128, 3, 1), BLOCKS, 131, 130),
    "padding in slices": (indices, (32, 128, 3, 2), BLOCKS, 131, 130, (False, False), torch.bfloat16, True),
    "scales": (scaled, (128, 256, 3, 1), 250, 520, 600),
    "copies of unaligned operands": (batch, (16, 64, 4, 1), 2, 21, 67, 75, SHIFTED),
    "gathered operands": (batch, (64, 64, 2, 1), 2, 130, 67, 203, SHIFTED),
    "a tile that ends inside a tray": (batch, (128, 144, 3, 1), 1, 130, 312 + 128, 136, (False, True)),
    "parts": (batch, (16, 64, 4, 14), 2, 20, 67, 1000),
    "a list": (listed, (64, 64, 3, 1), PROBLEMS, [(False, True), SHIFTED]),
    "fp32 of 12 and 12 bits": (full_width, (64, 64, 3, 1), 130, 12),
    "fp32 of 24 bits and 1": (full_width, (64, 64, 3, 2), 130, 24),
    "fp32 of 1 bit and 24": (full_width, (64, 64, 3, 1), 5, 1),
    "subnormal fp32": (full_width, (64, 64, 3, 1), 20, 7, 2.0**-149),
    "fp32 that has no pieces": (beyond_the_pieces, (64, 64, 3, 1), 70),
    "fp32 that has no pieces, in slices": (beyond_the_pieces, (64, 64, 3, 2), 200),
}
MORE_CASES = {
    "turned operands": (batch, (128, 192, 3, 1), 1, 250, 300, 200, BOTH, FP16),
    "a gathered a, in slices": (batch, (64, 64, 2, 3), 2, 70, 72, 900, ("stepped", True), FP16),
    "a gathered b": (batch, (64, 64, 2, 1), 1, 130, 131, 330, (True, "shifted")),
    "a turned b that ends inside a box": (batch, (128, 208, 3, 1), 1, 250, 500, 136),
    "a narrow tile in slices": (batch, (64, 48, 3, 2), 1, 70, 131, 200, BOTH),
    "a narrow tile of groups": (offsets, (128, 112, 3, 1), [0, 130, 3, 70], 216, 70),
    "a narrow tile of fp32": (batch, (128, 48, 3, 1), 1, 130, 100, 70, BOTH, FP32),
    "a narrow tile across scale blocks": (scaled, (32, 80, 3, 1), 40, 392, 300, (64, 128)),
    "a wide one, in parts": (scaled, (128, 176, 3, 2), 130, 392, 300),
    "two strips": (batch, (256, 128, 3, 1), 1, 520, 256, 130, (True, False)),
    "groups in pairs": (offsets, (128, 256, 3, 1), [0, 130, 3, 0, 70], 512, 130),
    "a tile too tall for a block": (indices, (256, 128, 3, 1), BLOCKS, 256, 130),
    "other scale blocks and dtypes": (scaled, (256, 128, 3, 1), 300, 250, 600, (64, 256), FP32, E5M2),
    "a tile across scale blocks": (scaled, (128, 192, 3, 1), 130, 392, 300, (128, 128), FP16),
    "scales in slices": (scaled, (16, 64, 4, 4), 16, 200, 1300),
    "scales in slices, to fp32": (scaled, (128, 64, 4, 3), 100, 131, 900, (128, 128), FP32),
    "tiles of padding that fill the queue": (indices, (16, 64, 2, 1), [(0, 0)] * 3 + BLOCKS, 64, 70),
    "pairs in parts": (batch, (128, 128, 3, 3), 2, 250, 136, 400),
    "groups in parts": (offsets, (64, 64, 3, 9), [5, 0, 90], 70, 700, BOTH),
    "padding in parts": (indices, (128, 128, 3, 2), BLOCKS, 131, 130, SHIFTED, FP16, True),
    "scales in parts": (scaled, (128, 128, 3, 2), 130, 136, 600, (128, 256)),
    "copies of FP8": (scaled, (16, 64, 4, 1), 20, 70, 300, (128, 128), FP16, E5M2, (True, "stepped")),
    "a list in pairs": (listed, (128, 128, 3, 1), [(130, 256, 70), (20, 250, 130)], [BOTH], FP16, 0),
    "a list too long for one launch": (listed, (16, 64, 3, 1), PROBLEMS * 6, [("stepped", False)]),
    "a list of fp32": (listed, (64, 64, 3, 1), PROBLEMS, [BOTH, SHIFTED], FP32),
    "groups of fp32": (offsets, (128, 128, 3, 1), [0, 130, 3, 70], 256, 70, BOTH, FP32),
    "padding of fp32": (indices, (64, 128, 3, 2), BLOCKS, 131, 130, SHIFTED, FP32),
    "a batch of fp32": (batch, (16, 64, 4, 1), 3, 21, 67, 75, ("stepped", False), FP32),
    "fp32 that has no pieces, in parts": (beyond_the_pieces, (64, 64, 3, 9), 600),
}


def check(device, path, make, tile, *arguments):
    result, right = make(device, config_of(*tile, 1 if make is scaled else 2), *arguments)
    assert torch.equal(result, right), "wrong values"


@pytest.mark.parametrize("name", [*CASES, *(pytest.param(name, marks=pytest.mark.long) for name in MORE_CASES)])
def test_the_result_is_exact(anywhere, name):
    anywhere(check, "mm", "wgmma", *(CASES | MORE_CASES)[name])


def check_simt(device, path, *arguments):
    assert torch.equal(*batch(device, None, *arguments, path=path))


@pytest.mark.parametrize(
    "arguments",
    [(2, 33, 67, 131, SHIFTED, FP16), (3, 1, 40, 7, (True, "stepped"), FP32), (1, 64, 32, 128, BOTH, FP32)],
    ids=["tails", "one row", "whole tiles"],
)
def test_simt_is_exact(anywhere, arguments):
    anywhere(check_simt, "bmm", "simt", *arguments)


def check_config(device, path, make, config, *arguments):
    assert torch.equal(*make(device, config, *arguments))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("make", "arguments"),
    [
        (batch, (3, 1000, 2056, 328)),
        (offsets, ([700, 0, 1301, 3, 1000], 2048, 328)),
        (indices, (BLOCKS * 8, 2056, 328)),
        (scaled, (3000, 2048, 1200)),
        (listed, ([(700, 2048, 328), (1301, 1024, 72), (3, 2056, 640)],)),
        (batch, (3, 1000, 1031, 329, SHIFTED, FP32)),
    ],
    ids=["batch", "offsets", "indices", "scaled", "listed", "fp32"],
)
def test_every_shipped_config_is_exact_over_many_tiles(anywhere, make, arguments):
    for config in catalog.shipped_configs(
        "mm", "wgmma", E5M2 if make is scaled else FP32 if FP32 in arguments else FP16
    ):
        anywhere(check_config, "mm", "wgmma", make, config, *arguments)


def check_planted(old, new, name, launches=4):
    wgmma_emulator.install([(old, new)])
    try:
        for _ in range(launches):  # each has another order
            check("cpu", "wgmma", *(CASES | MORE_CASES)[name])
    finally:
        wgmma_emulator.install()


@pytest.mark.long
@pytest.mark.parametrize(
    ("old", "new", "name", "symptom"),
    [
        ("await_products<1>();", "await_products<2>();", "pairs that share b", "wrong values"),
        ("barrier_wait(at.taken(), at.lap ^ 1);", "", "tiles of padding that fill the queue", "deadlock|wrong values"),
        ("await_stores<TRAYS - 1>();", "await_stores<TRAYS>();", "pairs that share b", "wrong values"),
        ("if (place.paired) meet_cluster();", "", "pairs that share a", "before it was made"),
        ("if (steps > 0) release(last, place);", "", "pairs that share a", "deadlock"),
        ("place.paired && stage < STAGES", "false", "pairs that share a", "a block that has ended"),
        ("    await_previous_kernel();", "", "no pairs", "before the previous kernel"),
        ("GROUPING == OFFSETS && !whole", "false", "more groups than lanes", "wrong values"),
        ("sync_first_threads<32 * WARPS>();", "", "groups in slices", "wrong values"),
    ],
    ids=lambda text: text.strip()[:24],
)
def test_the_emulator_notices_a_planted_fault(emulated, old, new, name, symptom):
    with pytest.raises((AssertionError, SystemError), match=symptom):
        emulated(check_planted, old, new, name)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
def test_any_one_launch_shows_a_block_that_ends_before_its_pair(emulated, seed):
    emulated(wgmma_emulator.reseed, seed)
    with pytest.raises(SystemError, match="a block that has ended"):
        emulated(check_planted, "place.paired && stage < STAGES", "false", "pairs that share a", 1)
