"""Two kernels on the same cases."""

import faulty
import pytest

import gemmcheck
from gemmcheck.engine.rows.comparing import DIFFERENT, SAME
from gemmcheck.reports.results import Results
from gemmcheck.reports.terminal import summary
from gemmcheck.targets.reference import Reference


def summed(a, b, steps=False, most=10**9):
    if len(a) > most:
        raise ValueError("too many rows")
    if not steps:
        return faulty.right(a, b)
    return faulty.right(a[:, ::2], b[::2]) + faulty.right(a[:, 1::2], b[1::2])


@pytest.fixture
def compare(tmp_path):
    def results(kernel, other):
        gemmcheck.verify(kernel, "mm", against=other, domain=gemmcheck.Domain(dtypes="fp32"), out=tmp_path)
        return Results.read(tmp_path / "results.json")

    return results


def test_the_report_says_where_two_right_kernels_differ_and_which_is_nearer(compare, tmp_path):
    results = compare(f"{__file__}:summed(steps=True)", f"{__file__}:summed(most=60)")
    found = results.jobs[0].comparison
    assert set(found.cases) == {SAME, DIFFERENT, "only the other refuses"}
    assert (found.nearer, found.further > 0, found.error_ratio > 1) == (0, True, True)
    assert "signs" not in found.families
    assert found.examples["only the other refuses"]["case"]["m"] == 61
    assert "Nearer to fp64: this one in 0 cases" in summary(results, tmp_path)


def test_a_fault_of_the_other_kernel_is_shown_and_is_no_fault_of_this_one(compare):
    found = compare(faulty.right, faulty.zeros).jobs[0].comparison
    assert "out[0, 0] is 0, but should be 1" in found.examples["only the other is wrong"]["text"]


def test_two_kernels_with_no_case_in_common_are_not_compared(compare):
    with pytest.raises(gemmcheck.CouldNotVerify, match="nothing was compared"):
        compare(faulty.right, faulty.takes_only_fp16)


@pytest.mark.parametrize("text", ["(path='tma', tuned=True)", " ( path=tma,tuned=true ) "])
def test_a_kernels_name_may_carry_keywords(text):
    assert Reference.parse(f"gemmcheck.impl:mm{text}").keywords == {"path": "tma", "tuned": True}


@pytest.mark.parametrize("text", ["(1)", "(x=open('f'))", "(**x)", "(x=[1])", "(x=)"])
def test_keywords_are_never_run(text):
    with pytest.raises(ValueError, match="give keywords that are numbers"):
        Reference.parse(f"torch:mm{text}")
