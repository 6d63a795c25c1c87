"""Kernels held against a PyTorch reference, forward and backward. The faults are model-written."""

import random
import textwrap
import time
from itertools import count

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import gemmcheck
from gemmcheck.engine.rows.verdict import conclude
from gemmcheck.executor.describing import describe
from gemmcheck.executor.executor import Executor
from gemmcheck.executor.reference_skips import NOT_FOLLOWED, RAISED, UNSTEADY
from gemmcheck.outcome import Kind
from gemmcheck.properties import Case
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.reports import terminal
from gemmcheck.reports.results import Job, Results, Status
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

INPUTS = "x[m,k] w[n,k] bias[n]"
SIZES = {"m": 5, "k": 40, "n": 6}
CALLS = count()


def plain(x, w, bias):
    return functional.gelu(functional.linear(x, w, bias))


def right(x, w, bias):
    return plain(x.float(), w.float(), bias.float()).to(x.dtype)


def drops_a_tail(x, w, bias):
    k = x.shape[1] // 16 * 16 or None
    return right(x[:, :k], w[:, :k], bias)


def code(given):
    return Code.of(given, in_process=True)


def op_of(reference, inputs=INPUTS, backward=False, **domain):
    return describe(code(reference), inputs, gemmcheck.Domain(**domain), backward, "cpu")[0]


def outcome(kernel, reference=plain, inputs=INPUTS, backward=False, **fields):
    op = op_of(reference, inputs, backward)
    dims = tuple((dim, SIZES[dim]) for dim in op_named(op).dims)
    executor = Executor(Target(kernel=code(kernel), op=op, reference=code(reference)), "cpu", lambda pulse: None)
    return executor.run(Case(op=op, dims=dims, **{"dtype": "fp32"} | fields))


def test_a_search_passes_a_right_kernel_and_explains_a_wrong_one(untried_scripts):
    domain = gemmcheck.Domain(dtypes="bf16")
    gemmcheck.verify(right, reference=plain, inputs=INPUTS, backward=True, domain=domain)
    with pytest.raises(gemmcheck.FaultFound, match="K > 16 and K % 16 ≠ 0") as found:
        gemmcheck.verify(drops_a_tail, reference=plain, inputs=INPUTS, domain=domain)
    assert "m=1 k=17 n=1" in str(found.value)


def softmax(x):
    return x.softmax(-1)


def softmax_from(start):
    def kernel(x):
        powers = (x.float() - start(x.float())).exp()
        return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)

    return kernel


def scaled_to_one(x):
    return x / x.abs().amax(-1, True).clamp(min=2**-14)


def norm(epsilon):
    return lambda x: (x.float() * (x.float().square().mean(-1, keepdim=True) + epsilon).rsqrt()).to(x.dtype)


@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp32"])
@pytest.mark.parametrize(
    ("wrong", "good", "reference", "values", "seeds"),
    [
        (softmax_from(lambda x: 0), softmax_from(lambda x: x.amax(-1, True)), softmax, "wide_range", range(3)),
        (softmax_from(lambda x: x.amax(-1, True).relu()), softmax, softmax, "wide_range", [2]),
        (lambda x: x / x.abs().amax(-1, True), scaled_to_one, scaled_to_one, "integers", [2, 3]),
        (norm(1e-6), norm(1e-5), norm(1e-5), "tiny", range(4)),
    ],
)
def test_a_function_with_no_product_gets_large_and_small_values(wrong, good, reference, values, seeds, dtype):
    for seed in seeds:
        fields = {"values": values, "seed": seed, "dtype": dtype}
        assert outcome(wrong, reference, "x[32,k]", **fields).kind is Kind.WRONG_VALUE
        assert outcome(good, reference, "x[32,k]", **fields).is_pass


@pytest.mark.parametrize(("start", "seed"), [(0, 2), (-1e4, 5)])
def test_a_maximum_that_starts_too_high_shows_however_long_the_row(start, seed):
    def largest(x, w):
        return (x @ w.T).amax(-1)

    for kernel, kind in (largest, Kind.PASS), (lambda x, w: largest(x, w).clamp(min=start), Kind.WRONG_VALUE):
        assert outcome(kernel, largest, "x[m,k] w[500,k]", values="wide_range", seed=seed).kind is kind


def test_a_reference_that_is_always_zero_verifies_nothing():
    def nothing(x):
        return x * 0

    with pytest.raises(gemmcheck.CouldNotVerify, match="may be zero"):
        gemmcheck.verify(nothing, reference=nothing, inputs="x[8,8]:fp32")


def test_the_shapes_and_dtypes_of_results_are_worked_out():
    def several(x, w):
        product = x @ w.T
        return product[:, : len(w) // 2], (product.float().sum(), product.argmax(1)), product.flatten()[1:]

    assert op_of(several, "x[m,k] w[2*n,k]").endswith("-> [m,n] []:fp32 [m]:int64 [?]")


@pytest.mark.parametrize(
    ("domain", "shape"),
    [
        *(({"ranges": {"m": ends}}, "[m,n]") for ends in ((1, 2), (1, 16), (1, 64), (255, 256), (512, None))),
        ({"ranges": dict.fromkeys("mnk", (1, 2))}, "[m,n]"),
        ({"multiples": dict.fromkeys("mnk", 256)}, "[m,n]"),
        ({"shapes": [{"n": 64, "k": 64}, {"n": 512, "k": 512}, {"n": 512, "k": 700}]}, "[m,n]"),
        ({"shapes": [{"m": 64, "n": 96}, {"m": 64, "k": 8}, {"m": 1, "n": 1000}]}, "[m,n]"),
        ({"shapes": [{"n": 48, "k": 64}]}, "[m,48]"),
    ],
)
def test_a_size_that_a_domain_lets_vary_is_not_taken_for_a_number_or_for_another(domain, shape):
    assert op_of(plain, **domain).endswith(f"-> {shape}")


@pytest.mark.parametrize(
    ("reference", "top", "shape"),
    [(lambda x: x[: len(x) // 2], 15, "[m/2]"), (lambda x: x[1:], 16, "[?]"), (lambda x: x[:16], None, "[?]")],
)
def test_a_shape_holds_at_small_and_odd_sizes_too(reference, top, shape):
    assert op_of(reference, "x[m]", ranges={"m": (1, top)}).endswith(f"-> {shape}")


def test_a_shape_that_was_worked_out_wrongly_is_not_held_against_the_reference():
    def folded(x):
        return x.flatten() if len(x) == SIZES["m"] else x

    assert outcome(folded, folded, "x[m,k]", backward=True).where.startswith(f"{NOT_FOLLOWED}: at some sizes")


@pytest.mark.parametrize(
    ("skips", "said"),
    [
        ({f"{RAISED} TypeError": 2}, "VERIFIED: no fault in 21 cases; 100% of the plan ran; 2 more cases skipped."),
        ({f"{RAISED} TypeError": 2, f"{RAISED} KeyError": 1}, "the reference raised on 3 of 24 cases"),
        ({f"{NOT_FOLLOWED}: TypeError": 1}, NOT_FOLLOWED),
        ({UNSTEADY: 1}, UNSTEADY),
    ],
)
def test_cases_that_the_reference_could_not_judge_limit_the_verdict(skips, said):
    job = Job("right", op_of(plain), "bf16", planned=21, passed=21, exact_cases=6, skips=skips)
    job.status, job.reason = conclude(job, Target(kernel=code(right), op=job.op), "cpu", "")
    assert (job.reason or terminal.conclude(Results([job]))).startswith(said)
    assert (job.status is Status.VERIFIED) == said.startswith("VERIFIED")


@pytest.mark.parametrize(
    ("reference", "inputs", "said"),
    [
        (plain, "x[m,k] w[k,n] bias[n]", r"raised RuntimeError on x\[64, 96\] w\[96, 160\]"),
        (plain, "x[m,k] w[n,k]", r"takes \(x, w, bias\), but the inputs are \(x, w\)"),
        (plain, None, "say what the reference .* takes"),
        (lambda x: functional.dropout(x), "x[m]", "is random"),
        (lambda x: x * (1 + random.random()), "x[m]", "gives other results for the same inputs"),
        (lambda x: x + torch.from_numpy(np.random.default_rng().random(len(x))).to(x), "x[m]", "gives other results"),
        (lambda x, calls=CALLS: x * (1 + (next(calls) % 16 == 15)), "x[m]", "gives other results"),
        (lambda x: x * (time.perf_counter_ns() % 997), "x[m]", "gives other results"),
        (lambda x: x.float().lgamma(), "x[m]", "could not verify .* lgamma"),
        (lambda x: x.double(), "x[m]", "returns torch.float64"),
        (lambda x: None, "x[m]", "returned no tensor"),
    ],
)
def test_a_reference_that_will_not_do_is_an_error(reference, inputs, said):
    with pytest.raises(ValueError, match=said):
        op_of(reference, inputs)


def test_inputs_that_do_not_fit_get_one_line_from_a_kernel_process():
    with pytest.raises(ValueError, match=r"cannot be multiplied \(.*\); see that the inputs agree with it") as caught:
        gemmcheck.verify(right, reference=plain, inputs="x[m,k] w[k,n] bias[n]")
    assert "\n" not in str(caught.value)


def rotated(w, bias, x):
    return right(x, w, bias)


@pytest.mark.parametrize(
    ("reference", "inputs"), [(plain, INPUTS), (plain, "p[m,k] q[n,k] r[n]"), (lambda p, q, r: plain(p, q, r), INPUTS)]
)
def test_parameters_in_another_order_get_an_adapter_that_works(reference, inputs):
    with pytest.raises(ValueError, match="another order, so its w would get x") as caught:
        outcome(rotated, reference, inputs)
    exec(textwrap.dedent(str(caught.value).partition("\n\n")[2]), scope := {"rotated": rotated})
    assert outcome(scope["adapter"], reference, inputs).is_pass


def test_names_that_only_overlap_or_that_agree_with_the_references_are_no_error():
    assert outcome(right, plain, "w[m,k] x[n,k] bias[n]").is_pass
    assert outcome(lambda a, b, bias: right(a, b, bias), lambda x, w, b: plain(x, w, b)).is_pass


def test_a_reference_may_draw_from_a_seed_of_its_own():
    def seeded(x):
        return x * random.Random(0).random()

    assert outcome(seeded, seeded, "x[m,k]", values="normal").is_pass


def test_a_zero_is_asked_for_without_its_sign():
    found = outcome(torch.ones_like, lambda x: -(x - x).relu(), "x[m,k]", values="ones")
    assert "is 1, but should be 0\n" in found.detail


def test_an_input_may_have_the_name_of_a_presets_argument():
    assert outcome(right, inputs="alpha[m,k] c[n,k] beta[n]", backward=True).is_pass


def test_a_case_on_which_the_reference_raises_is_skipped():
    def choosy(x, w, bias):
        return plain(x, w, bias).view(-1, 4)

    found = outcome(drops_a_tail, choosy)
    assert (found.kind, found.where.partition(":")[0]) == (Kind.SKIP, "the reference raised RuntimeError")


@pytest.mark.parametrize(
    ("kernel", "what"),
    [(lambda *x: right(*x).T, "shape"), (lambda *x: right(*x).half(), "dtype"), (lambda *x: [right(*x)] * 2, "count")],
)
def test_a_result_of_another_kind_is_a_fault(kernel, what):
    assert outcome(kernel).cause == (Kind.WRONG_RESULT, what)


@pytest.mark.parametrize("seed", range(3))
def test_what_an_infinity_reaches_is_not_judged(seed):
    def clamped(x, w, bias):
        return (x @ w.T + bias).clamp(-1, 1)

    def with_nan(x, w, bias):
        return (total := x @ w.T + bias).clamp(-1, 1) + 0 * total

    assert outcome(with_nan, clamped, values="infinity", seed=seed).is_pass


class Product(torch.autograd.Function):
    """Its backward takes the incoming gradient to be dense, and skips that of `b` along with that of `a`."""

    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a @ b

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        grad = grad.as_strided(grad.shape, (grad.shape[1], 1))
        return (grad @ b.T, a.T @ grad) if ctx.needs_input_grad[0] else (None, None)


@pytest.mark.parametrize(
    ("fields", "wrong"),
    [({}, ""), ({"layouts": (("grad", Layout(transposed=True)),)}, "a"), ({"frozen": ("a",)}, "b")],
)
def test_the_gradients_of_a_preset_are_judged(fields, wrong):
    executor = Executor(Target(kernel=code(lambda a, b: Product.apply(a, b)), op="mm+backward"), "cpu", lambda _: None)
    found = executor.run(Case(op="mm+backward", dtype="fp32", m=5, n=6, k=7, **fields))
    assert (found.kind, f"gradient of {wrong}" in found.detail) == (
        (Kind.WRONG_VALUE, True) if wrong else (Kind.PASS, False)
    )


def test_the_gradient_of_an_empty_group_must_be_zero_but_that_of_unused_rows_is_free():
    def grouped(a, b, offs, stale):
        a.register_hook(lambda grad: grad.index_fill(0, torch.tensor([4]), 7))
        return torch.cat([a[:4] @ b[1], a[4:] @ b[1].detach() * 0]) + stale * (b[0].sum() - b[0].sum().detach())

    case = Case(op="grouped_mm+backward", dtype="fp32", m=5, n=3, k=2, groups=(0, 4), values="ones")
    kernels = (lambda a, b, offs, stale=stale: grouped(a, b, offs, stale) for stale in (0, 1))
    found = [Executor(Target(kernel=code(x), op=case.op), "cpu", lambda _: None).run(case).kind for x in kernels]
    assert found == [Kind.PASS, Kind.WRONG_VALUE]


def test_a_result_with_no_graph_has_no_backward():
    assert outcome(lambda *x: right(*x).detach(), backward=True).cause == (Kind.WRONG_RESULT, "backward")


class Model(nn.Module):
    def __init__(self, k, n):
        super().__init__()
        self.linear, self.norm = nn.Linear(k, n), nn.BatchNorm1d(n)
        self.floor = nn.Parameter(torch.tensor(0.5))

    def forward(self, x):
        return torch.maximum(self.norm(self.linear(x)), self.floor)


def get_inputs():
    return [torch.rand(6, 2**11)]


def get_init_inputs():
    return [2**11, 2**9 + 1]


class Renamed(nn.Module):
    def __init__(self, k, n):
        super().__init__()
        self.fc, self.gain, self.shift = nn.Linear(k, n), nn.Parameter(torch.ones(n)), nn.Parameter(torch.zeros(n))
        self.low = nn.Parameter(torch.tensor(0.5))

    def forward(self, x):
        self.weight = getattr(self, "weight", self.fc.weight.detach())  # kept from its first call
        x = functional.batch_norm(x @ self.weight.T + self.fc.bias, None, None, self.gain, self.shift, True)
        return x.maximum(self.low)


class WithoutGain(Model):
    def forward(self, x):
        return torch.maximum(functional.batch_norm(self.linear(x), None, None, None, self.norm.bias, True), self.floor)


class Folded(Model):
    def __init__(self, k, n):
        super().__init__(k, n)
        self.twice = 2 * self.linear.bias.detach()


def test_a_problem_gives_its_inputs_and_parameters():
    name, dtype = describe(code(Model), None, gemmcheck.Domain(), False, "cpu")
    parameters = "linear_weight[513,2048] linear_bias[513] norm_weight[513] norm_bias[513] floor[]"
    assert (name, dtype) == (f"function(x[6,2048]:contiguous; {parameters}) -> [6,513]", "fp32")


@pytest.mark.parametrize(("answer", "kind"), [(Renamed, Kind.PASS), (WithoutGain, Kind.WRONG_VALUE)])
def test_an_answer_gets_each_cases_parameters_whatever_it_calls_them(answer, kind):
    op = op_of(Model, None)
    executor = Executor(Target(kernel=code(answer), op=op, reference=code(Model)), "cpu", lambda pulse: None)
    assert [executor.run(Case(op=op, dtype="fp32", seed=seed)).kind for seed in range(2)] == [kind] * 2


def test_an_answer_that_folds_its_parameters_once_is_not_blamed_for_it():
    with pytest.raises(ValueError, match="works out twice from its first parameters"):
        outcome(Folded, Model, None)
