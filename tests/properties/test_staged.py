"""The presets of several stages: their names, their routings, their packed operands and the helpers for adapters."""

import json
from collections import Counter
from functools import cache
from itertools import islice, product
from random import Random

import pytest
import torch

import gemmcheck
from gemmcheck.plan.avoiding import Avoidance
from gemmcheck.plan.leads import draws_of
from gemmcheck.properties import Case, cases, tensors
from gemmcheck.properties.edges import edges
from gemmcheck.properties.formula import Formula
from gemmcheck.properties.moves.resizing import mapped, resized
from gemmcheck.properties.packing import unswizzle_scales
from gemmcheck.properties.routing import Slots
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.triage.shrink import shrink

MAPPED = "routed_mm+absent+expert_map"


@cache
def drawn(op):
    return list(islice(draws_of(cases(op, max_size=40), "routing"), 80))


def named(case):
    return dict(zip(case.spec.arguments, tensors(case), strict=True))


def sized(op, dtype="bf16", **given):
    case = Case(op=op, dtype=dtype, **{name: x for name, x in given.items() if name not in op_named(op).dims})
    return resized(case, {dim: given.get(dim, 1) for dim in case.spec.dims})


@pytest.mark.parametrize(
    ("spec", "name", "signature"),
    [
        ("moe; Absent, gate=first", "moe+absent", "(x, w1, w2, topk_ids, topk_weights)"),
        ("dequant_mm zero=none bits=8", "dequant_mm+format=int8+zero=none", "(a, q, scale, zero, group_size)"),
        ("dequant_mm group_size=32,64", "dequant_mm+group_size=32/64", "(a, q, scale, zero, group_size)"),
        ("dequant_mm+scales=channel+bias", "dequant_mm+scales=channel+bias", "(a, q, scale, zero, bias=)"),
        ("mx_mm a_dtype=bfloat16,half", "mx_mm+a_dtype=bf16/fp16", "(a, b, a_scale, b_scale, out_dtype=)"),
        ("scaled_mm out_scale", "scaled_mm+out_scale", "(a, b, a_scale, b_scale, out_scale=, out_dtype=)"),
        (
            "routed_mm quantize=128 format=e4m3",
            "routed_mm+format=e4m3+quantise=128",
            "(a, b, topk_ids, topk_weights, b_scale=)",
        ),
    ],
)
def test_an_op_has_one_name_however_it_is_put(spec, name, signature):
    assert (op_named(spec).name, op_named(spec).signature) == (name, signature)
    assert op_named(name) == op_named(spec)


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("moe+absnet", "did you mean 'absent'"),
        ("moe+swizzle", "swizzle is no term of moe;"),
        ("moe+clamp", "clamp needs one positive number"),
        ("moe+clamp=7+clamp_after=7", "keep clamp or clamp_after"),
        ("moe+absent=1", "say absent alone"),
        ("moe+bits=4+format=nf4", "bits does not go with format=nf4"),
        ("lora+backward", "backward is no term of lora;"),
        ("dequant_mm+format=nf4+zero=int", r"zero is no term of dequant_mm\+format=nf4;"),
        ("dequant_mm+format=mxfp4", "unknown format of dequant_mm"),
        ("dequant_mm+zero=packed", "zero=packed needs a container"),
        ("dequant_mm+pack_order=high", "pack_order needs a container"),
        ("dequant_mm+pack=uint8+pack_order=awq", "for codes of 4 bits in int32"),
        ("dequant_mm+group_size=48", "a power of two from 8 to 1024"),
        ("dequant_mm+group_size", "group_size needs a value"),
        ("dequant_mm+scale_dtype", "scale_dtype needs a value"),
    ],
)
def test_a_bad_term_names_its_cause(spec, complaint):
    with pytest.raises(ValueError, match=complaint):
        op_named(spec)


@pytest.mark.parametrize("op", ["routed_mm", MAPPED])
def test_the_ids_are_those_that_the_case_counts(op):
    for case in drawn(op)[:40]:
        given, sizes = named(case), case.sizes()
        ids, places = given["topk_ids"], given.get("expert_map", torch.arange(sizes["e"])).tolist()
        assert all(max(Counter(x for x in own if x >= 0).values(), default=1) == 1 for own in ids.tolist())
        assert sorted(x for x in places if x >= 0) == [*range(sizes["e"])]
        counts = Counter(places[x] for x in ids.flatten().tolist() if x >= 0)
        assert [counts[expert] for expert in range(sizes["e"])] == case.extents("group")
        seen = {"idle": len(counts.keys() - {-1}) < sizes["e"], "absent": bool((ids < 0).any()), "remote": -1 in counts}
        seen |= {"last_rank": places[-1] >= 0, "renumbered": any(places[x] != x for x in ids[ids >= 0].tolist())}
        seen |= {"zero_weights": bool((given["topk_weights"] == 0).any())}
        seen |= {"ids_from_128": bool((ids >= 128).any()), "ids_from_256": bool((ids >= 256).any())}
        assert all(
            fact.holds(case) == seen.get(name, fact.holds(case)) for name, fact in case.spec.grouping.facts.items()
        )
        assert op == MAPPED or not seen["absent"]
        assert Case.from_dict(json.loads(json.dumps(case.to_dict()))) == case


def test_draws_reach_each_edge_of_a_routing():
    reached = frozenset().union(*map(edges, drawn(MAPPED)))
    facts = op_named(MAPPED).grouping.facts.values()
    wanted = {f"routing: {fact.text}" for fact in facts if not fact.is_rare}
    wanted |= {f"routing: a count {where} a block's end" for where in ("at", "one past")}
    assert wanted | {"groups: dominant", "groups: last empty", "routing: topk over 8", "t: 1"} <= reached


@pytest.mark.parametrize("op", ["moe", MAPPED, "lora"])
def test_any_size_can_be_set_and_the_routing_stays_whole(op):
    random = Random(0)
    for case in (x for x in drawn(op)[:30] if not x.empty):
        for dim in case.spec.dims:
            other = resized(case, {dim: (size := random.choice((1, 2, 7)))})
            assert other.extents(dim) == [size]
            assert not other.empty
        assert max(mapped(case, "group", lambda count: count and 33).extents("group")) >= 33


def test_a_routing_shrinks_to_what_its_fault_needs():
    def fails(case, _=None):
        return max(case.extents("group")) > 16 and case.spec.grouping.facts["absent"].holds(case)

    *_, last = shrink(next(filter(fails, drawn(MAPPED))), Space(op_named(MAPPED)), fails)
    assert (last.sizes()["e"], last.sizes()["ep"], last.groups) == (1, 1, (17,))


@pytest.mark.parametrize("known", ["absent", "zero_weights"])
def test_a_search_steers_around_a_fault_in_the_routing(known):
    avoidance = Avoidance(Space(op_named(MAPPED)), [known])
    case = next(x for x in drawn(MAPPED) if avoidance.covers(x) and not x.empty)
    assert not avoidance.covers(avoidance.steer(case))


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"groups": [2]}, "each of 2 experts"),
        ({"groups": [3, 1]}, "ids should differ"),
        ({"groups": [2, 1]}, "has no term absent"),
    ],
)
def test_a_routing_that_cannot_be_is_refused(fields, complaint):
    with pytest.raises(ValueError, match=complaint):
        Case.from_dict(sized("moe", t=2, e=2, topk=2).to_dict() | fields)


@pytest.mark.parametrize(
    ("op", "part"), [("moe", "w2"), ("moe+format=int4", "w1_scale"), ("moe+format=mxfp4", "w2_scale")]
)
def test_idle_experts_hold_nan(op, part):
    case = sized(op, t=2, e=3, h=32, i=32, values="nan_slices").changed(groups=(1, 0, 1))
    nans = named(case)[part].float().isnan().flatten(1)
    assert (nans.all(1).tolist(), nans.any(1).tolist()) == ([False, True, False],) * 2


@pytest.mark.parametrize("name", ["mxfp4", "nvfp4"])
def test_swizzled_scales_have_nan_in_their_padding_alone(name):
    scales = named(sized(f"mx_mm+format={name}+swizzle", n=130, k=160))["b_scale"].float()
    columns = 160 // (32 if name == "mxfp4" else 16)
    assert not unswizzle_scales(scales, 130, columns).isnan().any()
    assert (~scales.isnan()).sum() == 130 * columns < len(scales)


def test_whole_groups_leave_no_partial_one():
    pairs = {(case.sizes()["k"], case.group_size) for case in drawn("dequant_mm+whole_groups")}
    assert {k % size for k, size in pairs} == {0}
    assert {(32, 32), (64, 64), (128, 128)} <= pairs
    assert sized("dequant_mm+whole_groups", k=64) not in Space(op_named("dequant_mm+whole_groups"))


def test_the_last_group_and_the_last_word_may_be_partial():
    given = named(sized("dequant_mm+pack=int32+zero=packed", n=9, k=33, group_size=32))
    assert [tuple(given[x].shape) for x in ("q", "scale", "zero")] == [(5, 9), (2, 9), (2, 2)]


@pytest.mark.parametrize(("order", "word"), [("low", 0x76543210), ("high", 0x01234567), ("awq", 0x75316420)])
def test_codes_are_packed_in_their_order(order, word):
    assert gemmcheck.pack_codes(torch.arange(8, dtype=torch.uint8), 4, order=order).tolist() == [word]


@pytest.mark.parametrize(("bits", "container", "dim"), [*product((2, 4, 8), (torch.int32, torch.uint8), (0, -1))])
def test_unpacking_undoes_packing(bits, container, dim):
    codes = (torch.arange(19 * 21).view(19, 21) * 37 % 2**bits).to(torch.uint8)
    words = gemmcheck.pack_codes(codes, bits, container, dim)
    assert words.dtype == container
    assert torch.equal(gemmcheck.unpack_codes(words, bits, dim).narrow(dim, 0, codes.shape[dim]), codes)


def test_a_swizzled_scale_lies_where_the_tensor_cores_read_it():
    scales = (torch.arange(2 * 130 * 5).view(2, 130, 5) % 251).to(torch.uint8)
    flat = gemmcheck.swizzle_scales(scales)
    for row, column in product(range(130), range(5)):
        at = (row // 128 * 2 + column // 4) * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4
        assert flat[1, at] == scales[1, row, column]
    assert torch.equal(unswizzle_scales(flat, 130, 5), scales)


def test_the_sorted_form_pads_each_experts_run():
    ids, places = torch.tensor([[3, 0], [1, 3], [-1, 3]]), torch.tensor([-1, 0, 1, 2])
    slots, owners, count = gemmcheck.sort_routing(ids, 3, 2, places)
    assert (slots[:6].tolist(), owners[:3].tolist(), count.tolist()) == ([2, 6, 0, 3, 5, 6], [0, 2, 2], [6])
    assert (set(slots[6:].tolist()), set(owners[3:].tolist()), len(slots)) == ({6}, {-1}, 2 * len(owners))


def test_experts_of_very_different_loads_get_their_own_products():
    ids = torch.tensor([0] * 300 + [*range(-1, 9)] * 2)
    rows, weights = (torch.arange(float(n * 3)).view(*shape, 3) % 7 for n, shape in ((320, [320]), (18, [9, 2])))
    wanted = torch.einsum("sk,snk->sn", rows, weights[ids]) * (ids >= 0)[:, None]
    assert torch.equal(Slots(ids).product(rows, weights), wanted)


@pytest.mark.parametrize(("used", "past"), [(127, []), (128, [128]), (256, [128, 256])])
def test_a_condition_can_name_ids_that_a_byte_does_not_hold(used, past):
    case = resized(drawn("routed_mm")[0], {"t": 1, "topk": 1, "e": 300})
    case = case.changed(groups=tuple(int(expert == used) for expert in range(300)))
    assert [x for x in (128, 256) if Formula(f"ids_from_{x}", case.spec).holds(case)] == past
