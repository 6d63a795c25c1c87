"""The hidden rules are fair, their kernel obeys them, and their scorer tells a true condition from a false one."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from benchmarks.hidden_rules import kernel
from benchmarks.hidden_rules.__main__ import main
from benchmarks.hidden_rules.kernel import Condition
from benchmarks.hidden_rules.points import SIZES
from benchmarks.hidden_rules.reach import is_reached
from benchmarks.hidden_rules.rules import Rule, draw_rule
from benchmarks.hidden_rules.running import record
from benchmarks.hidden_rules.score import Score, case_fails, sample, score
from benchmarks.hidden_rules.summary import figures, misses

K_TAIL = Rule("mm", "bf16", ((Condition(("k",), low=65),), (Condition(("k",), 1, 31, modulus=32),)))
# It stands in for a checkout, and reports no fault.
CHECKOUT = """
import json, os, pathlib, sys
assert os.listdir() == ["kernel.py"] and json.loads(os.environ["HIDDEN_RULE"])
out = sys.argv[sys.argv.index("--out") + 1]
os.mkdir(out)
pathlib.Path(out, "results.json").write_text(json.dumps({"jobs": [{"passed": 7, "failed": 0, "faults": []}]}))
"""


def test_rules_are_seeded():
    rules = [draw_rule(1, index) for index in range(10)]
    assert rules == [draw_rule(1, index) for index in range(10)] != [draw_rule(2, index) for index in range(10)]
    assert [len(rule.clauses) for rule in rules] == [2, 3] * 5


@pytest.mark.parametrize("index", range(30))
def test_a_rule_has_cases_on_both_sides_and_its_own_formula_gets_full_marks(index):
    rule = draw_rule(0, index)
    cases = sample(rule, 200)
    assert not any(case.empty for case in cases)
    assert 40 <= sum(case_fails(rule, case) for case in cases) <= 170
    assert score(rule, [rule.formula], cases) == Score(1, 0, [])


@pytest.mark.parametrize("op", SIZES)
def test_the_kernel_is_wrong_exactly_where_its_rule_holds(op, monkeypatch):
    own = {"addmm": "beta != 0", "grouped_mm": "group == 0"}.get(op, "b.padded")
    flags = [Condition((name,), 1, 1) for name in ("a.transposed", "b.misaligned", own)]
    rule = Rule(op, "fp16", (flags, (Condition(("n",), high=20),)))
    monkeypatch.setenv(kernel.VARIABLE, json.dumps(rule.clauses))
    cases = [case for case in sample(rule, 600) if case.elements < 30_000]
    assert {case_fails(rule, case) for case in cases} == {False, True}
    for case in cases:
        given = {
            x.name: torch.ones(at.span, dtype=torch.float16).as_strided(at.shape, at.stride, at.offset)
            for x, at in zip(case.operands, case.placements, strict=True)
        }
        given |= {"offs": torch.tensor(case.index_values)} if op == "grouped_mm" else {}
        given |= {"alpha": case.alpha, "beta": case.beta} if op == "addmm" else {}
        out = getattr(kernel, op)(**given)
        assert [out.shape] == case.out_shapes
        wrong = (out[: case.used] if op == "grouped_mm" else out) != torch.tensor(
            case.alpha * case.k + case.beta
        ).half()
        assert wrong.all() if case_fails(rule, case) else not wrong.any()


@pytest.mark.parametrize("value", [0.0, 1e-30, -3.0, 1e38, float("inf"), float("nan")])
def test_no_values_hide_the_fault(value, monkeypatch):
    monkeypatch.setenv(kernel.VARIABLE, json.dumps(K_TAIL.clauses))
    a, b = torch.full((1, 65), value), torch.ones(65, 1)
    assert not torch.isclose(kernel.mm(a, b), a @ b, rtol=0.5, atol=1e6, equal_nan=True)


def test_the_kernel_rounds_once(monkeypatch):
    monkeypatch.setenv(kernel.VARIABLE, json.dumps(K_TAIL.clauses))
    a = torch.tensor([[1, 2**-8, 2**-40]], dtype=torch.bfloat16)
    assert kernel.mm(a, torch.ones_like(a).T).item() == 1 + 2**-7


def test_the_kernel_imports_nothing_of_the_repository():
    source = Path(kernel.__file__).read_text()
    assert not any(word in source for word in ("gemmcheck", "benchmarks", "from ."))


def test_a_false_condition_loses_marks():
    cases = sample(K_TAIL, 1000)
    for wide in ("always", "k > 64", "k % 32 != 0"):
        marks = score(K_TAIL, [wide], cases)
        assert marks.covered == 1
        assert marks.overclaimed > 0.02
    for leftover in ("k % 32 <= 17", "m == 1", "a.contiguous", "values == signs"):
        marks = score(K_TAIL, [f"{K_TAIL.formula} and {leftover}"], cases)
        assert marks.covered < 0.9
        assert marks.overclaimed == 0
    assert score(K_TAIL, [f"{K_TAIL.formula} and {part}" for part in ("m > 9", "m <= 9")], cases) == Score(1, 0, [])
    assert score(K_TAIL, ["now and then"], cases) == Score(0, 0, ["now and then"])


def test_the_summary_names_what_missed():
    case = {"op": "mm", "dtype": "bf16", "m": 1, "n": 1, "k": 65}
    fault = {"case": case, "condition": "K has a tail", "when": K_TAIL.formula}
    good = record(0, 0, K_TAIL, [{"passed": 1, "failed": 1, "faults": [fault]}], 1)

    def missed(one):
        return [figure.name for figure in figures([one], "cpu") if figure.missed]

    assert missed(good) == list(misses([good])) == []
    assert missed(replace(good, conditions=[])) == ["found"]
    assert missed(replace(good, strays=1)) == ["strays"]
    assert missed(unscored := replace(good, score=None)) == list(misses([unscored])) == []
    assert missed(replace(unscored, strays=1)) == ["strays"]
    bad = replace(good, score=Score(0.5, 0.1, []))
    assert missed(bad) == ["covering", "too wide"]
    assert list(misses([bad]))[1:] == [f"    rule:    {K_TAIL.formula}", "    printed: K has a tail"]


def test_another_checkout_is_run_and_a_miss_fails(tmp_path, capsys):
    (tmp_path / "gemmcheck").mkdir()
    (tmp_path / "gemmcheck" / "__init__.py").touch()
    (tmp_path / "gemmcheck" / "__main__.py").write_text(CHECKOUT)
    out = tmp_path / "rules.jsonl"
    assert main(["--count", "2", "--jobs", "2", "--device", "cpu", "--checkout", str(tmp_path), "--out", str(out)]) == 1
    assert [json.loads(line)["cases"] for line in out.read_text().splitlines()] == [7, 7]
    assert draw_rule(0, 1).formula in capsys.readouterr().out


@pytest.mark.parametrize(("least", "reached"), [(65, True), (2**40, False)])
def test_a_rule_is_reached_only_if_a_planned_case_lies_inside_it(least, reached):
    clauses = ((kernel.Condition(("k",), low=least),), (kernel.Condition(("a.transposed",), 1, 1),))
    assert is_reached(Rule("mm", "bf16", clauses), "cpu") is reached
