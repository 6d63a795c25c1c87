"""The drawn cases of a search: what they reach, and how few compilations they cost."""

from itertools import islice
from random import Random

import pytest
import torch
from test_coverage import planned
from test_explore import needed, play

from gemmcheck import Domain
from gemmcheck.plan.fast_paths import FastPaths
from gemmcheck.plan.fills.covering import band_of
from gemmcheck.plan.leads import draw
from gemmcheck.properties import tensors
from gemmcheck.properties.edges import edges
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space
from gemmcheck.settings import PROFILES


def in_groups(op, specialises):
    """The cases of the groups that have fills, and how many compilations those take."""
    groups = [x for x in play(op, "cuda", specialises=specialises, profile="quick").groups if x.fill]
    played = [case for group in groups for case in (*group.cases, *group.fill)]
    return played, len(set(map(specialises, played)))


def as_triton_does(case):
    places = [case.placement(operand) for operand in case.spec.operands[:2]]
    numbers = [case.m, case.n, case.k, *(n for place in places for n in (*place.stride[-2:], place.offset))]
    return tuple((n == 1, n % 16 == 0) for n in numbers)


def test_a_group_shares_a_compilation_but_not_its_sizes():
    played, compilations = in_groups("grouped_mm", as_triton_does)
    assert compilations < 40
    assert len({(case.m, case.n, case.k) for case in played}) > 200


def test_sizes_that_are_seen_to_recompile_are_held_still():
    played, compilations = in_groups("mm", lambda case: (case.n, case.k))
    assert compilations < 45
    assert len({case.m for case in played}) > 50


def test_a_slow_compiler_that_chooses_tiles_by_m_gets_few_builds_and_every_range_of_m():
    built = set()

    def shows(case):
        is_new = (key := (band_of(case.m), case.n, case.k)) not in built
        built.add(key)
        return {"compiled_otherwise": is_new and (case.n, case.k) not in {x[1:] for x in built - {key}}}

    cases = planned("mm", "cuda", shows=shows)
    assert len({(band_of(x.m), x.n, x.k) for x in cases}) < 200
    assert len(cases) > 5000
    assert {x.m.bit_length() for x in cases} >= set(range(1, 13))


def test_bands_hold_each_size_once():
    bands = sorted({band_of(size) for size in range(1, 257)})
    assert bands == [(1, 16), (17, 32), (33, 64), (65, 128), (129, 192), (193, 256)]


def cannot_be_flattened(tensor):
    return min(tensor.shape) > 1 and tensor.stride(0) != tensor.shape[1] * tensor.stride(1)


@pytest.mark.parametrize("seed", range(5))
def test_even_a_short_search_has_a_stepped_operand_of_an_odd_width(seed):
    assert cannot_be_flattened(torch.ones(4, 7)[:, ::2])
    played = play("mm", domain=Domain(layouts=dict.fromkeys("ab", "stepped")), profile="quick", seed=seed)
    assert any(cannot_be_flattened(tensors(x)[1]) for x in needed(played, "edge and layout"))


@pytest.mark.parametrize("seed", range(3))
def test_even_a_short_search_reaches_every_layout_of_each_operand(seed):
    reached = set().union(*map(edges, needed(play("mm", profile="quick", seed=seed))))
    kinds = ("contiguous", "transposed", "padded", "stepped", "broadcast", "misaligned")
    assert {f"layout of {name}: {kind}" for name in "ab" for kind in kinds} | {"k: long"} <= reached


def test_the_seed_decides_the_cases():
    first, again, other = (play("mm", "cuda", profile="quick", seed=seed).cases for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("op", ["mm", "block_fp8_matmul"])
@pytest.mark.parametrize("ragged", "mnk")
def test_where_all_sizes_but_one_are_whole_tiles_that_one_mostly_has_a_tail_after_whole_tiles(op, ragged):
    space = Space(OPS[op])
    paths = FastPaths(space, Random(0))
    drawn = draw(space, space.op.dtypes[0], PROFILES["default"]["cpu"].extent, "0")
    made = [paths.dense(case).sizes() for case in islice(drawn, 160) if not case.empty]
    sizes = [x[ragged] for x in made if all(x[dim] % 64 == 0 for dim in "mnk" if dim != ragged)]
    assert sum(size > 128 and size % 32 > 0 for size in sizes) >= len(made) / 16
    assert any(size < 64 for size in sizes)
