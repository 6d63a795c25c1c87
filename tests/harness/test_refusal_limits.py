"""The limits that are worked out from the cases which a kernel refused and took. A rule stands in for the kernel."""

from functools import cache
from itertools import islice
from types import SimpleNamespace

import pytest

from gemmcheck.engine.rows.advising import left_out, limits_for_refusals
from gemmcheck.outcome import Kind, Outcome
from gemmcheck.plan.leads import draw
from gemmcheck.properties.domain import LAYOUTS
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.reports.results import LeftOut
from gemmcheck.settings import PROFILES
from gemmcheck.triage.advice import narrowed
from gemmcheck.triage.evidence import Evidence
from gemmcheck.triage.finding import Finding

SPACE = Space(op_named("addmm"))
WRONG = Outcome(Kind.WRONG_VALUE)


@cache
def cases():
    drawn = islice(draw(SPACE, "fp32", PROFILES["quick"]["cpu"].extent, "0"), 200)
    return list(dict.fromkeys(x.changed(before=(), aliased=False) for x in drawn))


def row(takes, fails=lambda case: False):
    evidence = Evidence("fp32", ())
    for case in cases():
        evidence.add(case, Outcome(Kind.REFUSAL) if not takes(case) else WRONG if fails(case) else Outcome(Kind.PASS))
    found = [SimpleNamespace(place=0, finding=Finding(None, x, WRONG, x, {}, 30)) for x in evidence.failures()][:1]
    return SimpleNamespace(evidence=evidence, accepted=SPACE, listed=found, register=SimpleNamespace(faults=found))


@pytest.mark.parametrize(
    ("takes", "limits"),
    [
        (lambda x: x.k % 2 == 0, {"multiples": {"k": 2}}),
        (lambda x: 0 < x.m <= 32, {"ranges": {"m": (1, 32)}}),
        (lambda x: x.values != "infinity", {"values": ["no_infinity"]}),
        (lambda x: x.alpha != 2, {"spec": ["alpha=1/-0.5/-1/0.1/0"]}),
        (
            lambda x: x.layout("b").step == 1,
            {"layouts": {"b": [x for x in LAYOUTS if x not in ("interleaved", "stepped")]}},
        ),
    ],
)
def test_a_check_that_flags_can_say_gives_up_no_pass(takes, limits):
    faults = row(takes)
    assert limits_for_refusals(faults, {}) == limits
    refused = sum(not takes(x) for x in cases())
    counts = left_out(SPACE, narrowed(SPACE, limits), faults.evidence)
    assert counts == LeftOut(0, len(cases()) - refused, refused, refused)


def test_the_passes_that_a_wider_limit_gives_up_are_counted():
    faults = row(lambda x: x.k % 2 == 0 or x.m < 3)
    assert (limits := limits_for_refusals(faults, {})) == {"multiples": {"k": 2}}
    lost = sum(x.k % 2 and x.m < 3 for x in cases())
    assert left_out(SPACE, narrowed(SPACE, limits), faults.evidence).passed == lost > 0
    assert limits_for_refusals(faults, {"multiples": {"n": 2}}) == limits


def test_no_limits_are_given_that_hide_a_fault_or_keep_little():
    lone = next(x for x in cases() if x.k % 2 and x.m < 3)
    assert limits_for_refusals(row(lambda x: x.k % 2 == 0 or x.m < 3, lambda x: x == lone), {}) == {}
    assert limits_for_refusals(row(lambda x: (x.m + x.n + x.k + x.seed) % 3), {}) == {}


def test_a_batch_tells_its_refusals_but_a_failure_counts_for_more():
    evidence, fill = Evidence("fp32", ()), cases()[:5]
    evidence.add_batch(fill, [0, 3], [1, 2])
    evidence.add(fill[2], WRONG)
    evidence.unpack(lambda each: [work() for work in each])
    assert (evidence.passed, evidence.refused) == ([fill[0], fill[3]], [fill[1]])


def test_a_few_refusals_that_are_left_over_do_not_bring_in_a_limit_that_keeps_next_to_nothing():
    def takes(case):
        return case.n <= 64 and 1 in case.placements[1].stride

    limits = limits_for_refusals(row(takes), {})
    assert (limits["ranges"], [*limits["layouts"]]) == ({"n": (0, 64)}, [SPACE.op.operands[1].argument])
