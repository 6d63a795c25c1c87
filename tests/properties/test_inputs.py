"""The inputs of a function, its op, and its cases."""

from itertools import islice

import pytest
import torch

from gemmcheck import Domain
from gemmcheck.plan.leads import draw
from gemmcheck.properties import Case, tensors
from gemmcheck.properties.facts import readers
from gemmcheck.properties.sizes import parse_sizes
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.inputs import read_inputs
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.settings import PROFILES

GATHER = "function(x[e,k] ids[m,2]:int64<e w[2*n,k/4]>0 s[]; bias[8]) -> [m,n] []+backward"


@pytest.mark.parametrize(
    "text",
    [
        "x[m,k] w[2*n,k] ids[batch]:int64<n",
        " X[M, K], W[2N, K]; ids[B] : long < N ",
        "'x[m,k]\n\tw[n*2,k] ids[b]:torch.int64<n'",
        ["x[m,k]", "w[2 * n,k] ids[batch]:int64<n"],
    ],
)
def test_what_people_type_reads_as_the_clean_form(text):
    assert " ".join(map(str, read_inputs(text))) == "x[m,k] w[2*n,k] ids[batch]:int64<n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "name no tensor"),
        ("x w", "cannot read the inputs from 'x w'"),
        ("x[m,k] [n]", "needs a name"),
        ("x[m,k+1]", "cannot read the size 'k\\+1'"),
        ("x[m,0]", "is 0"),
        ("x[m] X[m]", "2 inputs are named x"),
        ("out[m]", "cannot be named out"),
        ("x[in]", "cannot be named in"),
        ("x[m]:bf17", "dtype of x"),
        ("x[m]<4", "needs an integer dtype"),
        ("x[m]:int32", "say what the values of x lie under"),
        ("x[m]:int32<e", "no input has that size"),
        ("x[m]>1", "only lower limits"),
        ("x[a,b,c,d,e,f,g]", "at most 6 sizes"),
        (3, "should be text"),
    ],
)
def test_bad_inputs_are_named(text, said):
    with pytest.raises(ValueError, match=said):
        read_inputs(text)


def test_cases_keep_to_their_inputs_and_their_domain_and_survive_a_file():
    space = Space(op := op_named(GATHER), Domain(multiples={"m": 3}, layouts={"x": "contiguous"}))
    assert op.name == GATHER
    cases = list(islice(draw(space, "bf16", PROFILES["quick"]["cpu"].extent, "0"), 40))
    for case in cases:
        sizes, (x, ids, w, s, bias) = case.sizes(), tensors(case)
        assert Case.from_dict(case.to_dict()) == case
        assert min(sizes.values()) > 0 == sizes["m"] % 3 == sizes["k"] % 4
        assert (w.shape, s.shape, bias.shape) == ((2 * sizes["n"], sizes["k"] // 4), (), (8,))
        assert (x.is_contiguous(), bias.is_contiguous(), ids.dtype) == (True, True, torch.int64)
        assert 0 <= ids.min() <= ids.max() < sizes["e"]
        assert not (w <= 0).any()
    assert any(case.layout("grad").transposed for case in cases)


def test_signs_give_sums_near_one_that_are_still_exact():
    x, w = tensors(Case(op="function(x[m,k] w[n,k])", dtype="fp32", dims=(("m", 8), ("k", 4096), ("n", 8))))
    assert torch.equal(product := x @ w.T, (x.double() @ w.double().T).float())
    assert 0.5 < product.std() < 2


@pytest.mark.parametrize("op", ["scaled_mm", "int_mm", "mm+out", "m_grouped_mm", "masked_grouped_mm"])
def test_an_op_with_no_gradients_takes_no_backward(op):
    with pytest.raises(ValueError, match="has no backward to check"):
        op_named(op, "backward")


def test_a_sizes_name_may_have_underscores():
    assert read_inputs("x[num_rows,2*head_dim]")[0].dims == ("num_rows", "head_dim")
    assert parse_sizes("num_rows=1_000, head_dim=64") == {"num_rows": 1000, "head_dim": 64}


def test_a_size_cannot_take_a_name_that_conditions_use():
    for name in (x for x in readers(op_named("function(x[4])")) if "." not in x):
        with pytest.raises(ValueError, match=name):
            read_inputs(f"x[{name}]")
