"""The gradients of `mm`, `bmm` and `grouped_mm`, against torch's in fp64."""

import itertools

import impl_standin
import pytest
import torch
from impl_operands import BAD_OFFSETS, OP_PATHS, integers, operands
from op_calls import DIFFERENTIABLE

from gemmcheck import impl

each_op = pytest.mark.parametrize("op", DIFFERENTIABLE)


def reference(a, b, offs=None):
    """Rows of no group are constant."""
    if offs is None:
        return a @ b
    ends = [0, *itertools.accumulate(offs.clamp(0, len(a)).tolist(), max)]
    products = [a[start:end] @ matrix for matrix, (start, end) in zip(b, itertools.pairwise(ends), strict=True)]
    return torch.cat([*products, a.new_zeros(len(a) - ends[-1], b.shape[2])])


def gradients(function, arguments, incoming):
    a, b = (x.detach().requires_grad_() for x in arguments[:2])
    return torch.autograd.grad(function(a, b, *arguments[2:]), (a, b), incoming)


def right_gradients(arguments, incoming):
    wide = [x.double() for x in arguments[:2]]
    return [x.to(incoming.dtype) for x in gradients(reference, (*wide, *arguments[2:]), incoming.double())]


def incoming_for(a, b, *_, **layout):
    return integers(*a.shape[:-1], b.shape[-1], dtype=a.dtype, device=a.device, **layout)


def assert_exact(function, arguments, incoming):
    found = gradients(function, arguments, incoming)
    torch.testing.assert_close(list(found), right_gradients(arguments, incoming), rtol=0, atol=0)


def in_each_layout(device, op, dtype):
    for transposed in (False, True):
        arguments = operands(op, device=device, dtype=dtype, transposed=transposed)
        assert_exact(getattr(impl, op), arguments, incoming_for(*arguments, transposed=transposed))
    a, b, *offs = operands(op, 33, 9, 7, device=device, dtype=dtype)
    incoming = incoming_for(a, b)
    assert_exact(getattr(impl, op), (a[..., :1].expand_as(a), b, *offs), incoming[..., :1, :1].expand_as(incoming))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@each_op
def test_gradients_are_exact_in_each_layout(on_each_device, op, dtype):
    on_each_device(in_each_layout, op, dtype)


def in_a_larger_loss(device, op):
    a, b = operands(op, 8, 8, 8, device=device)
    a.requires_grad_()
    (impl.mm(a, b).sum() + a.sum()).backward()
    assert torch.equal(a.grad, (b.sum(1) + 1).expand_as(a))
    (zeros,) = torch.autograd.grad(impl.mm(a, b).sgn().sum(), a)  # its incoming gradient has no memory
    assert not zeros.any()
    product = impl.mm(a, b)
    b.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_the_products_share_of_a_loss_is_kept(on_each_device):
    on_each_device(in_a_larger_loss, "mm")


def with_offsets(device, op, offsets):
    for transposed in (False, True):
        a = integers(72, 16, device=device, transposed=transposed)
        b = integers(len(offsets), 16, 8, device=device)
        offs = torch.tensor(offsets, dtype=torch.int32, device=device).repeat_interleave(2)[::2]
        incoming, end = incoming_for(a, b), max(0, *offsets)
        a[end:], incoming[end:] = torch.nan, torch.nan
        assert_exact(impl.grouped_mm, (a, b, offs), incoming)


@pytest.mark.parametrize("offsets", [[0, 0, 0], [3, 3, 41], [0, 70, 70], [37], *BAD_OFFSETS], ids=str)
def test_empty_groups_spare_rows_and_bad_offsets_add_nothing(on_each_device, offsets):
    on_each_device(with_offsets, "grouped_mm", offsets)


def with_many_groups(device, op):
    offs = torch.tensor([2, 5, *[0] * 127, 6, 8], dtype=torch.int32, device=device)
    a, b = integers(8, 8, device=device), integers(len(offs), 8, 8, device=device)
    assert_exact(impl.grouped_mm, (a, b, offs), incoming_for(a, b))


def test_a_group_starts_at_the_greatest_of_many_earlier_offsets(on_each_device):
    on_each_device(with_many_groups, "grouped_mm")


def with_tiny_sizes(device, op):
    for sizes in [(0, 8, 8), (8, 0, 8), (8, 8, 0), (1, 8, 8), (8, 1, 8), (8, 8, 1), (1, 1, 1)]:
        arguments = operands(op, *sizes, device=device)
        assert_exact(getattr(impl, op), arguments, incoming_for(*arguments))
    if op == "grouped_mm":
        a, b, offs = operands(op, device=device)
        of_a, of_b = gradients(impl.grouped_mm, (a, b[:0], offs[:0]), incoming_for(a, b))
        assert (of_a.any().item(), of_b.shape) == (False, b[:0].shape)


@each_op
def test_sizes_of_zero_and_one(on_each_device, op):
    on_each_device(with_tiny_sizes, op)


def twice(device, op):
    a, b, *offs = operands(op, 16, 8, 8, device=device, dtype=torch.float32)
    offs, incoming = [x - 2 for x in offs], incoming_for(a, b)

    def second(function, dtype):
        x, y, z = (tensor.to(dtype).detach().requires_grad_() for tensor in (a, b, incoming))
        first = torch.autograd.grad(function(x, y, *offs), (x, y), z, create_graph=True)
        return [x.float() for x in torch.autograd.grad(sum(x.square().sum() for x in first), (x, y, z))]

    torch.testing.assert_close(
        second(getattr(impl, op), torch.float32), second(reference, torch.double), rtol=0, atol=0
    )


@each_op
def test_a_gradient_has_a_right_gradient(on_each_device, op):
    on_each_device(twice, op)


def forced(device, op, path, config=None):
    """With N = 9, the incoming gradient is not aligned, so only `pointer` can read it."""
    arguments = operands(op, 24, 9, 16, device=device)
    incoming = incoming_for(*arguments)
    assert_exact(lambda *tensors: getattr(impl, op)(*tensors, path=path, config=config), arguments, incoming)


@pytest.mark.parametrize(("op", "path"), OP_PATHS)
def test_the_backward_is_not_bound_by_the_forward_path(on_each_device, op, path):
    on_each_device(forced, op, path, path=path)


def test_the_backward_is_not_bound_by_the_forward_config(on_each_device):
    on_each_device(forced, "grouped_mm", "tma", impl.Config(block_m=16, block_n=16, block_k=16), path="tma")


def compiled(device, op):
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    function = torch.compile(getattr(impl, op), fullgraph=True, dynamic=True, backend=backend)
    a, b, *offs = (x.contiguous() for x in operands(op, 24, 16, 32, device=device))
    assert_exact(function, (a, b, *(x - 2 for x in offs)), incoming_for(a, b).contiguous())


@each_op
def test_a_compiled_call_has_the_same_gradients(on_each_device, op):
    on_each_device(compiled, op)


def compile_matrix_gradient(transposed):
    impl_standin.KERNELS.clear()
    a, b, offs = operands("grouped_mm", transposed=transposed)
    torch.ops.gemmcheck._grouped_outer(a, incoming_for(a, b), offs)
    return impl_standin.KERNELS[0].asm["ptx"]


@pytest.mark.parametrize("transposed", [False, True])
def test_the_matrices_gradient_compiles_and_never_loads_vectors_across_a_groups_end(hopper, transposed):
    ptx = hopper(compile_matrix_gradient, transposed)
    assert "wgmma" in ptx
    assert ("cp.async.cg" in ptx) != transposed


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@each_op
def test_large_gradients_are_exact(op, dtype):
    arguments = operands(op, 1000, 2048, 1024, device="cuda", dtype=dtype)
    assert_exact(getattr(impl, op), arguments, incoming_for(*arguments))


@pytest.mark.gpu
@each_op
def test_a_backward_is_captured_in_a_graph(op):
    arguments = operands(op, device="cuda")
    incoming, graph, stream = incoming_for(*arguments), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        gradients(getattr(impl, op), arguments, incoming)
    with torch.cuda.graph(graph, stream=stream):
        found = gradients(getattr(impl, op), arguments, incoming)
    incoming.neg_()
    if op == "grouped_mm":
        arguments[2].sub_(5)
    graph.replay()
    torch.testing.assert_close(list(found), right_gradients(arguments, incoming), rtol=0, atol=0)
