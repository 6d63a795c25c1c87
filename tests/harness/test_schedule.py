from itertools import islice
from random import Random

import pytest

from gemmcheck.outcome import Kind, Outcome
from gemmcheck.plan.fast_paths import Tidy
from gemmcheck.plan.schedule import Schedule, draw
from gemmcheck.properties.edges import edges
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space
from gemmcheck.properties.strategies import cases_in
from gemmcheck.settings import PROFILES


def play(op, count, specialisation=lambda case: None, device="cuda", seed="0"):
    """The cases that a kernel gets, and its compilations, if it compiles for each new specialisation."""
    schedule, compiled, played = Schedule(Space(OPS[op]), "bf16", PROFILES["quick"][device], seed), set(), []
    for case in islice(schedule, count):
        key = specialisation(case)
        schedule.learn(Outcome(Kind.PASS, compilations=int(key not in compiled)))
        compiled.add(key)
        played.append(case)
    return played, len(compiled)


def as_triton_does(case):
    places = [case.placement(operand) for operand in case.spec.operands[:2]]
    numbers = [case.m, case.n, case.k, *(n for place in places for n in (*place.stride[-2:], place.offset))]
    return tuple((n == 1, n % 16 == 0) for n in numbers)


def test_a_batch_shares_a_compilation_but_not_its_sizes():
    played, compilations = play("grouped_mm", 240, as_triton_does)
    assert compilations < 40
    assert len({(case.m, case.n, case.k) for case in played}) > 200


def test_sizes_that_are_seen_to_recompile_are_held_still():
    played, compilations = play("mm", 240, lambda case: (case.n, case.k))
    assert compilations < 45
    assert len({case.m for case in played}) > 50


def test_even_a_short_search_reaches_every_layout_of_each_operand():
    for seed in "012":
        reached = set().union(*map(edges, play("mm", 32, device="cpu", seed=seed)[0]))
        kinds = ("contiguous", "transposed", "padded", "stepped", "broadcast", "misaligned")
        assert {f"layout of {name}: {kind}" for name in "ab" for kind in kinds} | {"k: long"} <= reached


def test_the_seed_decides_the_cases():
    assert play("mm", 20)[0] == play("mm", 20)[0] != play("mm", 20, seed="1")[0]


@pytest.mark.parametrize("op", ["mm", "block_fp8_matmul"])
@pytest.mark.parametrize("ragged", "mnk")
def test_where_all_sizes_but_one_are_whole_tiles_that_one_mostly_has_a_tail_after_whole_tiles(op, ragged):
    space = Space(OPS[op])
    tidy = Tidy(space, Random(0))
    drawn = draw(cases_in(space, space.op.dtypes[0], PROFILES["default"]["cpu"].extent), "0")
    made = [tidy.dense(case).sizes() for case in islice(drawn, 160) if not case.empty]
    sizes = [x[ragged] for x in made if all(x[dim] % 64 == 0 for dim in "mnk" if dim != ragged)]
    assert sum(size > 128 and size % 32 > 0 for size in sizes) >= len(made) / 16
    assert any(size < 64 for size in sizes)
