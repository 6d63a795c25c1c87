"""Which cases a row gets. No kernel runs: every case is taken to pass."""

from contextlib import suppress
from itertools import repeat
from typing import NamedTuple

import pytest

from gemmcheck import Domain
from gemmcheck.outcome import Kind, Launched, Loaded, Outcome
from gemmcheck.plan.configs import CONFIG
from gemmcheck.plan.explore import Exploration
from gemmcheck.plan.rounds import Brief, Group, Ran
from gemmcheck.plan.shapes import cases_of_shape
from gemmcheck.properties import Case
from gemmcheck.properties.domain import USES
from gemmcheck.properties.edges import edges
from gemmcheck.properties.limits import MAX_BYTES
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space, uses
from gemmcheck.properties.ways import GPU_WAYS
from gemmcheck.settings import Settings

PROBE = "far or huge size"


class Played(NamedTuple):
    groups: list[Group]
    untried: dict[str, int]

    @property
    def cases(self):
        """Fills aside."""
        return [case for group in self.groups for case in group.cases]


def play(
    op,
    device="cpu",
    domain=None,
    configs=0,
    hints=(),
    cards=1,
    tunes=bool,
    specialises=lambda case: "",
    ours=False,
    **how,
):
    """Follow a planner to its end. On a CPU, the kernel is interpreted."""
    space, settings = Space(OPS[op], domain), Settings(device=device, **how)
    loaded = Loaded({}, None, cards=cards * (device == "cuda"), capability=(9, 0))
    brief = Brief(space, space.dtypes[-1], settings, str(settings.seed), loaded, [list(hints)], checks_the_tuner=ours)
    launches = (Launched("kernel", "", interpreted=device == "cpu"),)

    def run(case):
        assert case in space
        assert Case.from_dict(case.to_dict()) == case
        seen = {"configs": int(configs * tunes(case)), "specialisations": frozenset({str(specialises(case))})}
        return Ran(case, Outcome(Kind.PASS, launches=launches, **seen))

    exploration, groups, answer = Exploration(brief, may_learn=False), [], None
    planner = exploration.rounds()
    with suppress(StopIteration):
        while True:
            asked = planner.send(answer)
            groups += [] if callable(asked) else asked
            answer = asked() if callable(asked) else [list(map(run, group.cases)) for group in asked]
    return Played(groups, {reason: count for reason, count in exploration.untried.items() if count})


def needed(played, topic=None):
    """The cases without which a search does not pass."""
    return [case for group in played.groups if group.topic and topic in (None, group.topic) for case in group.cases]


@pytest.mark.parametrize("op", OPS)
@pytest.mark.long(but_one_in=2)
def test_every_op_is_tried_at_scale_and_with_state(op):
    reached = set().union(*map(edges, needed(play(op))))
    wanted = {"scale: huge strides", "scale: a huge tensor", "scale: a size past 65,535", "scale: over 132 tiles"}
    wanted |= {"calls: after others", "memory: aliased operands"}
    wanted |= {"scale: over 100 groups"} if "g" in OPS[op].dims else set()
    assert wanted <= reached


def test_a_gpu_gets_every_way_to_call_within_the_cap_on_memory():
    played = play("mm", "cuda")
    assert {case.calls for case in needed(played)} >= set(GPU_WAYS) - {"other_device"}
    assert "operands on another device need two cards" in played.untried
    assert any(case.fence for case in needed(played))
    assert 2**32 <= max(case.nbytes for case in played.cases) <= MAX_BYTES
    assert any(case.calls == "other_device" for case in needed(play("mm", "cuda", cards=2, profile="quick")))


@pytest.mark.parametrize(("device", "profile", "count"), [("cuda", "quick", 10), ("cuda", "default", 45)])
def test_a_pass_needs_every_probe_of_scale(device, profile, count):
    assert len(needed(play("bmm", device, profile=profile), PROBE)) == count


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("device", "profile"), [("cpu", "quick"), ("cuda", "quick"), ("cuda", "default")])
def test_a_pass_needs_every_size_of_the_output_past_the_grid(device, profile, seed):
    probes = needed(play("bmm", device, profile=profile, seed=seed), PROBE)
    assert max(case.batch for case in probes) > 65_535
    assert min(max(case.m for case in probes), max(case.n for case in probes)) > 65_535 * 256


def test_a_pass_needs_only_the_probes_that_the_domain_allows():
    domain = Domain(without=["past_int32", "past_65535"])
    assert 0 < len(needed(play("mm", domain=domain), PROBE)) < len(needed(play("mm"), PROBE))


def test_a_whole_search_leaves_no_probe_where_the_domain_allows_none():
    plain = Domain(layouts=dict.fromkeys("ab", "contiguous"), without=USES)
    assert not play("mm", domain=plain).untried


def test_a_domain_keeps_the_probes_and_leaves_out_what_it_is_without():
    narrow = Domain(align=16, multiples={"k": 32}, layouts={"a": "contiguous"})
    assert {"aliasing", "past_int32", "past_65535"} <= set().union(*map(uses, play("bmm", domain=narrow).cases))
    assert not any(map(uses, play("bmm", "cuda", Domain(without=USES)).cases))


def test_every_config_of_an_autotuner_gets_exact_cases_and_some_calls_tune():
    played = play("mm", configs=70)
    assert {case.config for case in needed(played, CONFIG) if case.values == "integers"} >= set(range(70))
    assert sum(case.config is None and not case.before for case in played.cases) >= 5


def test_our_own_tuner_meets_every_kind_of_case_but_no_batch():
    played = play("bmm", "cuda", configs=4, ours=True)
    tuning = [case for case in played.cases if case.config is None]
    assert len(played.cases) / 8 < len(tuning) < len(played.cases) / 3
    assert {case.calls for case in tuning} >= set(GPU_WAYS) - {"other_device"}
    assert {"past_int32", "aliasing"} <= set().union(*map(uses, tuning))
    assert {group.fill.lead.config for group in played.groups if group.fill} == set(range(4))
    assert sorted(case.config for case in played.cases if case.repeats >= 500) == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("op", ["addmm", "grouped_gemm"])
def test_no_config_or_probe_is_spent_on_a_case_whose_product_does_not_count(op, seed):
    played = play(op, configs=30, profile="quick", seed=seed)
    idle = [case for case in played.cases if not case.alpha]
    assert idle
    assert [case for case in idle if case.sampled or "past_int32" in uses(case)] == []
    assert all(case.alpha for case in needed(played, CONFIG))


@pytest.mark.parametrize("tunes", [lambda case: case.out_dtype == "fp16", lambda case: case.m <= 64])
def test_each_config_is_given_a_case_that_leads_to_the_autotuner(tunes):
    played = play("block_fp8_matmul", configs=40, tunes=tunes).cases
    assert {case.config for case in played if case.values == "integers" and tunes(case)} >= set(range(40))


def test_the_larger_of_two_autotuners_has_each_config_swept():
    played = play("block_fp8_matmul", configs=40, tunes=lambda x: 1 if x.block_size[1] == 32 else 0.1)
    swept = {case.config for case in played.cases if case.values == "integers" and case.block_size[1] == 32}
    assert (swept >= set(range(40)), [reason for reason in played.untried if "autotune" in reason]) == (True, [])


@pytest.mark.parametrize("op", ["masked_grouped_mm", "m_grouped_mm"])
def test_a_swept_config_gets_whole_tiles_of_rows_that_count(op):
    played = needed(play(op, "cuda", configs=20, profile="quick"), CONFIG)
    swept = [case for case in played if case.values == "integers" and case.k in (256, 273)]
    assert {case.config for case in swept if max(m for m, _, _ in case.products) >= 128} >= set(range(20))


def test_configs_that_only_a_huge_case_leads_to_are_listed():
    untried = play("mm", configs=5, tunes=lambda case: case.sampled).untried
    assert untried["autotune configs that never ran on a case with an exact answer"] == 5


def test_a_requested_shape_gets_a_product_that_counts():
    space = Space(OPS["addmm"])
    drawn = repeat(Case(op="addmm", dtype="fp32", m=2, n=2, k=2, alpha=0.0, beta=1.0))
    assert [case.alpha for case in cases_of_shape({"k": 7}, space, drawn)] == [1, 1, 1, 0, 0, 0]


def test_many_configs_do_not_hold_up_the_other_cases():
    played = play("mm", "cuda", configs=200).cases[:199]
    assert any(case.calls != "once" for case in played)
    assert "scale: huge strides" in set().union(*map(edges, played))


def test_a_few_calls_tune_on_a_gpu_and_a_pass_needs_them():
    played = play("mm", "cuda", configs=40)
    tuning = [case for case in played.cases if case.config is None]
    assert 2 <= len(tuning) <= len(played.cases) / 40
    assert all(case in needed(played, CONFIG) for case in tuning)


def test_named_shapes_and_those_of_real_models_are_tried():
    shapes = {(case.n, case.k) for case in needed(play("mm", "cuda", hints=[{"n": 136, "k": 4352}]))}
    assert (136, 4352) in shapes
    assert any(k in (768, 2048, 2880, 3584, 4096, 7168, 8192) and n >= 256 for n, k in shapes)


@pytest.mark.parametrize("dim", ["k", ""])
def test_a_long_size_is_marked_only_if_the_kernel_compiles_for_it(dim):
    played = play("mm", "cuda", profile="quick", specialises=lambda case: getattr(case, dim, 0), hints=[{"k": 2**15}])
    marked = [group for group in played.groups if group.unrolled]
    assert all(group.unrolled == group.cases[0].k for group in marked)
    assert (2**15 in {group.unrolled for group in marked}, bool(marked)) == (bool(dim),) * 2
