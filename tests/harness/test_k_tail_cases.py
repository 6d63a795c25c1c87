"""A K tail that runs into the next matrix, where a zero hides all but a NaN."""

import pytest
import torch
from test_explore import needed, play

from gemmcheck import Domain
from gemmcheck.plan.targeted.k_tail_cases import k_tail_cases
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space

STACKED = {
    "bmm": "ab",
    "grouped_mm": "b",
    "m_grouped_mm": "b",
    "scaled_grouped_mm": "b",
    "masked_grouped_mm": "ab",
    "k_grouped_mm": "ab",
}
DOMAINS = None, Domain(align=16, layouts={"a": "contiguous"}), Domain(multiples={"k": 64})


def shows_an_overrun(case, name, tile):
    """Whether a line of a matrix that counts is finite, and would not be if it were read in whole tiles."""
    if case.values != "nan" or case.empty or case.vast or case.sampled or any(x.pad or x.gap for _, x in case.layouts):
        return False
    x = next(x.tensor for x in build(case, torch.device("cpu")) if x.name == name).float()
    x = x if next(x for x in case.operands if x.name == name).dims[-2] == "k" else x.mT
    matrices = x[: case.used].split(case.groups) if case.spec.preset == "k_grouped_mm" else x.unbind()
    idle = (case.groups and not case.groups[0]) or (case.blocks and 0 not in dict(case.blocks))
    if len(matrices) < 2 or idle:
        return False
    own, after = matrices[0].isnan().any(0), matrices[1][: -len(matrices[0]) % tile].isnan().any(0)
    return bool((after & ~own).any())


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize("op", STACKED)
@pytest.mark.long(but_one_in=4)
def test_a_short_search_would_show_a_tail_that_runs_into_the_next_matrix(op, domain):
    played = needed(play(op, "cuda", domain, profile="quick"), "case with NaN just past the end of K")
    for name in STACKED[op]:
        for tile in (128, 256) if domain is DOMAINS[-1] else (32, 64, 128, 256):
            assert any(shows_an_overrun(case, name, tile) for case in played), (name, tile)


@pytest.mark.parametrize("op", OPS)
def test_only_stacked_operands_have_k_tail_cases_and_each_is_tried_aligned_and_not_in_both_orders(op):
    space = Space(OPS[op])
    tried = {
        (name, case.layout(name).transposed, max(case.extents("k")) % 16 == 0)
        for case in k_tail_cases(space, space.dtypes[-1])
        for name in "ab"[case.seed % 2]
    }
    assert tried == {(name, x, y) for name in STACKED.get(op, "") for x in (False, True) for y in (False, True)}


def test_a_pass_needs_each_of_them():
    assert len(needed(play("bmm", profile="quick"), "case with NaN just past the end of K")) == 8
