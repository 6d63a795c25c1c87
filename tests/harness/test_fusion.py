"""Fused kernels give what torch does: on a card, and with no card as the same source compiled for the host."""

import math
import shutil
from collections import Counter
from dataclasses import replace
from itertools import islice, product

import pytest
import torch
from host_fuser import host_fuser
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode

from gemmcheck.executor.examiner import Examiner
from gemmcheck.executor.executor import Executor
from gemmcheck.executor.expecting import by_reference
from gemmcheck.executor.fusion import fuser as fusers
from gemmcheck.impl.cuda import nvrtc
from gemmcheck.oracles.accuracy import start_measuring
from gemmcheck.oracles.assembly import assemble
from gemmcheck.oracles.expectation import Expectation, expect
from gemmcheck.oracles.fetching import fetch
from gemmcheck.oracles.floats import aligned_size, finite_part, quantum, round_to
from gemmcheck.oracles.formats import BF16, FORMATS, FP16, FP32, INT32
from gemmcheck.oracles.fusing import elementwise, fused_by
from gemmcheck.oracles.intervals import arithmetic, curves, expect_of
from gemmcheck.oracles.intervals.ends import Ends, either
from gemmcheck.oracles.intervals.rounding import stored
from gemmcheck.oracles.judge import count, distance, judge
from gemmcheck.oracles.precision import DECLARATIONS
from gemmcheck.oracles.product import Product
from gemmcheck.plan.leads import draw
from gemmcheck.properties import Case
from gemmcheck.properties.extent import Extent
from gemmcheck.properties.memory.arena import Arena
from gemmcheck.properties.memory.buffers import rooms
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.memory.stock import Stock
from gemmcheck.properties.moves.resizing import resized
from gemmcheck.properties.outputs.windows import windows
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.properties.values.families import NON_FINITE, families_of
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

CPU = torch.device("cpu")
OPS = {
    "mm": "fp32",
    "bmm": "fp16",
    "grouped_mm": "bf16",
    "grouped_gemm": "bf16",
    "m_grouped_mm": "bf16",
    "block_fp8_matmul": "e4m3",
    "scaled_mm+a_scale=tensor+b_scale=tensor+bias": "e5m2",
    "scaled_grouped_mm+a_scale=1x128+b_scale=128x128+c": "e4m3",
    "k_grouped_mm+a_dtype=int8+out_dtype=bf16+a_scale=row+b_scale=channel": "int8",
    "int_mm+c": "int8",
}


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    return host_fuser(tmp_path_factory.mktemp("fused"))


@pytest.fixture(scope="module", params=["host", pytest.param("card", marks=pytest.mark.gpu)])
def fuser(request):
    return request.getfixturevalue("on_host") if request.param == "host" else fusers.card_fuser()


def same(x, y, within=0):
    x, y = x.cpu().double(), y.cpu().double()
    return x.shape == y.shape and bool(((x == y) | (x.isnan() & y.isnan()) | ((x - y).abs() <= within)).all())


def expectations(case, device):
    operands = build(case, device)
    each = windows(case, {operand.name: operand.tensor for operand in operands})
    return operands, [assemble(x.shape, device, x.parts, case.precision, case.out_format) for x in each]


def nearly_right(expected, form):
    """With elements on each side of each end of their intervals, and some that are not finite."""
    at = torch.arange(expected.reference.numel()).view(expected.reference.shape)
    got = expected.reference + expected.slack * torch.tensor([0, 0.9, -0.9, 1.2, -1.2, 0, 0])[at % 7]
    got = got * torch.tensor([*[1] * 8, 1.01, 0, math.nan, math.inf, -1])[at % 13]
    return got.nan_to_num(0, 0, 0).int() if form.integer else got.to(getattr(torch, form.torch_name))


def cases_of(op):
    space = Space(op_named(op))
    drawn = draw(space, OPS[op], Extent(size=48, long_k=600, count=4, tiles=24), "0")
    cases = [replace(case, values=family) for family in families_of(space.op) * 2 for case in islice(drawn, 1)]
    return cases + [replace(case, precision=(name,)) for case, name in zip(drawn, DECLARATIONS, strict=False)]


@pytest.mark.parametrize("op", OPS)
@pytest.mark.long(but_one_in=2)
def test_a_case_is_built_and_judged_as_by_torch_on_the_host(fuser, op):
    wrong = 0
    for case in cases_of(op):
        operands, plain = expectations(case, CPU)
        with fused_by(fuser):
            own, fused = expectations(case, fuser.device)
        for x, y in zip(operands, own, strict=True):
            assert same(x.tensor, y.tensor), (case, x.name)  # a cast's NaN has other bits on a card
        for wanted, got in zip(plain, fused, strict=True):
            near = 2.0**-45 * wanted.size  # fp64 sums may be added in another order
            for name, x, y in zip(Expectation._fields, wanted, got, strict=True):
                assert same(x, y, near if x.is_floating_point() else 0), (case, name)
            assert torch.equal(wanted.slack == 0, got.slack.cpu() == 0), case

        pairs = [(nearly_right(each, case.out_format), each) for each in plain]
        moved = [(x.to(fuser.device), Expectation(*(y.to(fuser.device) for y in each))) for x, each in pairs]
        with fused_by(fuser):
            verdict, measured = count(moved), start_measuring(moved)()
        assert verdict == count(pairs), case
        wanted = start_measuring(pairs)()
        for name, figure in vars(wanted).items() if wanted or measured else ():
            assert getattr(measured, name) == pytest.approx(figure, rel=1e-9, abs=1e-12), (case, name)
        wrong += verdict[0]
    assert wrong


@pytest.mark.parametrize("op", OPS)
def test_non_finite_terms_counted_in_pieces_are_those_counted_whole(fuser, op, monkeypatch):
    met = 0
    for case in (case for case in cases_of(op) if case.values in NON_FINITE):
        monkeypatch.undo()
        _, whole = expectations(case, CPU)
        monkeypatch.setattr("gemmcheck.oracles.expectation._MOST_SIGNS", 0)
        with fused_by(fuser):
            _, pieces = expectations(case, fuser.device)
        for wanted, got in zip(whole, pieces, strict=True):
            assert same(wanted.reference, got.reference, 2.0**-45 * wanted.size), case
            met += int((~wanted.reference.isfinite()).sum())
    assert met or op == "int_mm+c"


@pytest.mark.parametrize("k", [1, 3, 6])
def test_any_two_terms_meet_across_pieces_as_ieee_has_it(k, monkeypatch):
    monkeypatch.setattr("gemmcheck.oracles.expectation._MOST_SIGNS", 0)
    lines = torch.ones(k, k, 4, 4, k, dtype=torch.float64)
    for i, j in product(range(k), repeat=2):
        lines[i, j, ..., i] = (special := torch.tensor([math.inf, -math.inf, math.nan, 0]))[:, None]
        lines[i, j, ..., j] = special
    lines = lines.view(-1, k)
    wanted = (lines[:, None] * lines).sum(-1)
    assert same(expect(Product(lines.float(), lines.float().T)).reference, wanted)


@pytest.mark.parametrize("shape", [(1, 1), (3, 11), (700, 801)])
def test_one_wrong_element_is_seen_wherever_it_lies(fuser, shape):
    m, n = shape
    a, b = (torch.ones(x, device=fuser.device) for x in ((m, 2), (2, n)))
    with fused_by(fuser):
        expected = expect(Product(a, b))
        assert judge(a @ b, expected).exact_nonzero == m * n
        for at in {0, 31 % (m * n), 255 % (m * n), m * n // 2, m * n - 1}:
            got = a @ b
            got.view(-1)[at] = 3
            mismatch = judge(got, expected).mismatch
            assert (mismatch.count, mismatch.first[0].index) == (1, divmod(at, n))


@pytest.mark.parametrize("form", [x for x in FORMATS.values() if x.itemsize < 4], ids=lambda form: form.name)
def test_every_narrow_number_is_read_as_torch_does(fuser, form):
    bits = torch.arange(256**form.itemsize).to(torch.uint8 if form.itemsize == 1 else torch.int16)
    numbers = bits.view(getattr(torch, form.torch_name))
    with fused_by(fuser):
        assert same(elementwise(lambda x: x.double())(numbers.to(fuser.device)), numbers.double())


@pytest.mark.parametrize("form", [FP32, FP16, BF16, INT32], ids=lambda form: form.name)
def test_arithmetic_on_bits_agrees_at_the_edges(fuser, form):
    def worked_out(x, y):
        finite = finite_part(x)
        return round_to(x, form), quantum(finite), aligned_size(finite, form), distance(x, y, form), x.maximum(y)

    tie = 1 + 2.0**-form.bits
    edges = [0, 5e-324, form.smallest_subnormal / 2, form.smallest_normal, 1, tie, 3 * tie, form.largest, 1e308]
    edges = torch.tensor([*edges, form.largest * (1 + 2.0**-form.bits / 2), math.inf, math.nan], dtype=torch.float64)
    x = torch.cat([edges, edges.nextafter(edges.new_zeros(())), edges.nextafter(edges.new_tensor(math.inf))])
    x, y = torch.broadcast_tensors(torch.cat([x, -x])[:, None], torch.cat([x, -x]))
    with fused_by(fuser):
        fused = elementwise(worked_out)(x.to(fuser.device), y.to(fuser.device))
    assert [same(*pair) for pair in zip(fused, worked_out(x, y), strict=True)] == [True] * 5


STEPS = {
    "times": arithmetic.times,
    "plus": arithmetic.plus,
    "over": arithmetic.over,
    "either": lambda x, y: either(x.lo > y.hi, x.hi > y.lo, x, y),
    "curve": lambda x, y: curves.Curve(torch.neg, error=lambda x: x / 1024, saturates=10, floor=-2)(x),
    **{
        form.name: lambda x, y, form=form: stored(x, getattr(torch, form.torch_name))
        for form in FORMATS.values()
        if not form.integer
    },
}


@pytest.mark.parametrize("step", STEPS)
def test_a_step_on_intervals_agrees_at_the_edges(fuser, step):
    twice_rounded = [1 + 2.0**-bits + 2.0**-30 for bits in (8, 11)]
    sizes = [0, 5e-324, 2.0**-150, 3 * 2.0**-134, 2.0**-126, 3 * 2.0**-25, 0.1, 1, *twice_rounded, 3, 448, 464, 65504]
    sizes = torch.tensor([*sizes, 65520, 3.39e38, 3.4e38, 3.5e38, 1e308, math.inf], dtype=torch.float64)
    sizes = torch.cat([-sizes.flip(0), sizes, sizes.new_tensor([math.nan])])
    lo, hi = torch.combinations(sizes, with_replacement=True).T.contiguous()
    lo = lo.masked_fill(hi.isnan(), math.nan)
    kinds = Ends.point(sizes), Ends(lo, hi), Ends(lo[::7], hi[::7], 3 * hi[::7].abs())
    for a, b in product(kinds, kinds[::2]):
        a = a.map(lambda part: part[:, None])
        with fused_by(fuser):
            fused = STEPS[step](a.on(fuser.device), b.on(fuser.device))
        assert all(x is y is None or same(x, y) for x, y in zip(fused, STEPS[step](a, b), strict=True))


@pytest.mark.parametrize(
    "lay",
    [
        lambda x: (x, x),
        lambda x: (x.permute(2, 0, 3, 1), x.permute(2, 0, 3, 1)),
        lambda x: (x[0, 0, 0, 0], x[1].mT),
        lambda x: (x[1, :, :, ::2], x[0, 0, :, :1]),
        lambda x: (x[0, 0, 0].expand(3, 4, 4), x[1]),
        lambda x: (x[0].mT, x[1]),
        lambda x: (x, x[0]),
        lambda x: (x[0, 0, 0, 0], x[0, 0, 0, 1]),
        lambda x: (x[:0], x[0, 0, 0, 1]),
    ],
)
def test_a_step_on_intervals_keeps_the_strides_that_torch_gives(fuser, lay):
    a, b = (Ends(x, x + 1) for x in lay(torch.arange(96.0, device=fuser.device).double().view(2, 3, 4, 4)))
    with fused_by(fuser):
        fused = arithmetic.times(a, b)
    for x, y in zip(fused, arithmetic.times(a, b), strict=True):
        assert same(x, y)
        assert x.stride() == y.stride()


def intervals_of(case, device, precision=()):
    named = {operand.name: operand.tensor.to(device) for operand in build(case, CPU)}
    return lambda: [x.expected for x in by_reference(case, named, None, precision)]


def small_moe(**fields):
    return resized(Case(op="moe+backward", **fields), {"t": 9, "e": 3, "topk": 2, "h": 20, "i": 7})


@pytest.mark.parametrize(
    ("dtype", "precision"), [("bf16", ()), ("fp16", ("flush_subnormals", "split_k_16bit")), ("fp32", ("tf32",))]
)
def test_the_intervals_of_a_case_are_those_that_torch_gives(fuser, dtype, precision):
    for values in ("integers", "normal", "wide_range", "nan"):
        work = intervals_of(small_moe(dtype=dtype, values=values), fuser.device, precision)
        with fused_by(fuser):
            fused = work()
        for got, wanted in zip(fused, work(), strict=True):
            # A fused result may have other strides, by which some processors order the sums of a product.
            assert same(got.size, wanted.size, 2**-48 * wanted.size.cpu()), values
            assert all(map(same, got._replace(size=wanted.size), wanted)), values


def test_a_write_through_a_view_of_a_fused_result_reaches_it(fuser):
    def reference(x):
        y = x.T * 2
        y.T.view(-1).add_(1)
        return y

    x = torch.arange(6.0, device=fuser.device).view(2, 3)
    with fused_by(fuser):
        assert same(expect_of(reference, [x])[0].expected.reference, reference(x))


class Wrapper(torch.Tensor):
    """It has no memory of its own."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        result = func(*(x.inner if isinstance(x, cls) else x for x in args), **(kwargs or {}))
        return cls(result) if func.is_view else result


@pytest.mark.parametrize("disguise", [lambda x: torch.complex(x, -x).conj().imag, Wrapper], ids=["negated", "wrapped"])
def test_an_output_is_judged_by_its_values_and_not_by_its_memory(fuser, disguise):
    a = torch.ones(3, 3, device=fuser.device)
    with fused_by(fuser):
        assert [count([(disguise(x), expect(Product(a, a)))])[0] for x in (a @ a, -a @ a)] == [0, 9]


def test_a_function_that_branches_on_a_number_is_refused_and_not_frozen(on_host):
    with fused_by(on_host), pytest.raises(TypeError, match="may not branch"):
        elementwise(lambda x, by: x * by if by > 0 else x)(torch.ones(2).double(), 2.0)


def test_tensors_that_do_not_broadcast_are_refused_and_not_read(on_host):
    with fused_by(on_host), pytest.raises(ValueError, match=r"\[3\] does not broadcast"):
        elementwise(lambda x, y: x + y)(torch.ones(2).double(), torch.ones(3).double())


@pytest.mark.parametrize("x", [torch.tensor(True), torch.arange(900.0).double().view(3, -1).T], ids=["flag", "table"])
def test_a_kernel_brings_a_tensor_to_the_host(fuser, x):
    copy = fuser.to_host(x.to(fuser.device))
    fetch([torch.ones(1, device=fuser.device)])()
    assert (copy.device, copy.dtype) == (CPU, x.dtype)
    assert torch.equal(copy, x)


@pytest.mark.gpu
def test_a_case_leaves_the_copy_engine_out_of_its_verdict():
    executor = Executor(Target(kernel=Code.of("torch:mm"), op="mm"), "cuda", lambda pulse: None)
    case = Case(op="mm", dtype="fp32", m=200, n=200, k=200, values="normal", repeats=2)
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as traced:
        outcome = executor.run(case, measured=True)
    launched = [event.name for event in traced.events() if event.device_type.name == "CUDA"]
    assert outcome.is_pass
    assert outcome.accuracy[0].elements == 200 * 200
    assert any("gemmcheck_fused" in name for name in launched)
    assert not [name for name in launched if "DtoH" in name]


class Launches(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        self.seen[name] += not (func.is_view or "empty" in name or name in ("set_", "_unsafe_view"))
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("case", "most"),
    [
        (Case(op="mm", dtype="bf16", m=9, n=9, k=9), 25),
        (Case(op="grouped_mm", dtype="bf16", m=60, n=9, k=9, groups=(3,) * 20), 40),
        (Case(op="block_fp8_matmul", dtype="e4m3", m=9, n=9, k=4000, values="normal"), 110),
    ],
    ids=["plain", "many groups", "many scale blocks"],
)
def test_a_case_leaves_torch_few_launches_and_no_question(on_host, case, most):
    with fused_by(on_host), Launches() as launches:
        expectations(case, CPU)
    assert launches.seen.total() <= most, +launches.seen
    assert not launches.seen["_local_scalar_dense"]


def test_a_wrong_case_is_described_with_no_question_for_each_element(on_host):
    case = Case(op="addmm", dtype="bf16", m=9, n=9, k=70, beta=1.0, values="signs")
    named = {x.name: x.tensor for x in build(case, CPU)}
    lacking = named["c"] + named["a"][:, :64] @ named["b"][:64]
    with fused_by(on_host), Launches() as launches:
        outcome = Examiner(case, named, CPU).examine([[lacking]])
    assert outcome.place.endswith("each sum lacks the last K tile (terms from 64 on)")
    assert launches.seen["_local_scalar_dense"] <= 2


@pytest.mark.parametrize("family", ["signs", "integers", "nan"])
def test_a_fused_stock_gives_the_bits_that_an_operand_has_alone(fuser, family):
    stock = Stock(fuser.device)
    for side in (3, 200, 40, 600):
        case = Case(op="mm", dtype="bf16", m=side, n=5, k=side, values=family)
        with fused_by(fuser):
            (together,) = Arena({case: rooms(case)}, stock).operands
        assert all(same(x.tensor, y.tensor) for x, y in zip(together, build(case, CPU), strict=True))


def test_a_backward_on_intervals_leaves_torch_few_launches(on_host):
    work = intervals_of(small_moe(dtype="bf16"), CPU)
    with fused_by(on_host), Launches() as launches:
        work()
    assert launches.seen.total() <= 700, +launches.seen


def test_the_sources_compile_for_hopper():
    if reason := nvrtc.why_cannot_compile(90):
        pytest.skip(reason)
    case = Case(op="scaled_mm+a_scale=tensor+b_scale=tensor+bias", dtype="e4m3", m=2, n=3, k=4, values="normal")
    cubins = []

    def load(source):
        cubins.append(nvrtc.compile_source(source, fusers.options(90)).cubin)
        return lambda blocks, parameters: None

    with fused_by(fusers.Fuser(CPU, load, warp=32)):
        _, (expected,) = expectations(case, CPU)
        pairs = [(torch.empty(2, 3, dtype=torch.bfloat16), expected)]
        start_measuring(pairs)
        x = Ends.point(torch.ones(2).double())
        for step in STEPS.values():
            step(x, x)
    assert len(cubins) > 16
    assert all(cubin.startswith(b"\x7fELF") for cubin in cubins)
