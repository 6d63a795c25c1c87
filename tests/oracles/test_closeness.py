import warnings

import pytest
import torch

from gemmcheck import assert_matmul_close
from gemmcheck.properties import Case, tensors


def operands(op="mm", **sizes):
    return tensors(Case(op=op, dtype="fp32", values="normal", **{"m": 6, "n": 5, "k": 40} | sizes))


def test_a_right_product_passes_and_a_wrong_one_is_described():
    a, b = operands()
    assert_matmul_close(a @ b, a, b)
    with pytest.raises(AssertionError, match=r"bounded check fails: 30 of 30 .*\n  out\[0, 0\] is .* should be in \["):
        assert_matmul_close(a @ b + 0.01, a, b)


def test_int8_operands_must_give_int32_exactly():
    a = torch.full((1, 70_001), 127, dtype=torch.int8)
    assert_matmul_close(a.int() @ a.T.int(), a, a.T)
    with pytest.raises(AssertionError, match="is 1129046130, but should be 1129046129"):
        assert_matmul_close(a.int() @ a.T.int() + 1, a, a.T)


def test_batch_dimensions_broadcast():
    a, b = operands("bmm", batch=3)
    assert_matmul_close(a @ b[0], a, b[0])
    with pytest.raises(AssertionError, match=r"within out\[1:3, "):
        assert_matmul_close(a @ b[0], a, b)


def test_rows_past_the_last_offset_are_not_judged():
    a, b, offs = operands("grouped_mm", groups=(2, 0, 3))
    out = torch.cat([a[:2] @ b[0], a[2:5] @ b[2], torch.full((1, 5), torch.nan)])
    assert_matmul_close(out, a, b, offs=offs)
    with pytest.raises(AssertionError, match=r"within out\[2, 0:5\]"):
        assert_matmul_close(out, a, b, offs=torch.tensor([3, 3, 5]))


def test_tensors_that_record_gradients_are_taken():
    a, b = (x.clone().requires_grad_() for x in operands())
    with warnings.catch_warnings(action="error"):
        assert_matmul_close(a @ b, a, b)
    with pytest.raises(AssertionError):
        assert_matmul_close(-a @ b, a, b)


def test_it_warns_when_the_bound_says_little():
    a, b = (x.bfloat16() for x in operands(k=4096))
    with pytest.warns(UserWarning, match="could say little: of 30 elements, about 30 would"):
        assert_matmul_close(a @ b, a, b, precision="split_k_16bit")


def test_a_long_sum_alone_gives_no_warning():
    a, b = operands(k=200_000, m=2, n=2)
    with warnings.catch_warnings(action="error"):
        assert_matmul_close(a @ b, a, b)
    with pytest.raises(AssertionError):
        assert_matmul_close(1.125 * a @ b, a, b)


def test_it_warns_when_there_is_nothing_to_judge():
    a, b, offs = operands("grouped_mm", groups=(0, 0))
    with pytest.warns(UserWarning, match="judged nothing"):
        assert_matmul_close(torch.zeros(6, 5), a, b, offs=offs)


def test_an_output_of_another_shape_fails_rather_than_broadcasts():
    a = torch.ones(3, 3)
    with pytest.raises(AssertionError, match=r"shape is \[1, 3\], but should be \[3, 3\]"):
        assert_matmul_close(torch.full((1, 3), 3.0), a, a)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"a": [[1.0]]}, "a is a list"),
        ({"b": torch.ones(3, 2)}, r"a is \[2, 2\] and b is \[3, 2\]"),
        ({"a": torch.ones(2, 2).double()}, "float64"),
        ({"out": torch.ones(2, 2).to(torch.float8_e4m3fn)}, "out is torch.float8_e4m3fn"),
        ({"out": torch.ones(2, 2).char()}, "out is torch.int8"),
        ({"b": torch.ones(2, 2).int()}, "b is torch.int32"),
        ({"out": torch.ones(2, 2).int(), "a": torch.ones(2, 2).char()}, "b is torch.float32, but only int8"),
        ({"a": torch.ones(2, 2, device="meta")}, "a is on meta"),
        ({"b": torch.ones(2, 2, 2), "offs": torch.tensor([2, 1])}, r"offs is \[2, 1\]"),
    ],
)
def test_a_bad_argument_is_named(changes, complaint):
    with pytest.raises(ValueError, match=complaint):
        assert_matmul_close(**{name: torch.ones(2, 2) for name in ("out", "a", "b")} | changes)
