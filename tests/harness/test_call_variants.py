"""The uses that a drawn case is changed into."""

from random import Random

import pytest

from gemmcheck.outcome import Loaded
from gemmcheck.plan.call_variants import CallVariants
from gemmcheck.properties import Case
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named

SPACE = Space(op_named("mm"))
FORMS = {(5, 5, 9), (5, 5, 5), (5, 7, 9)}  # a @ a.T, a @ a, and an overlap


def aliased(seed, dtype, times):
    variant = CallVariants(SPACE, Random(seed)).available(Loaded({}, None), interpreted=True, contained=True)[
        "aliasing"
    ]
    cases = [variant(Case(op="mm", dtype=dtype, m=5, n=7, k=9)) for _ in range(times)]
    return {(case.m, case.n, case.k) for case in cases if case.aliased}


@pytest.mark.parametrize("seed", range(5))
def test_three_tries_reach_every_form_of_aliasing_in_one_row_or_across_three(seed):
    assert aliased(seed, "bf16", 3) == FORMS
    assert set().union(*(aliased(seed, dtype, 1) for dtype in SPACE.dtypes)) == FORMS
