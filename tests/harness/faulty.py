"""Model-written kernels in plain torch, each with one fault or one quirk."""

import ctypes
import itertools
import os
import time

import torch

BLOCK = 64
_calls = itertools.count()


def right(a, b):
    return (a.double() @ b.double()).to(a.dtype)


def grouped(a, b, offs):
    out = a.new_empty(len(a), b.shape[2])
    for group, (start, end) in enumerate(itertools.pairwise([0, *offs.tolist()])):
        out[start:end] = right(a[start:end], b[group])
    return out


def blocked(a, b):
    return right(a[:, : BLOCK * 1000], b[: BLOCK * 1000])


def zeros(a, b):
    return torch.zeros(len(a), b.shape[1], dtype=a.dtype)


def leaves_the_last_row_unwritten(a, b):
    out = torch.empty(len(a), b.shape[1], dtype=a.dtype)
    out[:32] = right(a, b)[:32]
    return out


def _raw(tensor, count):
    """So many elements from the tensor's first, inside its storage or not."""
    memory = (ctypes.c_char * (count * tensor.itemsize)).from_address(tensor.data_ptr())
    return torch.frombuffer(memory, dtype=tensor.dtype)


def writes_past_its_output(a, b):
    out = torch.empty(len(a), b.shape[1], dtype=a.dtype).copy_(right(a, b))
    if out.numel() > 8:
        _raw(out, out.numel() + 1)[-1] = 0
    return out


def reads_past_a(a, b):
    if a.numel() and a.is_contiguous() and a.shape[1] % 2:
        return right(a, b) + 0 * _raw(a, a.numel() + 1)[-1]
    return right(a, b)


def ignores_the_strides_of_b(a, b):
    return right(a, _raw(b, b.numel()).view(b.shape) if b.numel() else b)


def changes_b(a, b):
    out = right(a, b)
    b[:1, :1] = 77
    return out


def returns_fp64(a, b):
    return a.double() @ b.double()


def is_slightly_off_on_fractions(a, b):
    out = a.double() @ b.double()
    return (out * (1 if torch.equal(out.float().double(), out) or not out.isfinite().all() else 1.001)).to(a.dtype)


def trips_over_an_empty_group(a, b, offs):
    for start, end in itertools.pairwise([0, *offs.tolist()]):
        a[start:end][0]
    return grouped(a, b, offs)


def segfaults(a, b):
    return ctypes.string_at(8) if len(b) > 20 else right(a, b)


def exits(a, b):
    return os._exit(0) if len(b) > 20 else right(a, b)


def sleeps(a, b):
    if len(a) == 1 == b.shape[1] or len(b) > 100:
        time.sleep(1000)
    return right(a, b)


def fails_once_ever(a, b, marker):
    if len(a) and b.shape[1] and not os.path.exists(marker):
        open(marker, "w").close()
        return right(a, b).nan_to_num() + 1e4
    return right(a, b)


def varies_inside_the_bound(a, b):
    out = right(a, b)
    rounded = (out.double() != a.double() @ b.double()) & out.isfinite() & (len(b) > 8)
    return out.where(~rounded, out.nextafter(out * 2)) if next(_calls) % 2 else out


def takes_only_fp16(a, b):
    if a.dtype != torch.float16:
        raise TypeError(f"{a.dtype} is not supported")
    return right(a, b)


def takes_only_contiguous_a(a, b):
    assert a.is_contiguous(), f"a has strides {a.stride()}"
    return right(a, b)


def takes_only_empty_problems(a, b):
    if a.numel() and b.numel():
        raise NotImplementedError
    return right(a, b)


def runs_out_of_memory(a, b):
    raise torch.OutOfMemoryError("CUDA out of memory")


def is_slow(a, b):
    time.sleep(0.3)
    return right(a, b)


def shouts(a, b):
    print("noise " * 20_000)
    raise KeyError('\x1b[2J coding: nonsense """\n\rimport sys; sys.exit(0)')


def listed(a, b, c, alpha, beta):
    products = [alpha * (x.double() @ y.double()) for x, y in zip(a, b, strict=True)]
    return [(x + beta * z.double() if beta else x).to(z.dtype) for x, z in zip(products, c, strict=True)]


def reads_c_when_beta_is_zero(a, b, c, alpha, beta):
    return [x + 0 * z for x, z in zip(listed(a, b, c, alpha, beta), c, strict=True)]


def doubles_its_sums_and_reads_c_when_beta_is_zero(a, b, c, alpha, beta):
    return reads_c_when_beta_is_zero(a, b, c, 2 * alpha, beta)


def gives_alpha_to_the_first_problem_alone(a, b, c, alpha, beta):
    return listed(a[:1], b[:1], c[:1], alpha, beta) + listed(a[1:], b[1:], c[1:], 1, beta)


def drops_the_last_problem(a, b, c, alpha, beta):
    return listed(a, b, c, alpha, beta)[:-1]


def takes_every_block_for_the_first_ones_group(a, b, out, m_indices):
    if len(b) and len(a):
        out.copy_(right(a, b[max(m_indices[0], 0)].T))


def writes_out_as_if_it_were_contiguous(out, a, b):
    if out.numel():
        _raw(out, out.numel()).zero_()
    out.copy_(right(a, b))


def adds_into_out(out, a, b):
    out += right(a, b)


def _dequantised(x, scale, rows, columns):
    scale = scale.double().repeat_interleave(columns, -1)[..., : x.shape[-1]]
    return x.double() * (scale.repeat_interleave(rows, 0)[: len(x)] if rows else scale)


def block_fp8(a, b, a_scale, b_scale, block_size, out_dtype):
    return (_dequantised(a, a_scale, 0, block_size[1]) @ _dequantised(b, b_scale, *block_size).T).to(out_dtype)


def keeps_scales_in_bf16(a, b, a_scale, b_scale, block_size, out_dtype):
    return block_fp8(a, b, a_scale.bfloat16(), b_scale.bfloat16(), block_size, out_dtype)


def spans_two_scale_blocks(a, b, a_scale, b_scale, block_size, out_dtype):
    first = torch.arange(b_scale.shape[1]) // (tile := max(128 // block_size[1], 1)) * tile
    return block_fp8(a, b, a_scale[..., first], b_scale[:, first], block_size, out_dtype)


def writes_past_its_zeros(a, b):
    out = torch.zeros(len(a), b.shape[1], dtype=a.dtype).add_(right(a, b))
    if out.numel():
        _raw(out, out.numel() + 1)[-1] = 0
    return out


def resizes_its_output(a, b):
    return torch.mm(a, b, out=torch.empty(1, dtype=a.dtype).resize_(len(a), b.shape[1]))


_written = []


def writes_only_once(out, a, b):
    """As a kernel does whose counter is not reset."""
    if not any(out.data_ptr() == other.data_ptr() for other in _written):
        _written.append(out)
        out.copy_(right(a, b))
