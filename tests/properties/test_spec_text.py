"""Ops, ranges and conditions, as people write them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmcheck import Domain
from gemmcheck.properties import Case, cases
from gemmcheck.properties.formula import Formula
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.sizes import parse_range
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named


@pytest.mark.parametrize(
    "spec",
    [
        "scales=block, bias, out_dtype=bf16/fp16",
        "BIAS + out_dtype = torch.bfloat16, half; a_scale=1×128 b_scale=128x128",
        ["bias", "scales=block", "out-dtype=bfloat16,float16"],
        {"a_scale": (1, 128), "b_scale": [128, 128], "bias": True, "c": False, "out_dtype": ["bf16", "fp16"]},
    ],
)
def test_an_op_has_one_name_however_it_was_put(spec):
    op = op_named("scaled_mm", spec)
    assert op.name == "scaled_mm+out_dtype=bf16/fp16+a_scale=1x128+b_scale=128x128+bias"
    assert (op_named(op.name), op.signature) == (op, "(a, b, a_scale, b_scale, out_dtype=, bias=)")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("mm+bais", "did you mean 'bias'"),
        ("mm+alpha=1", "add the term c"),
        ("addmm+bias", "not both"),
        ("addmm+alpha=nan", "should be a number"),
        ("mm+scales=rows", "did you mean 'row'"),
        ("mm+a_scale=1x100", "power of two"),
        ("mm+out_dtype=bf16/fp32", "nothing tells the kernel"),
        ("mm+out_dtype=int32", "only unscaled int8"),
        ("addmm+beta=1+beta=0", "keep one"),
    ],
)
def test_a_spec_that_cannot_be_is_refused_by_name(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        op_named(text)


@pytest.mark.parametrize("given", ["1..16", " 1 - 16 ", "1–16", (1, 16), [1, 16], range(1, 17)])
def test_a_range_is_read_as_people_type_it(given):
    assert parse_range("m", given) == (1, 16)


@pytest.mark.parametrize(
    ("op", "domain"),
    [
        ("addmm+alpha=1+beta=0/0.5", Domain(ranges={"m": "17..", "k": (8, 40)}, multiples={"k": 8})),
        ("grouped_mm", Domain(ranges={"group": "1..9", "g": "2.."})),
        ("k_grouped_mm", Domain(multiples={"k": 8}, align=16)),
        ("masked_grouped_mm", Domain(shapes=["n=256,k=96", {"n": 8, "k": 512}])),
        ("grouped_gemm", Domain(shapes="n=24", ranges={"m": "..5"})),
    ],
    ids=repr,
)
@settings(max_examples=25)
@given(data=st.data())
def test_cases_are_built_inside_ranges_shapes_and_pins(op, domain, data):
    assert data.draw(cases(op, domain=domain)) in Space(op_named(op), domain)


CASE = Case(op="grouped_mm", dtype="bf16", m=9, n=4, k=72, groups=(3, 0, 5), layouts=(("b", Layout(transposed=True)),))


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("K > 64 and K % 64 ≠ 0; any dtype and layout", True),
        ("k % 8 != 0", False),
        ("b.transposed && not a.transposed", True),
        ("group = 0 and unused > 0", True),
        ("group > 5", False),
        ("dtype in (torch.bfloat16, 'fp16') and values == signs", True),
        ("64 < k <= 71 or graph", False),
        ("k // (n - 4) > 1", False),
    ],
)
def test_a_condition_holds_of_the_cases_that_it_describes(text, holds):
    assert Formula(text, CASE.spec).holds(CASE) is holds


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("__import__('os').getcwd()", "has no meaning here"),
        ("k ** 9", "has no meaning here"),
        ("batch > 1", "unknown name 'batch'"),
        ("dtype > 3", "has no meaning here"),
        ("values == sines", "did you mean 'signs'"),
        ("k >", "cannot read"),
        ("", "should be text"),
    ],
)
def test_a_condition_is_never_run_and_its_errors_are_named(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        Formula(text, CASE.spec)
