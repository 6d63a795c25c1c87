"""Arguments that require no gradient: which sets are tried, and how a condition names them."""

from dataclasses import replace

import pytest
from stand_in_rules import condition, words

from gemmcheck.outcome import Kind, Loaded, Outcome
from gemmcheck.plan.explore import Exploration
from gemmcheck.plan.rounds import Brief, Ran
from gemmcheck.properties import Case
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.properties.values.families import EXACT
from gemmcheck.settings import Settings

LINEAR = "function(x[m,k] w[n,k] bias[n]) -> [m,n]+backward"


def needed_for_a_pass(op):
    """The cases of a quick search of a kernel that takes them all."""
    brief = Brief(Space(op_named(op)), "bf16", Settings(device="cpu", profile="quick"), "0", Loaded({}, None), [[]])
    planner, answer = Exploration(brief, may_learn=False).rounds(), None
    while True:
        try:
            asked = planner.send(answer)
        except StopIteration:
            return
        answer = asked() if callable(asked) else [[Ran(x, Outcome(Kind.PASS)) for x in own.cases] for own in asked]
        yield from () if callable(asked) else (x for own in asked if own.topic for x in own.cases)


@pytest.mark.parametrize(
    ("op", "sizes_of_sets"),
    [
        (LINEAR, [1] * 3 + [2] * 3),
        ("function(p[8,4] q[8,4] r[4] s[4]) -> [8,4]+backward", [1] * 4 + [2] * 6 + [3] * 4),
        ("function(p[8,4] q[8,4] r[4] s[4] t[4] ids[8]:int32<4) -> [8,4]+backward", [1] * 5 + [4] * 5),
        ("addmm+backward", [1] * 3 + [2] * 3),
        ("grouped_mm+backward", [1] * 2),
    ],
)
def test_each_argument_is_frozen_alone_and_left_alone_on_telling_values(op, sizes_of_sets):
    def is_telling(case):
        has_c = "beta" not in case.spec.fields or case.beta != 0
        return case.values in EXACT and case.values != "ones" and not case.empty and case.alpha != 0 and has_c

    sets = {frozenset(case.frozen) for case in needed_for_a_pass(op) if case.frozen and is_telling(case)}
    assert sorted(map(len, sets)) == sizes_of_sets


def test_a_condition_names_the_argument_that_is_frozen_and_the_gradient_that_is_wrong():
    def fails(case):
        return "w" in case.frozen and "bias" not in case.frozen

    case = Case(op=LINEAR, dtype="bf16", dims=(("m", 5), ("k", 6), ("n", 7)), frozen=("x", "w"))
    found = condition(case, fails)
    assert words(found).startswith("w requires no gradient and bias requires a gradient;")
    others = [replace(case, frozen=each) for each in ((), ("x",), ("w",), ("x", "w"), ("w", "bias"))]
    assert [*map(found.holds, others)] == [*map(fails, others)]
