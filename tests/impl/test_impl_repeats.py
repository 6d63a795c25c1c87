"""A call like an earlier one takes a short cut, and no other call does."""

import pytest
import torch
from impl_cases import fp8_case, fp8_integers, listed_case, m_grouped_case, scales
from impl_operands import assert_exact, integers, operands

from gemmcheck import impl
from gemmcheck.impl.frame import call, repeats, tuning
from gemmcheck.impl.listed import ops as listed


def counting(check, device):
    """How many of the check's calls went the long way."""
    with pytest.MonkeyPatch.context() as patch:
        checked, check_call = [], call.check_call
        patch.setattr(repeats, "_known", {})
        for module in (call, listed):
            patch.setattr(module, "check_call", lambda *words, **more: checked.append(1) or check_call(*words, **more))
        if device == "cpu":
            patch.setattr(repeats, "_is_current", lambda device: True)
        check(device)
    return len(checked)


def expect(device, path, check, count):
    assert counting(check, device) == count


def each_op_twice(device):
    for _ in range(2):
        for op in ("mm", "bmm", "grouped_mm"):
            assert_exact(op, operands(op, device=device))
        m_grouped_case(device=device).assert_exact()
        fp8_case(device=device).assert_exact()
        listed_case(device=device).assert_exact()


def test_other_tensors_of_the_same_kind_take_it(anywhere):
    anywhere(expect, "mm", "wgmma", each_op_twice, 6)


def other_scalars(device):
    x = integers(24, 24, device=device)
    for alpha, beta in [(1, 2), (-2, 0.5), (0.5, 0), (2, 0)]:
        for out in impl.grouped_gemm([x, x], [x, x], [x, x], alpha, beta):
            assert torch.equal(out, (alpha * x.float() @ x.float() + beta * x.float()).to(x.dtype))


def test_a_list_takes_it_with_other_scalars_and_with_one_tensor_in_many_places(anywhere):
    anywhere(expect, "mm", "wgmma", other_scalars, 2)


def with_pins(device):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "PIN", tuning.Pin())
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        for place in (0, 0, 1, 1, 0):
            tuning.PIN.set(place)
            assert_exact("mm", operands("mm", device=device), tuned=True)


def test_a_tuned_call_takes_it_only_under_the_same_pin(anywhere):
    anywhere(expect, "mm", "wgmma", with_pins, 3)


def with_configs(device):
    for rows in (16, 64, 16, 64):
        assert_exact("mm", operands("mm", device=device), config=impl.Config(block_m=rows, block_n=64, block_k=64))
    with pytest.raises(ValueError, match=r"block_m is 64\.0"):
        impl.mm(*operands("mm", device=device), config=impl.Config(block_m=64.0, block_n=64, block_k=64))


def test_each_valid_config_has_its_own(anywhere):
    anywhere(expect, "mm", "wgmma", with_configs, 3)


def with_copies(device):
    for dtype, path in [(torch.bfloat16, "wgmma"), (torch.float32, "wgmma"), (torch.float32, "simt")] * 2:
        assert_exact(
            "mm",
            (integers(9, 48, device=device, dtype=dtype)[:, 1:41], integers(40, 8, device=device, dtype=dtype)),
            path=path,
        )


def test_a_call_whose_operands_are_staged_takes_it(anywhere):
    anywhere(expect, "mm", "wgmma", with_copies, 3)


def each_difference(device):
    a, b = operands("mm", device=device)
    wide = integers(72, 96, device=device)
    for x, y in [(a, b), (a[:70], b), (wide[:, :88], b), (a, integers(88, 40, device=device, transposed=True))]:
        assert_exact("mm", (x, y))
    assert_exact("mm", (wide[:, 1:89], b))
    assert_exact("mm", (torch._neg_view(a), b))
    assert_exact("mm", operands("mm", device=device, dtype=torch.float16))
    for block, out_dtype in [((128, 128), torch.bfloat16), ((64, 128), torch.bfloat16), ((64, 128), torch.float32)]:
        fp8_case(block=block, out_dtype=out_dtype, device=device).assert_exact()


@pytest.mark.long
def test_another_shape_stride_alignment_sign_or_dtype_does_not(anywhere):
    anywhere(expect, "mm", "wgmma", each_difference, 10)


def copied_operands(device):
    case = fp8_case(device=device)
    _, b, _, b_scale, *others = case.arguments
    for _ in range(2):
        a, a_scale = fp8_integers(2, 4, 304, device=device), scales(2, 4, 3, device=device)
        case._replace(arguments=(a, b, a_scale, b_scale, *others)).assert_exact()
        case._replace(arguments=(a[:, :3], b, a_scale[:, :3].contiguous(), b_scale, *others)).assert_exact()


def test_a_call_that_copies_an_operand_does_not(anywhere):
    anywhere(expect, "mm", "wgmma", copied_operands, 4)


def bad_arguments(device):
    wide, b = integers(72, 96, device=device), integers(88, 40, device=device)
    impl.mm(wide[:, :88], b, path="wgmma")
    with pytest.raises(ValueError, match="pdl is 1"):
        impl.mm(wide[:, :88], b, path="wgmma", pdl=1)
    with pytest.raises(ValueError, match="tuned is 0"):
        impl.mm(wide[:, :88], b, path="wgmma", tuned=0)
    with pytest.raises(ValueError, match="should be \\[B, M, K\\]"):
        impl.bmm(wide[:, :88], b, path="wgmma")


def test_it_lets_no_bad_argument_through(anywhere):
    anywhere(expect, "mm", "wgmma", bad_arguments, 3)


def outputs_beside_an_input(device):
    """`a` has the first 32 of each 96 columns, and each `out` is aligned and strided alike."""
    both, b = integers(128, 96, device=device), integers(1, 32, 32, device=device)
    a, indices = both[:, :32], torch.zeros(128, dtype=torch.int32, device=device)
    expected = (a.float() @ b[0].float().T).to(a.dtype)
    for out in (torch.empty_like(both)[:, :32], torch.empty_like(both)[:, :32], both[:, 32:64], both[:, 32:64]):
        assert torch.equal(impl.m_grouped_mm(a, b, out, indices), expected)
    for out in (a, both[:, 24:56]):
        with pytest.raises(ValueError, match="out shares memory with a"):
            impl.m_grouped_mm(a, b, out, indices)


def test_an_output_may_interleave_with_an_input_but_never_meet_it(anywhere):
    anywhere(expect, "m_grouped_mm", "wgmma", outputs_beside_an_input, 2)
