from itertools import islice

import pytest

from gemmcheck import Domain
from gemmcheck.plan.leads import draws_of
from gemmcheck.properties import Case, cases
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space
from gemmcheck.triage.shrink import shrink


@pytest.mark.parametrize(
    ("op", "domain", "fails", "simplest"),
    [
        ("mm", {}, lambda c: True, {}),
        ("mm", {}, lambda c: c.k > 128 and c.k % 128, {"k": 129}),
        ("mm", {}, lambda c: c.m > 99 and c.n % 16 == 0 and c.n, {"m": 100, "n": 16}),
        ("mm", {}, lambda c: c.k == 0, {"k": 0}),
        ("mm", {}, lambda c: c.values == "subnormals", {"values": "subnormals"}),
        ("mm", {}, lambda c: c.layout("b").step > 1, {"layouts": (("b", Layout(step=2)),)}),
        ("bmm", {}, lambda c: c.batch > 2 and c.layout("a").pad, {"batch": 3, "layouts": (("a", Layout(pad=1)),)}),
        ("grouped_mm", {}, lambda c: c.groups[:1] == (0,) and sum(c.groups), {"groups": (0, 1)}),
        ("grouped_mm", {}, lambda c: max(c.groups, default=0) > 64, {"m": 65, "groups": (65,)}),
        ("grouped_mm", {}, lambda c: 0 < sum(c.groups) < c.m, {"m": 2, "groups": (1,)}),
        ("mm", {"multiples": {"k": 24}}, lambda c: c.k > 50, {"k": 72}),
        ("mm", {"align": 16}, lambda c: True, {"layouts": (("a", Layout(align=16)), ("b", Layout(align=16)))}),
    ],
)
def test_any_failing_case_shrinks_to_the_simplest(op, domain, fails, simplest):
    domain = Domain(dtypes="bf16", **domain)
    wanted = Case(**{"op": op, "dtype": "bf16", "m": 1, "n": 1, "k": 1, "values": "ones"} | simplest)
    for start in islice(filter(fails, draws_of(cases(op, domain=domain), "seed")), 4):
        calls = []
        steps = [start, *shrink(start, Space(OPS[op], domain), lambda case, _: calls.append(case) or fails(case))]  # noqa: B023
        assert steps[-1] == wanted
        assert len(calls) == len(set(calls)) < 200


def failing_trials(start, fails, **domain):
    return list(shrink(start, Space(OPS[start.op], Domain(**domain)), lambda case, _: fails(case)))


def test_a_crash_at_any_size_takes_few_processes_to_shrink():
    start = Case(op="grouped_gemm", dtype="bf16", problems=((72, 176, 127), (16, 25, 192)), alpha=0.5, beta=2.0)
    steps = failing_trials(start, lambda case: True)
    assert (steps[-1].problems, steps[-1].alpha, steps[-1].beta, len(steps)) == (((1, 1, 1),), 1, 1, 1)


def test_a_fault_of_one_layout_is_reached_in_one_step():
    layouts = (("a", Layout(pad=3)), ("b", Layout(step=2)))
    start = Case(op="bmm", dtype="bf16", batch=7, m=300, n=77, k=513, values="normal", calls="twice", layouts=layouts)
    first, *_ = failing_trials(start, lambda case: case.layout("b").step > 1 and case.n > 1)
    assert first == Case(op="bmm", dtype="bf16", batch=2, m=2, n=2, k=2, values="ones", layouts=layouts[1:])


def test_problems_are_dropped_before_their_layouts_are_tried_one_by_one():
    layouts = tuple((f"{name}{i}", Layout(align=16, pad=8)) for name in "ab" for i in range(8))
    start = Case(op="grouped_gemm", dtype="bf16", problems=((8, 8, 8),) * 8, layouts=layouts)
    steps = failing_trials(start, lambda case: any(layout.pad for _, layout in case.layouts))
    assert sum(len(case.problems) > 1 for case in steps) <= 1


@pytest.mark.parametrize("needs", [lambda layout: layout.transposed, lambda layout: layout.far or layout.pad])
def test_far_strides_that_are_not_needed_go_first(needs):
    far = Layout(transposed=True, far=34)
    start = Case(op="mm", dtype="bf16", m=32, n=27, k=4224, layouts=(("a", far), ("b", far)))
    steps = failing_trials(start, lambda case: needs(case.layout("b")))
    assert steps
    assert not any(case.vast for case in steps)


def test_a_far_stride_that_is_needed_stays():
    start = Case(op="mm", dtype="bf16", m=32, n=27, k=64, layouts=(("a", Layout(far=34)), ("b", Layout(far=34))))
    assert failing_trials(start, lambda case: case.layout("b").far > 31)[-1].layouts == (("b", Layout(far=32)),)
