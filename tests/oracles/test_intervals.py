"""Single rules of the intervals, and what they do with references that they cannot follow."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as f

from gemmcheck.oracles.expectation import expect
from gemmcheck.oracles.formats import BF16, FP16, FP32
from gemmcheck.oracles.intervals import NoRuleError, RandomStepError, UndecidedError, curves, ends, expect_of, products
from gemmcheck.oracles.judge import judge
from gemmcheck.oracles.product import Product


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def one(function, *inputs, **how):
    return expect_of(function, inputs, **how)[-1].expected


def gradient(function, x):
    found = one(function, x, incoming=[torch.ones_like(function(x))], differentiable=[True])
    return [(found.reference + sign * found.slack).round(decimals=4).tolist() for sign in (-1, 1)]


def passes(function, *inputs):
    verdict = judge(function(*inputs).detach(), one(function, *inputs))
    return not verdict.mismatch and verdict.exact + verdict.bounded > verdict.total / 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_exact_values_stay_exact(dtype):
    x, w, b = (torch.randint(-1, 2, shape).to(dtype) for shape in ((8, 32), (16, 32), (16,)))
    assert not one(lambda x, w, b: (f.linear(x, w, b).relu() / 2 - 1).sum(1), x, w, b).slack.any()


def test_a_saturated_activation_is_exact_in_16_bits():
    x = torch.tensor([0.0, 32, 64, 96]).bfloat16()
    found = one(lambda x: f.silu(x) * 3, x)
    assert found.reference.tolist() == [0, 96, 192, 288]
    assert not found.slack.any()


@pytest.mark.parametrize("precision", [(), ("tf32",)])
def test_one_product_has_the_bound_of_a_preset(precision):
    a, b = torch.randn(8, 300), torch.randn(300, 5)
    found, preset = one(torch.mm, a, b, precision=precision), expect(Product(a, b), precision, FP32)
    torch.testing.assert_close(found.slack, preset.slack, rtol=1e-2, atol=0)


@pytest.mark.parametrize(
    "curve", [*curves._CURVES.values(), *curves._GELUS.values(), *curves._GELU_SLOPES.values(), curves._SILU_SLOPE]
)
def test_a_curve_holds_every_value_between_its_ends(curve):
    lo = torch.linspace(-6, 6, 49).double()
    found = curve(ends.Ends(lo, lo + 1.5))
    values = curve.function(lo + torch.linspace(0, 1.5, 500).double()[:, None])
    assert not ((values < found.lo) | (values > found.hi)).any()
    assert not found.lo[lo > 0].isnan().any()


def test_any_subgradient_is_right_at_a_tie_and_only_there():
    x = torch.tensor([-1.0, 0, 1, 2])
    assert gradient(f.relu, x) == [[0, 0, 1, 1], [0, 1, 1, 1]]
    assert gradient(lambda x: x.clone().relu_(), x) == [[0, 0, 1, 1], [0, 1, 1, 1]]
    assert gradient(lambda x: x.clamp(max=1), x) == [[1, 1, 0, 0], [1, 1, 1, 0]]
    assert gradient(lambda x: (x * x).amax(), x[:3]) == [[-2, 0, 0], [0, 0, 2]]
    assert gradient(lambda x: (x.exp().amax()).log(), x)[1] == pytest.approx([0, 0, 0, 1], abs=1e-4)


@pytest.mark.parametrize("bad", [math.nan, math.inf, 3e38])
def test_only_what_depends_on_a_bad_value_is_unjudged(bad):
    x = torch.ones(3, 4)
    x[1, 2] = bad
    found = one(lambda x, w: (x @ w).tanh().softmax(1), x, torch.full((4, 2), 2.0))
    assert found.unjudged.tolist() == [[False] * 2, [True] * 2, [False] * 2]


def test_declarations_reach_a_second_product():
    def chain(cut):
        return lambda x, a, b: cut((cut(x) @ cut(a)).exp()) @ cut(b)

    def in_slices(x, a, b):
        hidden = (x @ a).exp()
        return sum(hidden[:, k, None] * b[k] for k in range(16))

    inputs = torch.rand(64, 4), torch.rand(4, 16), torch.rand(16, 64)
    in_tf32 = chain(lambda x: (x.view(torch.int32) & -8192).view(torch.float32))(*inputs)
    assert judge(in_tf32, one(chain(torch.clone), *inputs)).mismatch
    assert not judge(in_tf32, one(chain(torch.clone), *inputs, precision=("tf32",))).mismatch
    inputs = [x.bfloat16() for x in inputs]
    declared = one(chain(torch.clone), *inputs, precision=("flush_subnormals", "split_k_16bit"))
    assert not judge(in_slices(*inputs), declared).mismatch
    assert (declared.slack > one(chain(torch.clone), *inputs).slack).all()


def widened_linear(x, w, b):
    return f.linear(x.float(), w.float(), b.float())


@pytest.mark.parametrize("name", ["split_k_16bit", "bias_after_cast"])
@pytest.mark.parametrize("given", [torch.bfloat16, torch.float16], ids=str)
def test_a_declaration_of_16_bits_widens_each_result_as_its_own_dtype_allows(name, given):
    def in_each_dtype(*inputs):
        return [widened_linear(*inputs).to(dtype) for dtype in (torch.float32, torch.float16, torch.bfloat16)]

    inputs = [x.to(given) for x in (torch.rand(9, 64), torch.rand(7, 64), torch.rand(7) - 16)]
    default, declared = ([x.expected for x in expect_of(in_each_dtype, inputs, how)] for how in ((), (name,)))
    assert torch.equal(declared[0].slack, default[0].slack)
    x, w, b = inputs
    for form, found, plain in zip((FP16, BF16), declared[1:], default[1:], strict=True):
        preset = expect(Product(x, w.T, beta=1, c=b), (name,), form)
        assert found.slack.mean() > 2 * plain.slack.mean()
        assert 0.9 < found.slack.mean() / preset.slack.mean() < 1.1


def test_a_16_bit_gradient_of_an_fp32_output_may_be_split():
    inputs = [torch.rand(shape).bfloat16() for shape in ((9, 64), (70, 64), (70,))]
    how = [torch.rand(9, 70)], [True]
    default, declared = (expect_of(widened_linear, inputs, x, *how) for x in ((), ("split_k_16bit",)))
    assert torch.equal(declared[0].expected.slack, default[0].expected.slack)
    assert (declared[1].expected.slack > default[1].expected.slack).all()


def test_what_is_subnormal_only_in_the_operands_dtype_may_not_be_flushed():
    x = torch.full((1, 1), 2.0**-10, dtype=torch.float16)
    found = one(lambda x: x.float() @ x.float(), x, precision=("flush_subnormals",))
    assert (found.reference.item(), found.slack.item()) == (2.0**-20, 0)


def test_a_mask_gives_exact_zeros():
    found = one(lambda x, mask: (x + mask).softmax(0), torch.randn(3), torch.tensor([0, -math.inf, 0]))
    assert (found.reference[1], found.slack[1], found.unjudged.any()) == (0, 0, False)


def test_an_unsettled_index_reads_an_unknown():
    scores = torch.tensor([[1.0, 2], [3, 3]])
    assert one(lambda s, table: table[s.argmax(1)], scores, torch.ones(2)).unjudged.tolist() == [False, True]


@pytest.mark.parametrize(
    "function", [lambda x: x if (x / 3 * 3).sum() > 2 else -x, lambda x: x[x / 3 * 3 > 1], lambda x: x.exp().tolist()]
)
def test_open_control_flow_is_undecided(function):
    with pytest.raises(UndecidedError):
        one(function, torch.ones(2))


def test_settled_control_flow_is_followed():
    assert one(lambda x: x[x.exp() > 2] * (2 if x.exp().sum() > 0 else 3), torch.arange(2.0)).reference.tolist() == [2]


@pytest.mark.parametrize(
    ("function", "error", "step"),
    [
        (torch.lgamma, NoRuleError, "lgamma"),
        (lambda x: f.conv1d(x[None], x[None, None]), NoRuleError, "convolution"),
        (lambda x: x + torch.randn(2), RandomStepError, "randn"),
        (f.dropout, RandomStepError, "bernoulli|dropout"),
        (lambda x: x @ torch.ones(3), RuntimeError, "cannot be multiplied"),
    ],
)
def test_a_step_that_cannot_be_followed_is_named(function, error, step):
    with pytest.raises(error, match=step):
        one(function, torch.ones(2))


def test_inputs_and_buffers_are_left_as_they_were():
    x, norm = torch.randn(3, 8).T, nn.BatchNorm1d(3)
    before = x.clone()
    found = one(lambda x: (norm(x.mul_(2)), norm.running_mean), x)
    assert torch.equal(x, before)
    assert not norm.running_mean.any()
    assert not judge(0.2 * x.mean(0), found).mismatch


def test_a_write_reaches_views_and_no_copies():
    def function(x):
        y = x + 1
        y[0] = 5
        view, copies = y[1:], (y.clone(), y.double(), -y)
        y += 1
        return view, *copies

    found = [result.expected.reference.tolist() for result in expect_of(function, [torch.ones(2)])]
    assert found == [[3], [5, 2], [5, 2], [-5, -2]]


def test_quantising_steps():
    def scaled(x, w):
        scale = x.abs().amax(1, keepdim=True) / 448
        return (x / scale).to(torch.float8_e4m3fn).float() @ w.float() * scale

    x, w = torch.rand(16, 32), torch.rand(32, 16).to(torch.float8_e4m3fn)
    assert passes(scaled, x, w)
    assert passes(lambda x: torch._int_mm(q := (x * 100).round().to(torch.int8), q.T), x)
    assert passes(lambda a, b, s: torch._scaled_mm(a, b.T, s, s, out_dtype=torch.float32), w, w, torch.tensor(0.3))


def test_grouped_products():
    offsets = torch.tensor([8, 8, 16], dtype=torch.int32)
    a, b = torch.rand(16, 16).bfloat16(), torch.rand(3, 16, 8).bfloat16()
    assert passes(lambda a, b: torch._grouped_mm(a, b, offsets), a, b)


def test_a_layer_that_holds_attention():
    layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True).eval()
    assert passes(layer, torch.randn(2, 4, 8))


def test_the_steps_that_a_gpu_takes_for_norms():
    aten, x, gain = torch.ops.aten, torch.randn(8, 4), torch.rand(4)

    def batch_norm(x, gain):
        return aten.cudnn_batch_norm(x, gain, gain, torch.zeros(4), torch.ones(4), True, 0.1, 1e-5)[0]

    def rms_gradient(x, gain):
        return aten._fused_rms_norm_backward(x.cos(), x, [4], aten._fused_rms_norm(x, [4], gain, 1e-5)[1], gain, [1, 1])

    leaf = x.clone().requires_grad_()
    (wanted,) = torch.autograd.grad(f.batch_norm(leaf, None, None, gain, gain, True), leaf, x.cos())
    verdict = judge(wanted, one(batch_norm, x, gain, incoming=[x.cos()], differentiable=[True, False]))
    assert (verdict.mismatch, verdict.bounded) == (None, 32)
    (wanted,) = torch.autograd.grad(f.rms_norm(leaf, [4], gain, 1e-5), leaf, x.cos())
    verdict = judge(wanted, expect_of(rms_gradient, [x, gain])[0].expected)
    assert (verdict.mismatch, verdict.bounded) == (None, 32)


def test_pieces_give_what_the_whole_does(monkeypatch):
    def function(x, w, b):
        y = f.group_norm(torch.baddbmm(b, x, w).tanh(), 3)
        return y.softmax(1) * b, y.max(2).values, f.avg_pool1d(y, 2), f.max_pool1d(y, 2), y.sum()

    inputs = torch.randn(3, 9, 7), torch.randn(3, 7, 10), torch.randn(10)
    how = (), [torch.randn_like(y) for y in function(*inputs)], [True] * 3
    whole = expect_of(function, inputs, *how)
    for module in (ends, products):
        monkeypatch.setattr(module, "PIECE", 32)
    for a, b in zip(whole, expect_of(function, inputs, *how), strict=True):
        torch.testing.assert_close(a.expected, b.expected, rtol=1e-6, atol=1e-6)
