"""Cases that are built together get all that each would get alone."""

from itertools import cycle, islice

import pytest
import torch

from gemmcheck.executor.fusion.fuser import card_fuser
from gemmcheck.oracles.fusing import fused_by
from gemmcheck.plan.leads import draw
from gemmcheck.properties import Case
from gemmcheck.properties.extent import Extent
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.memory.arena import Arena
from gemmcheck.properties.memory.buffers import rooms
from gemmcheck.properties.memory.guards import POISON, start_comparing
from gemmcheck.properties.memory.operands import as_stored, build, made
from gemmcheck.properties.memory.stock import Stock
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named

CPU = torch.device("cpu")
SMALL = Case(op="mm", dtype="bf16", m=3, n=5, k=7)


@pytest.fixture(params=["cpu", *(pytest.param(x, marks=pytest.mark.gpu) for x in ("card", "fused"))])
def device(request):
    with fused_by(card_fuser() if request.param == "fused" else None):
        yield CPU if request.param == "cpu" else torch.device("cuda", 0)


def arena_of(cases, stock):
    return Arena({case: rooms(case) for case in cases}, stock)


def place_of(guarded):
    x = guarded.tensor
    where = x.untyped_storage().nbytes(), x.storage_offset(), x.data_ptr() % 512
    return guarded.name, x.dtype, x.shape, x.stride(), *where, guarded.writable


def assert_as_alone(cases, stock):
    for case, together in zip(cases, arena_of(cases, stock).operands, strict=True):
        for x, alone in zip(together, build(case, stock.device), strict=True):
            assert place_of(x) == place_of(alone), case
            if x.tensor.is_cuda and x.tensor.double().isnan().any():  # one that the host makes has other bits
                torch.testing.assert_close(x.tensor.double(), alone.tensor.double(), rtol=0, atol=0, equal_nan=True)
                x.poison()
                alone.poison()
            assert x.memory[: alone.nbytes].equal(alone.memory), (case, x.name)
            assert x.memory[alone.nbytes :].eq(POISON).all(), (case, x.name)


@pytest.mark.parametrize("op", [*OPS, "scaled_mm+scales=tensor+bias"])
def test_each_operand_has_the_storage_guards_and_bits_that_it_has_alone(device, op):
    space, stock = Space(op_named(op)), Stock(device)
    drawn = list(islice(draw(space, space.dtypes[0], Extent(size=24, long_k=300, count=3, tiles=8), "0"), 5))
    for precision in ((), ("divided_scales", "split_k_16bit")):
        families = zip(cycle(drawn), 2 * space.families)
        cases = [x.changed(values=family, seed=1, precision=precision) for x, family in families]
        assert_as_alone([*dict.fromkeys(cases)], stock)


def test_so_has_one_that_is_aliased_sampled_or_too_large_to_keep(device):
    large = [SMALL.changed(m=side, k=side, values=family) for side in (200, 600) for family in ("signs", "nan")]
    assert_as_alone([SMALL.changed(aliased=True), SMALL.changed(sampled=True, k=600), *large, SMALL], Stock(device))


def test_memory_between_unmapped_pages_is_not_shared():
    far = SMALL.with_layout("a", Layout(far=31))
    arena = arena_of([SMALL, far], Stock(CPU))
    (a, _), (far_a, _) = arena.operands
    assert far_a.tensor.equal(a.tensor)
    assert sum(len(run) for run, _ in arena.runs()) < 2**20


@pytest.mark.parametrize("slab", [0, 30_000, 2**23])
def test_a_changed_byte_is_found_in_any_guard_or_input_but_not_in_an_output(monkeypatch, device, slab):
    monkeypatch.setattr("gemmcheck.properties.memory.arena._SLAB_BYTES", slab)
    plain = SMALL.changed(op="skinny_mm")
    arena = arena_of([plain, plain.with_layout("out", Layout(pad=1)), plain.changed(seed=1)], Stock(device))
    assert not start_comparing(arena.runs())()
    for guarded in (x for built in arena.operands for x in built):
        first = guarded.tensor.data_ptr() - guarded.memory.data_ptr()
        for at in (0, first - 1, first, first + guarded.tensor.untyped_storage().nbytes(), guarded.nbytes - 1):
            guarded.memory[at] ^= 1
            allowed = guarded.writable and at == first
            assert start_comparing(arena.runs())() is not allowed, (guarded.name, at)
            assert (guarded.damage() is None) is allowed
            guarded.memory[at] ^= 1


def test_a_stock_stays_within_its_limit_and_makes_again_what_it_has_dropped(monkeypatch):
    monkeypatch.setattr("gemmcheck.properties.memory.stock._MOST_BYTES", 2**16)
    stock = Stock(CPU)
    for seed in [*range(20)] * 2:
        recipe, shape = [("integers", {"seed": seed, "limit": 9})], (seed + 1, 50)
        assert stock.values(recipe, shape).equal(as_stored(made(recipe, shape, CPU), CPU))
        assert 0 < sum(x.untyped_storage().nbytes() for x in stock._kept.values()) <= 2**16
