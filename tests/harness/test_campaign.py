"""Which cases a row gets. No kernel runs: every case is taken to pass."""

from itertools import repeat

import pytest

from gemmcheck import Domain
from gemmcheck.outcome import Kind, Launched, Loaded, Outcome
from gemmcheck.plan.campaign import Campaign
from gemmcheck.plan.shapes import cases_of_shape
from gemmcheck.properties import Case
from gemmcheck.properties.case import GPU_CALLS, MAX_BYTES
from gemmcheck.properties.domain import USES
from gemmcheck.properties.edges import edges
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space, uses
from gemmcheck.settings import Settings


def play(op, device="cpu", domain=None, configs=0, hints=(), cards=1, drawn=150, compiles=False, tunes=bool, **how):
    space, settings = Space(OPS[op], domain), Settings(device=device, **how)
    loaded = Loaded({}, None, cards=cards * (device == "cuda"), capability=(9, 0))
    campaign, played = Campaign(space, space.dtypes[-1], settings, str(settings.seed), loaded, [list(hints)]), []
    launches = (Launched("kernel", "", interpreted=device == "cpu"),)
    for case, extra in campaign:
        if not extra and (drawn := drawn - 1) < 0:
            break
        assert case in space
        assert Case.from_dict(case.to_dict()) == case
        played.append(case)
        compilations = compiles * (configs if case.config is None else 1)
        campaign.learn(
            Outcome(Kind.PASS, launches=launches, configs=int(configs * tunes(case)), compilations=compilations)
        )
    return played, campaign.untried()


@pytest.mark.parametrize("op", OPS)
def test_every_op_is_tried_at_scale_and_with_state(op):
    reached = set().union(*map(edges, play(op)[0]))
    wanted = {"scale: huge strides", "scale: a huge tensor", "scale: a size past 65,535", "scale: over 132 tiles"}
    wanted |= {"calls: after others", "memory: aliased operands"}
    wanted |= {"scale: over 100 groups"} if "g" in OPS[op].dims else set()
    assert wanted <= reached


def test_a_gpu_gets_every_way_to_call_within_the_cap_on_memory():
    played, untried = play("mm", "cuda", drawn=200)
    assert {case.calls for case in played} >= set(GPU_CALLS) - {"other_device"}
    assert "operands on another device need two cards" in untried
    assert any(case.fence for case in played)
    assert 2**32 <= max(case.nbytes for case in played) <= MAX_BYTES
    assert any(case.calls == "other_device" for case in play("mm", "cuda", cards=2, drawn=60)[0])


@pytest.mark.parametrize(("device", "drawn", "left"), [("cuda", 1, 32), ("cuda", 150, 13), ("cpu", 150, None)])
def test_a_search_that_is_cut_short_counts_the_probes_of_scale_that_it_left(device, drawn, left):
    _, untried = play("bmm", device, drawn=drawn)
    assert untried.get("probes of scale that the search did not reach") == left


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("device", "profile", "drawn"), [("cpu", "quick", 8), ("cuda", "quick", 20), ("cuda", "default", 64)]
)
def test_a_short_search_takes_every_size_of_the_output_past_the_grid(device, profile, drawn, seed):
    played, _ = play("bmm", device, drawn=drawn, profile=profile, seed=seed)
    assert max(case.batch for case in played) > 65_535
    assert min(max(case.m for case in played), max(case.n for case in played)) > 65_535 * 256


def test_only_probes_that_would_have_run_are_counted_as_left():
    domain, left = Domain(without=["past_int32", "past_65535"]), "probes of scale that the search did not reach"
    assert 0 < play("mm", domain=domain, drawn=1)[1][left] < play("mm", drawn=1)[1][left]
    assert play("mm", "cuda", drawn=1, profile="quick")[1][left] == 9


def test_a_whole_search_leaves_no_probe_where_the_domain_allows_none():
    plain = Domain(layouts=dict.fromkeys("ab", "contiguous"), without=USES)
    assert not play("mm", domain=plain)[1]


def test_a_domain_keeps_the_probes_and_leaves_out_what_it_is_without():
    narrow = Domain(align=16, multiples={"k": 32}, layouts={"a": "contiguous"})
    assert {"aliasing", "past_int32", "past_65535"} <= set().union(*map(uses, play("bmm", domain=narrow)[0]))
    assert not any(map(uses, play("bmm", "cuda", Domain(without=USES), drawn=100)[0]))


def test_every_config_of_an_autotuner_gets_exact_cases_and_some_calls_tune():
    played, _ = play("mm", configs=70, drawn=30)
    assert {case.config for case in played if case.values == "integers"} >= set(range(70))
    assert sum(case.config is None and not case.before for case in played) >= 5
    assert play("mm", configs=70, drawn=3)[1]["autotune configs that the search did not reach"] == 61


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("op", ["addmm", "grouped_gemm"])
def test_no_config_or_probe_is_spent_on_a_case_whose_product_does_not_count(op, seed):
    played, _ = play(op, configs=30, drawn=32, profile="quick", seed=seed)
    assert any(not case.alpha for case in played)
    assert [case for case in played if not case.alpha and (case.sampled or "past_int32" in uses(case))] == []
    assert [
        case.config for case in played if not case.alpha and {*case.extents("n"), *case.extents("k")} == {145}
    ] == []


@pytest.mark.parametrize("tunes", [lambda case: case.out_dtype == "fp16", lambda case: case.m <= 64])
def test_each_config_is_given_a_case_that_leads_to_the_autotuner(tunes):
    played, _ = play("block_fp8_matmul", configs=40, drawn=60, tunes=tunes)
    assert {case.config for case in played if case.values == "integers" and tunes(case)} >= set(range(40))


def test_the_larger_of_two_autotuners_has_each_config_swept():
    played, untried = play("block_fp8_matmul", configs=40, tunes=lambda x: 1 if x.block_size[1] == 32 else 0.1)
    swept = {case.config for case in played if case.values == "integers" and case.block_size[1] == 32}
    assert (swept >= set(range(40)), [reason for reason in untried if "autotune" in reason]) == (True, [])


@pytest.mark.parametrize("op", ["masked_grouped_mm", "m_grouped_mm"])
def test_a_swept_config_gets_whole_tiles_of_rows_that_count(op):
    played, _ = play(op, "cuda", configs=20, drawn=20)
    swept = [case for case in played if case.values == "integers" and case.k in (256, 273)]
    assert {case.config for case in swept if max(m for m, _, _ in case.products) >= 128} >= set(range(20))


def test_configs_that_only_a_huge_case_leads_to_are_listed():
    assert play("mm", configs=5, tunes=lambda case: case.sampled)[1]["autotune configs that no exact case led to"] == 5


def test_a_requested_shape_gets_a_product_that_counts():
    space = Space(OPS["addmm"])
    drawn = repeat(Case(op="addmm", dtype="fp32", m=2, n=2, k=2, alpha=0.0, beta=1.0))
    assert [case.alpha for case in cases_of_shape({"k": 7}, space, drawn)] == [1, 1, 1, 0, 0, 0]


def test_many_configs_do_not_hold_up_the_other_cases():
    played, _ = play("mm", "cuda", configs=200, drawn=20)
    assert len(played) < 200
    assert any(case.calls != "once" for case in played)
    assert "scale: huge strides" in set().union(*map(edges, played))


def test_tuning_takes_under_half_of_the_compilations():
    played, _ = play("mm", "cuda", configs=40, drawn=120, compiles=True)
    assert 2 * 40 <= 40 * sum(case.config is None for case in played) <= len(played)


def test_named_shapes_and_those_of_real_models_are_tried():
    played, _ = play("mm", "cuda", hints=[{"n": 136, "k": 4352}], drawn=100)
    shapes = {(case.n, case.k) for case in played}
    assert (136, 4352) in shapes
    assert any(k in (768, 2048, 2880, 3584, 4096, 7168, 8192) and n >= 256 for n, k in shapes)
