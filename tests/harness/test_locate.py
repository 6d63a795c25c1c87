"""Where the wrong elements are said to lie, and which terms went astray."""

import pytest
import torch

from gemmcheck.executor.examiner import Examiner
from gemmcheck.executor.locate import locate
from gemmcheck.oracles.verdict import Mismatch
from gemmcheck.properties import Case
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.outputs.windows import Window


@pytest.mark.parametrize(
    ("shape", "box", "words"),
    [
        ((40,), ((3, 5),), "columns 3 to 5 of 40"),
        ((9, 40), ((4, 4), (0, 39)), "row 4 of 9"),
        ((9, 2, 40), ((0, 8), (1, 1), (0, 39)), "index 1 of 2 in dimension 1"),
        ((9, 2, 40), ((3, 5), (0, 1), (7, 7)), "indices 3 to 5 of 9 in dimension 0, column 7 of 40"),
    ],
)
def test_only_a_matrix_is_said_to_have_rows(shape, box, words):
    window = Window(0, (0,) * len(shape), shape, None)
    assert locate(None, window, None, Mismatch(1, box, ())) == words


@pytest.mark.parametrize(
    ("values", "kept", "words"),
    [
        ("signs", slice(1, 65), "; each sum lacks its first term"),
        ("signs", slice(64), "; each sum lacks the last K tile (terms from 64 on)"),
        ("ones", slice(1, 65), ""),
    ],
)
def test_a_missing_term_is_named_only_if_no_other_would_do(values, kept, words):
    case, cpu = Case(op="mm", dtype="fp32", m=5, n=5, k=65, values=values), torch.device("cpu")
    named = {x.name: x.tensor for x in build(case, cpu)}
    outcome = Examiner(case, named, cpu).examine([[named["a"][:, kept] @ named["b"][kept]]])
    assert outcome.place == f"the whole output{words}"
