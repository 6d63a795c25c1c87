"""Which values a condition names, and which only hide its fault by luck."""

from dataclasses import replace
from random import Random

import pytest
from stand_in_rules import MM, condition, drawn, explained, prober_of, words

from gemmcheck.outcome import Kind, Outcome
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.space import Space
from gemmcheck.triage.explain.explainer import Explainer
from gemmcheck.triage.explain.tried import COMPILED, SLOW


def test_the_values_that_a_fault_needs_are_named():
    found = condition(replace(MM, values="subnormals"), lambda x: x.values in ("subnormals", "tiny"))
    assert words(found).startswith("the values are subnormals or tiny")


@pytest.mark.parametrize("accepted_by", [(), ("tf32",)])
def test_values_that_show_a_fault_only_in_a_corner_are_not_named_as_sure(accepted_by):
    def fails(case):
        return case.values == "tiny" or (case.values == "normal" and case.k < 4)

    space, outcome = Space(MM.spec), Outcome(Kind.WRONG_VALUE, accepted_by=accepted_by)
    explainer = Explainer(
        replace(MM, values="normal", m=1, n=1, k=1), outcome, space, prober_of(space, fails), [], COMPILED
    )
    explainer.learn({})
    found = explainer.condition
    assert words(found).startswith("the values are tiny (or normal, at some sizes only)")
    assert found.holds(replace(MM, values="normal", k=2))


def test_values_that_are_right_by_luck_do_not_blur_the_rule():
    def fails(case):
        return case.k > 64 and case.k % 64 != 0 and (case.values != "ones" or case.k < 256)

    explainer, lucky = explained(MM, fails), replace(MM, values="ones")
    explainer.review([], [lucky])
    assert words(explainer.condition).startswith("K > 64 and K % 64 ≠ 0;")
    assert explainer.hiding.hid_it(lucky)


@pytest.mark.parametrize("seed", range(3))
def test_where_a_nan_happens_to_lie_is_no_part_of_a_condition(seed):
    def fails(case):
        planted = case.values in ("nan", "infinity", "nan_slices") and case.seed % 2 == 0 and not case.empty
        return planted and Random(repr((seed, case.seed, case.m, case.k))).random() > 0.75**case.m

    explainer = explained(replace(MM, values="nan"), fails, SLOW)
    in_b = [replace(x, values="infinity", seed=1, m=x.m + more) for x in drawn("mm") for more in (0, 1)]
    explainer.review([], in_b)
    assert words(explainer.condition).startswith("the values hold NaN or infinity;")
    assert all(map(explainer.hiding.hid_it, in_b))


@pytest.mark.parametrize("seed", range(3))
def test_a_nan_that_many_shapes_never_show_gets_the_clauses_that_it_needs_and_no_others(seed):
    def fails(case):
        by_chance = Random(repr((seed, case.m, case.n, case.k))).random() > 0.15 or case.elements < 10
        return case.values in ("nan", "infinity", "nan_slices") and case.k % 64 != 0 and not case.empty and by_chance

    explainer = explained(replace(MM, m=1, n=1, k=1, values="nan"), fails)
    run = [replace(x, values="nan") for x in drawn("mm")]
    explainer.review([x for x in run if fails(x)], [x for x in run if not fails(x)])
    assert words(explainer.condition).startswith("K % 64 ≠ 0 and the values hold NaN or infinity")


@pytest.mark.parametrize(
    ("hides", "formula"),
    [(lambda a: a.stride[0] == 0, "m > 8"), (lambda a: a.stored_shape != a.shape, "m > 8 and not a.broadcast")],
    ids=["equal rows", "another path"],
)
def test_a_broadcast_that_only_makes_rows_equal_is_no_part_of_a_condition(hides, formula):
    def fails(case):
        return case.m > 8 and case.k > 1 and not case.empty and not hides(case.placements[0])

    explainer, equal_rows = explained(MM, fails), MM.with_layout("a", Layout(broadcast=(0,)))
    explainer.review([x for x in drawn("mm") if fails(x)], [equal_rows])
    assert explainer.condition.formula.replace(" and k > 1", "") == formula
    assert explainer.hiding.hid_it(equal_rows) is (formula == "m > 8")


@pytest.mark.parametrize(
    ("k", "step", "said"),
    [(65, 64, "K > 64"), (73, 64, "K > 64"), (140, 64, "K > 64"), (97, 96, "K > 96"), (73, 2, "the values")],
)
def test_a_loss_of_precision_names_the_step_that_loses_nothing_until_a_shorter_sum_fails(k, step, said):
    space, outcome = Space(MM.spec), Outcome(Kind.WRONG_VALUE, accepted_by=("split_k_16bit",))
    case, prober = replace(MM, values="normal", m=1, n=1, k=k), prober_of(space, lambda x: x.k > step)
    explainer = Explainer(case, outcome, space, prober, [], COMPILED)
    explainer.learn({})
    assert words(explainer.condition).startswith(said)
    explainer.review([replace(case, k=9)], [])
    assert words(explainer.condition).startswith("the values")
