"""Where the wrong elements are said to lie, in the result of a reference."""

import pytest

from gemmcheck.executor.locate import locate
from gemmcheck.oracles.verdict import Mismatch
from gemmcheck.properties.windows import Window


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
