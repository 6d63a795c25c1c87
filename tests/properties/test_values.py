"""Families of values can be left out, and an operand's values kept inside a range."""

import math
from dataclasses import replace
from itertools import product

import pytest
import torch

from gemmcheck import Domain
from gemmcheck.oracles.assembly import assemble
from gemmcheck.oracles.judge import judge
from gemmcheck.properties import Case
from gemmcheck.properties.memory.arena import Arena
from gemmcheck.properties.memory.buffers import rooms
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.memory.stock import Stock
from gemmcheck.properties.moves.resizing import resized
from gemmcheck.properties.moves.sizing import plain_unit
from gemmcheck.properties.outputs.lowering import lower
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.properties.values.families import EXACT

CPU = torch.device("cpu")


def space_of(op, **domain):
    return Space(op_named(op), Domain(**domain))


def every_family(space, dtype, **fields):
    base = space.smallest(dtype, **fields).changed(m=6, n=7, k=150)
    return [base.changed(values=family, seed=seed) for family, seed in product(space.families, range(2))]


def operands(case):
    return {operand.name: operand.tensor for operand in build(case, CPU)}


RANGED = [
    ("mm", "bf16", {}, {"a": "0.."}),
    ("mm", "fp32", {}, {"a": "positive", "b": "-1..1"}),
    ("mm", "fp16", {}, {"a": "0.5..2", "b": "..-0.25"}),
    ("mm", "bf16", {"precision": ("split_k_16bit",)}, {"a": "positive"}),
    ("mm+bias", "fp32", {}, {"a": "-0.001..0.001", "bias": "0..1"}),
    ("addmm", "fp32", {"beta": 0.0}, {"c": "positive", "b": "power_of_two"}),
    ("int_mm", "int8", {}, {"a": "0..127", "b": "-8..7"}),
    ("scaled_mm+bias", "e4m3", {"out_dtype": "fp32"}, {"scales": "1e-4..1e-2", "a": "non_negative"}),
    ("scaled_mm+scales=block", "e5m2", {"out_dtype": "fp16"}, {"scales": "2^-10..2^10,power_of_two"}),
    ("scaled_mm+scales=tensor", "e4m3", {}, {"a_scale": "positive", "b_scale": 1}),
    ("linear+b_dtype=int8+b_scale=channel", "fp16", {}, {"b": (-127, 127), "scales": "0..1"}),
]


@pytest.mark.parametrize(("op", "dtype", "fields", "ranges"), RANGED, ids=str)
def test_every_value_lies_inside_and_exact_families_stay_exact(op, dtype, fields, ranges):
    space = space_of(op, dtypes=dtype, ranges=ranges)
    assert not space.promises
    for case in every_family(space, dtype, **fields):
        assert case in space
        assert Case.from_dict(case.to_dict()) == case
        named = operands(case)
        stocked = {x.name: x.tensor for x in Arena({case: rooms(case)}, Stock(CPU)).operands[0]}
        for name, _ in case.ranges:
            x, limits = named[name].double(), case.range_of(name)
            assert x.equal(stocked[name].double()), (case, name)
            assert (x.isfinite() & (x >= limits.low) & (x <= limits.high)).all(), (case, name)
            assert limits.holds_zero or x.ne(0).all(), (case, name)
            assert not limits.power_of_two or x.frexp().mantissa.eq(0.5).all(), (case, name)
            assert case.values != "signs" or case.precision or x.numel() == 1 or len(x.unique()) > 1, (case, name)
        if case.values in EXACT:
            zeros = torch.zeros(case.out_shapes[0], dtype=getattr(torch, case.out_format.torch_name))
            verdict, unlimited = (
                judge(zeros, assemble(zeros.shape, CPU, lower(x, operands(x))[0], x.precision, x.out_format))
                for x in (case, replace(case, ranges=()))
            )
            assert verdict.mismatch, case
            assert verdict.exact == verdict.total or unlimited.exact < unlimited.total, case


@pytest.mark.parametrize(
    ("op", "dtype", "text"),
    [("mm", "fp16", x) for x in ("0.95..0.99", "1e-7..2e-7", "3e4..", "0", "-3", "-1e-3..100")]
    + [("int_mm", "int8", "101..103"), ("int_mm", "int8", "-128"), ("scaled_mm", "e4m3", "..-400")],
)
def test_an_awkward_range_is_kept_too(op, dtype, text):
    for case in every_family(space_of(op, dtypes=dtype, ranges={"a": text}), dtype):
        a, limits = operands(case)["a"].double(), case.range_of("a")
        assert (a.isfinite() & (a >= limits.low) & (a <= limits.high)).all(), case


@pytest.mark.parametrize(("op", "dtype"), [("addmm", "fp16"), ("scaled_mm+bias", "e4m3")])
def test_what_is_left_out_is_in_no_family(op, dtype):
    for case in every_family(space_of(op, values="no_nan,no_subnormals"), dtype):
        for name, x in operands(case).items():
            size = x.double().abs()
            assert not (size.isnan() | (size > 0) & (size < torch.finfo(x.dtype).tiny)).any(), (case, name)


@pytest.mark.parametrize(("values", "has_subnormals"), [("all", True), ("no_subnormals", False)])
def test_a_function_keeps_its_tiny_values_without_subnormals(values, has_subnormals):
    space = space_of("function(x[m,k] w[n,k] ids[m]:int32<n) -> [m,n]", values=values)
    assert "tiny" in space.families
    case = resized(space.smallest("fp16"), {"m": 20, "k": 50, "n": 3}).changed(values="tiny")
    size = operands(case)["x"].abs()
    assert case in space
    assert Case.from_dict(case.to_dict()) == case
    assert case.changed(values="signs", ranges=()) in space
    assert 0 < size.max() < 0.01
    assert ((size > 0) & (size < torch.finfo(size.dtype).tiny)).any() == has_subnormals


@pytest.mark.parametrize("op", ["routed_mm+backward", "lora", "dequant_mm", "moe", "linear+backward"])
def test_no_factor_or_gradient_of_any_op_keeps_its_subnormals(op):
    def subnormals_under(values):
        space, found = space_of(op, values=values), 0
        base = resized(space.smallest("fp16"), dict.fromkeys(space.op.sides, 256))
        for family, seed in product(("normal", "positive", "wide_range"), range(2)):
            case = base.changed(values=family, seed=seed)
            assert case in space
            assert Case.from_dict(case.to_dict()) == case
            sizes = (x.abs() for x in operands(case).values() if x.dtype == torch.float16)
            found += sum(((x > 0) & (x < torch.finfo(x.dtype).tiny)).sum() for x in sizes)
        return found

    assert subnormals_under("all") > subnormals_under("no_subnormals") == 0


@pytest.mark.parametrize("op", ["routed_mm+format=nvfp4+swizzle", "mx_mm+format=nvfp4+out_scale", "moe"])
def test_every_family_of_a_staged_preset_is_built_without_subnormals_and_keeps_its_scales(op):
    space = space_of(op, values="no_subnormals")
    assert not [name for name, _ in space.value_ranges if "scale" in name]
    base = resized(plain_unit(space, space.dtypes[-1]), {dim: 3 for dim in space.op.dims if dim == "e"})
    assert base in space
    for family in space.families:
        assert operands(base.changed(values=family)).keys() == {x.name for x in base.operands}


def test_a_case_from_before_a_range_is_inside_if_its_values_are():
    space, case = (
        space_of("scaled_mm", ranges={"scales": "positive"}),
        Case(op="scaled_mm", dtype="e4m3", m=2, n=2, k=2),
    )
    assert case in space
    assert replace(case, values="nan_scales") not in space
    assert case not in space_of("scaled_mm", ranges={"a": "0.."})
    assert replace(case, ranges=space.value_ranges) in space_of("scaled_mm")
    assert "aliasing" in space_of("mm", ranges={"b": "0.."}).without - space_of("mm", ranges={"a": "0.."}).without


@pytest.mark.parametrize(
    "given",
    [
        {"values": "finite"},
        {"values": "no-nan, no-inf"},
        {"values": ["!NaN", "-infinity"]},
        {"values": "without nans, inf"},
        {"values": "exact+real"},
        {"without": "nan,inf"},
    ],
    ids=str,
)
def test_spellings_of_values(given):
    space = space_of("scaled_mm", **given)
    assert space.families == space_of("scaled_mm", values="no_non_finite").families
    assert not space.promises


@pytest.mark.parametrize(
    ("meant", "spellings"),
    [
        ("0.0..", ["0..", (0, None), [0, math.inf], "non-negative", ">=0", "0..inf"]),
        ("2^-10..2^10", ["2**-10 .. 2**10", (2**-10, 1024), "2^(-10)..1024", ["2^-10..", "..2^10"]]),
        ("-8.0..7.0", [range(-8, 8), "-8..7"]),
        ("positive,power_of_two", ["Powers of two, positive", ["pow2", ">0"]]),
    ],
)
def test_spellings_of_a_range(meant, spellings):
    for given in (meant, *spellings):
        assert space_of("scaled_mm", ranges={"scale_a": given}).declared == {"ranges": {"a_scale": meant}}


@pytest.mark.parametrize(
    ("op", "domain", "complaint"),
    [
        ("mm", {"values": "normal"}, "leave mm no exact family"),
        ("int_mm", {"values": "subnormals"}, "no exact family"),
        ("mm", {"values": "no_infinty"}, "did you mean 'infinity'"),
        ("mm", {"values": "nan,no_nan"}, "both nan and no_nan"),
        ("mm", {"ranges": {"scales": "positive"}}, "unknown operand of mm 'scales'"),
        ("mm", {"ranges": {"a": "postive"}}, "did you mean 'positive'"),
        ("mm", {"ranges": {"a": "1..0"}}, "holds no number"),
        ("mm", {"ranges": {"a": "1e5.."}}, "holds no fp16 number"),
        ("mm", {"ranges": {"a": "..-1,power_of_two"}}, "holds no fp32 number"),
        ("bmm", {"ranges": {"b": "1..4"}}, "batch=1..4 for the size, or b=1.0..4.0"),
        ("addmm", {"ranges": {"alpha": "0.5..1"}}, "in the spec"),
    ],
)
def test_a_bad_choice_names_its_cause(op, domain, complaint):
    with pytest.raises(ValueError, match=complaint):
        space_of(op, **domain)
