"""The kernels as torch ops: opcheck, tracing, fake tensors, versions, and the derivatives that they refuse."""

import warnings

import pytest
import torch
from op_calls import DIFFERENTIABLE, OPS, OUT_INDEX, as_module, call_of, mapped, tensors_of
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.schema_check_mode import SchemaCheckMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

from gemmcheck import impl
from gemmcheck.impl.frame.schema_check import allow_fp8_in_schema_check

each_op = pytest.mark.parametrize("op", OPS)
FP8_ONES = torch.ones(4).to(torch.float8_e4m3fn)
CONFIG = impl.Config(block_m=16, block_n=32, block_k=64, num_stages=2)


def opcheck(device, op):
    case = call_of(op, device)
    if op in DIFFERENTIABLE:
        case = mapped(case, lambda x: x.requires_grad_(x.is_floating_point()))
    results = torch.library.opcheck(getattr(torch.ops.gemmcheck, op), case.arguments)
    assert list(results.values()) == ["SUCCESS"] * 4


@each_op
def test_opcheck_passes(on_each_device, op):
    on_each_device(opcheck, op)


def test_the_schema_check_still_sees_a_changed_fp8_argument():
    with torch.library._scoped_library("gemmcheck_test", "DEF") as library:
        library.define("scribble(Tensor x) -> Tensor")
        library.impl("scribble", lambda x: x.view(torch.uint8).add_(1).clone(), "CPU")
        allow_fp8_in_schema_check(op := torch.ops.gemmcheck_test.scribble.default, library)
        with SchemaCheckMode(), pytest.raises(RuntimeError, match="x is not defined as mutable but was mutated"):
            op(FP8_ONES)


def compiled(device, op):
    """One graph serves two sizes. Inductor needs a C++ compiler and many seconds for CPU tensors."""
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    function = torch.compile(getattr(impl, op), fullgraph=True, dynamic=True, backend=backend)
    first, second = (call_of(op, device, m) for m in ((5, 200) if op == "m_grouped_mm" else (5, 7)))
    first.assert_right(function(*first.arguments))
    with torch.compiler.set_stance("fail_on_recompile"):
        second.assert_right(function(*second.arguments))


@each_op
def test_it_compiles_to_one_graph_for_any_number_of_rows(on_each_device, op):
    on_each_device(compiled, op)


def compiled_with_keywords(device, op):
    torch.compiler.reset()
    case = call_of(op, device)
    function = torch.compile(lambda: case.call(path="pointer", config=CONFIG), fullgraph=True, backend="aot_eager")
    case.assert_right(function())


def test_a_path_and_a_config_compile(on_each_device):
    on_each_device(compiled_with_keywords, "mm")


def traced(device, op):
    """A trace that had missed the kernel would give the first call's values, or none."""
    example = call_of(op, device)
    module, tensors = as_module(example), tuple(tensors_of(example.arguments))
    with warnings.catch_warnings(action="ignore"):  # the JIT is deprecated
        programs = [
            torch.export.export(module, tensors).module(),
            make_fx(module, pre_dispatch=True)(*tensors),
            torch.jit.trace(module, tensors, check_trace=False, strict=False),
        ]
    for program in programs:
        case = call_of(op, device)
        case.assert_right(program(*tensors_of(case.arguments)))


@each_op
def test_export_fx_and_the_jit_record_the_op(on_each_device, op):
    on_each_device(traced, op)


def written(device, op):
    case = call_of(op, device)
    out = case.arguments[OUT_INDEX[op]]
    for call in (case.call, case.call, lambda: getattr(torch.ops.gemmcheck, op)(*case.arguments)):
        loss = (torch.ones_like(out, requires_grad=True) * out).sum()
        call()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with torch.inference_mode():
        case.assert_right(mapped(case, torch.clone).call())


@pytest.mark.parametrize("op", OUT_INDEX)
def test_a_write_to_out_bumps_its_version(on_each_device, op):
    on_each_device(written, op)


class Functions(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.seen.append(func)
        return func(*args, **(kwargs or {}))


class Dispatches(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func)
        return func(*args, **(kwargs or {}))


def under_modes(device, op):
    case, overload = call_of(op, device), getattr(torch.ops.gemmcheck, op).default
    parameters = mapped(case, lambda x: torch.nn.Parameter(x, x.is_floating_point()))
    functions, dispatches = Functions(), Dispatches()
    for mode in (functions, dispatches):
        mode.seen = []
        with torch.no_grad(), mode:
            result = parameters.call()
        case.assert_right(result)
    assert overload not in functions.seen
    assert op in OUT_INDEX or torch.Tensor.new_empty in functions.seen
    assert dispatches.seen == [overload]


@each_op
def test_a_dispatch_mode_sees_the_op_and_a_function_mode_its_allocations(on_each_device, op):
    on_each_device(under_modes, op)


def wrapped(device, op):
    first, second = call_of(op, device), call_of(op, device)
    pairs = list(zip(first.arguments, second.arguments, strict=True))
    both = impl.mm(*(TwoTensor(*pair) for pair in pairs))
    with warnings.catch_warnings(action="ignore"):  # that vmap loops
        stacked = torch.vmap(impl.mm)(*(torch.stack(pair) for pair in pairs))
    for case, results in ((first, (both.a, stacked[0])), (second, (both.b, stacked[1]))):
        for result in results:
            case.assert_right(result)
    first.assert_right(torch.func.functionalize(impl.mm)(*first.arguments))
    a, b = first.arguments
    assert not impl.mm(torch._efficientzerotensor(a.shape, dtype=a.dtype, device=device), b).any()
    negated = torch.ops.gemmcheck.mm(torch._neg_view(a), b)
    first.assert_right(-negated)


def test_subclasses_wrappers_and_lazy_tensors_give_right_values(on_each_device):
    on_each_device(wrapped, "mm")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu), "meta"])
@each_op
def test_tensors_with_no_data_get_a_result_of_the_right_form(op, device):
    case = call_of(op, "cpu")
    right = tensors_of(case.reference(*case.arguments))
    with torch.no_grad() if device == "meta" else FakeTensorMode():
        results = tensors_of(mapped(case, lambda x: torch.empty(x.shape, dtype=x.dtype, device=device)).call())
    assert [(x.shape, x.dtype, x.device.type) for x in results] == [(x.shape, x.dtype, device) for x in right]


@each_op
def test_the_torch_op_checks_tensors_with_no_data(op):
    case = mapped(call_of(op, "cpu"), lambda x: x.to("meta"))
    last = tensors_of(case.arguments)[-1]
    call = getattr(torch.ops.gemmcheck, op)
    with pytest.raises(ValueError, match=rf"{op}: \S+ has shape"):
        call(
            *mapped(case, lambda x: x[..., 1:, :] if x is last and x.ndim > 1 else x[1:] if x is last else x).arguments
        )
    with pytest.raises(ValueError, match="there is no path 'fast'"):
        call(*case.arguments, path="fast")
    with pytest.raises(ValueError, match=r"config is \[64\], but should be \[block_m, "):
        call(*case.arguments, config=[64])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"b": [[1.0]]}, "b is a list"),
        ({"tuned": 1}, "tuned is 1"),
        ({"config": impl.Config(block_m=64.0, block_n=64, block_k=64)}, "each field should be an int"),
    ],
)
def test_a_wrong_type_is_a_value_error_on_the_way_to_the_dispatcher_too(changes, message):
    with pytest.raises(ValueError, match=message):
        impl.mm(**{"a": torch.ones(1, 1, requires_grad=True), "b": torch.ones(1, 1)} | changes)


def one_float_at_a_time(op, change):
    case = call_of(op, "cpu")
    for chosen in tensors_of(case.arguments):
        if chosen.is_floating_point():
            yield mapped(case, lambda x, chosen=chosen: change(x) if x is chosen else x)


@pytest.mark.parametrize("op", [op for op in OPS if op not in DIFFERENTIABLE])
def test_an_op_with_no_backward_refuses_each_tensor_that_needs_one(op):
    for case in one_float_at_a_time(op, lambda x: x.clone().requires_grad_()):
        with pytest.raises(RuntimeError, match=rf"{op}: \S+ requires grad, but the op has no backward"):
            case.call()


@each_op
def test_a_tangent_is_refused(op):
    with forward_ad.dual_level():
        for case in one_float_at_a_time(op, lambda x: forward_ad.make_dual(x, x.clone())):
            with pytest.raises(RuntimeError, match="has no forward-mode derivative"):
                case.call()


def test_torch_func_is_refused_a_derivative():
    x = torch.ones(2, 2)
    with pytest.raises(RuntimeError, match="cannot differentiate the op"):
        torch.func.grad(lambda a: impl.mm(a, x).sum())(x)
    with pytest.raises(RuntimeError, match="has no forward-mode derivative"):
        torch.func.jvp(lambda a: impl.mm(a, x), (x,), (x,))


@pytest.mark.parametrize("op", ["grouped_gemm", *OUT_INDEX])
def test_vmap_refuses_lists_and_writes(op):
    case = call_of(op, "cpu")
    with pytest.raises(RuntimeError, match="Batching rule not implemented"):
        torch.vmap(as_module(case))(*(x[None] for x in tensors_of(case.arguments)))
