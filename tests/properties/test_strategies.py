from itertools import islice

import pytest
import torch
from hypothesis import find, given, settings

from gemmcheck import Domain
from gemmcheck.plan.leads import draws_of
from gemmcheck.properties import Case, cases, tensors
from gemmcheck.properties.edges import edges
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space
from gemmcheck.properties.values.families import families_of

THOROUGHLY = settings(max_examples=3000)


def sample(op, count, **keywords):
    return list(islice(draws_of(cases(op, **keywords), "seed"), count))


def test_every_edge_is_drawn():
    reached = set().union(*map(edges, sample("grouped_mm", 600)))
    wanted = {f"values: {family}" for family in families_of(OPS["mm"])} | {"k: long", "g: 0", "g: 1", "calls: twice"}
    wanted |= {f"{dim}: {size}" for dim in "mnk" for size in ("0", "1", "whole tiles", "tiles and an odd tail")}
    wanted |= {f"groups: {kind}" for kind in ("first empty", "last empty", "one row", "dominant", "unused rows")}
    layouts = ("contiguous", "transposed", "padded", "stepped", "broadcast", "misaligned")
    wanted |= {f"layout of {name}: {kind}" for name in "ab" for kind in layouts}
    assert wanted - reached == set()


def test_few_draws_are_wasted():
    drawn = sample("bmm", 300)
    assert len(set(drawn)) > 290
    assert sum(case.empty for case in drawn) < 60


def test_operands_get_their_layouts_apart():
    pairs = {(case.layout("a").transposed, case.layout("b").transposed) for case in sample("mm", 100)}
    assert len(pairs) == 4


@pytest.mark.long
@pytest.mark.parametrize(
    ("op", "condition", "simplest"),
    [
        ("mm", lambda case: True, {}),
        ("mm", lambda case: case.k > 64 and case.k % 64, {"k": 65}),
        ("bmm", lambda case: case.batch > 1 and case.n > 16, {"batch": 2, "n": 17}),
        ("mm", lambda case: case.layout("b").transposed, {"layouts": (("b", Layout(transposed=True)),)}),
        (
            "mm",
            lambda case: "misaligned" in case.layout_kinds(case.operands[0]),
            {"layouts": (("a", Layout(offset=1)),)},
        ),
        ("grouped_mm", lambda case: sum(case.groups) and 0 in case.groups[1:], {"groups": (1, 0)}),
    ],
)
def test_hypothesis_shrinks_to_what_a_person_would_call_simplest(op, condition, simplest):
    plain = {"op": op, "dtype": "fp32", "m": 1, "n": 1, "k": 1, "values": "ones"}
    assert find(cases(op), condition, settings=THOROUGHLY) == Case(**plain | simplest)


@pytest.mark.parametrize("op", ["mm", "bmm", "grouped_mm"])
@pytest.mark.parametrize(
    "domain",
    [
        Domain(dtypes="bf16, fp16", multiples={"k": 24, "m": 8}),
        Domain(layouts={"a": "contiguous", "b": ["column-major", "padded"]}),
        Domain(align=16),
        Domain(align=32, layouts={"a": "transposed", "b": "contiguous"}, multiples={"n": 3}),
    ],
    ids=repr,
)
def test_strategies_build_inside_a_domain(op, domain):
    space, drawn = Space(OPS[op], domain), sample(op, 80, domain=domain)
    assert [case for case in drawn if case not in space] == []
    assert any(case not in space for case in sample(op, 40))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    "domain",
    [
        Domain(align=16, multiples={"n": 3}),
        Domain(align=16, layouts={"a": "contiguous", "b": "transposed"}, multiples={"m": 2}),
    ],
    ids=["padded", "dense"],
)
def test_every_op_is_built_inside_an_aligned_domain(op, domain):
    assert [case for case in sample(op, 60, domain=domain) if case not in Space(OPS[op], domain)] == []


@pytest.mark.parametrize(
    ("op", "wanted"),
    [
        ("grouped_gemm", {"beta: 0", "alpha: other", "groups: last empty", "layout of c: transposed", "k: 0"}),
        (
            "m_grouped_mm",
            {"groups: padding rows", "groups: first empty", "groups: out of order", "layout of out: padded"},
        ),
        ("block_fp8_matmul", {"rank of a: 1", "rank of a: 3", "b: the other format", "layout of a_scale: transposed"}),
        ("skinny_mm", {"m: 1", "m: multiple of 16", "layout of out: stepped", "layout of a: misaligned"}),
    ],
)
def test_an_ops_own_edges_are_drawn(op, wanted):
    assert wanted <= set().union(*map(edges, sample(op, 200)))


@given(cases("block_fp8_matmul", domain=Domain(align=256), max_size=8))
@settings(max_examples=300)
def test_an_aligned_operand_of_any_rank_is_aligned_and_dense(case):
    a = tensors(case)[0]
    assert a.data_ptr() % 256 == 0
    assert 1 in a.stride()[-2:]


@given(cases("bmm", domain=Domain(dtypes=torch.bfloat16, align=16, multiples={"k": 5}), max_size=40))
def test_the_tensors_are_as_the_domain_says(case):
    for operand in tensors(case):
        unit, *others = sorted(operand.stride(), key=lambda stride: stride != 1)
        assert (operand.dtype, unit, operand.data_ptr() % 16) == (torch.bfloat16, 1, 0)
        assert all(stride % 8 == 0 for stride in others)
    assert case.k % 5 == 0


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: cases("gmm"), "unknown op 'gmm'; did you mean 'mm'"),
        (lambda: cases("mm", max_size=0), "max_size is 0"),
        (lambda: cases("mm", domain={"dtypes": "bf16"}), "should be a gemmcheck.Domain"),
        (lambda: cases("mm", domain=Domain(dtypes="e4m3")), "unknown dtype of mm 'e4m3'"),
        (lambda: cases("mm", domain=Domain(multiples={"batch": 2})), "unknown size of mm 'batch'"),
        (lambda: cases("mm", domain=Domain(layouts={"c": "padded"})), "unknown operand of mm 'c'"),
        (lambda: cases("mm", domain=Domain(layouts={"a": "stepped"}, align=16)), "cannot be stepped when"),
        (lambda: Domain(layouts={"a": "transpose"}), "did you mean 'transposed'"),
        (lambda: Domain(multiples={"k": 0}), "multiple of k is 0"),
        (lambda: cases("grouped_gemm", domain=Domain(multiples={"g": 1024})), "the most is 32"),
        (lambda: cases("skinny_mm", domain=Domain(layouts={"a": "transposed"}, align=64)), "m a multiple of 32"),
        (lambda: Domain(align=24), "align is 24"),
    ],
)
def test_an_impossible_request_raises_rather_than_tests_nothing(make, complaint):
    with pytest.raises(ValueError, match=complaint):
        make()
