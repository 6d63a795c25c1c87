"""The last screen, and the order of the faults."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from samples import failed, passed

from gemmcheck.outcome import Kind, Outcome
from gemmcheck.properties.case import Case
from gemmcheck.properties.formula import Formula
from gemmcheck.properties.values.families import FAMILIES
from gemmcheck.reports import harm
from gemmcheck.reports.messages import as_rows, row_of
from gemmcheck.reports.progress import Progress
from gemmcheck.reports.results import LeftOut, Replayed, Results, Saved
from gemmcheck.reports.screen import HEIGHT, WIDTH, last_screen
from gemmcheck.reports.sections.rows import share
from gemmcheck.reports.terminal import conclude, summary

ROW = failed().jobs[1]
PLAIN = {"op": "mm", "dtype": "bf16", "m": 1, "n": 1, "k": 65, "values": "ones", "calls": "once", "layouts": {}}
STEPPED = PLAIN | {"layouts": {"a": {"step": 2}}}
TO_DECLARE = {"flags": "--multiple k=64", "pyproject": "[tool.gemmcheck.targets.k]\nmultiples = { k = 64 }\n"}


def fault(name, kind="wrong value", case=PLAIN, **more):
    message = f"{kind.capitalize()} in k\n  problem:     out[0, 0] is 64, but should be 65\n  fails when:  K > 64"
    fields = {"signature": name, "message": message, "condition": "K > 64; any layout", "when": "k > 64", "akin": []}
    return replace(ROW.faults[0], name=name, kind=kind, case=case, **fields | more)


def run_with(*faults, **more):
    return Results([replace(ROW, faults=list(faults), **more)])


def screen(results):
    return last_screen(results, conclude(results), Path("out"))


def test_the_details_and_the_screen_both_go_from_most_harm_to_least():
    kinds = [("wrong value", PLAIN), ("stray write", PLAIN), ("wrong value", STEPPED), ("hang", PLAIN)]
    kinds += [("crash", STEPPED), ("exception", PLAIN), ("exception", STEPPED)]
    results = run_with(*reversed([fault(f"f{at}", *each) for at, each in enumerate(kinds)]))
    text = summary(results, Path("out"))
    assert text.endswith(screen(results))
    assert re.findall(r"repro_f(\d)", text) == [*"0123456", *"0123456", "0"]
    assert "\n1. Silently wrong on everyday input in bf16, when K > 64  repro_f0.py\n" in text
    assert "\n7. Raises an error on unusual input in bf16, when K > 64  repro_f6.py\n" in text


@pytest.mark.parametrize(
    ("change", "everyday"),
    [
        ({"layouts": {"b": {"transposed": True}}, "values": "normal", "repeats": 40}, True),
        ({"layouts": {"b": {"transposed": True, "far": 31}}}, False),
        *((change, False) for change in ({"m": 2**16}, {"k": 0}, {"calls": "graph"}, {"values": "nan"})),
    ],
)
def test_what_is_everyday(change, everyday):
    assert harm.is_everyday(PLAIN | change) is everyday


def test_each_kind_of_fault_and_each_everyday_family_is_one_that_the_harness_has():
    assert set(harm._KINDS) == {kind for kind in Kind if Outcome(kind).is_fault}
    assert set(harm._EVERYDAY_VALUES) < set(FAMILIES)


def test_a_case_that_was_not_shrunk_is_not_said_to_need_unusual_input():
    assert fault("f", "crash", STEPPED, shrunk=False).harm.words == "Crashes"


def test_conditions_that_differ_are_each_said_with_their_dtypes():
    conditions = {"bf16": "K > 64; any dtype", "fp16": "K > 64; any layout", "fp32": "K > 32"}
    results = Results(
        [
            replace(ROW, dtype=x, faults=[fault("f", case=PLAIN | {"dtype": x}, condition=text)])
            for x, text in conditions.items()
        ]
    )
    ((found, _),) = results.distinct_faults()
    assert row_of(found.message, "fails when") == found.condition == "in bf16, fp16: K > 64\nin fp32: K > 32"
    assert "in bf16, fp16, when K > 64; in fp32, when K > 32" in screen(results)


@pytest.mark.parametrize(
    ("conditions", "said"),
    [
        ({"bf16": "K > 64 and the dtype is bf16; any layout"}, "in bf16, when K > 64  "),
        ({"bf16": "usually when the dtype is bf16 and K > 8: 9 of 10"}, "in bf16, usually when K > 8: 9 of 10  "),
        ({"bf16": "usually when the dtype is bf16: 9 of 10"}, "in bf16, usually: 9 of 10  "),
        ({"bf16": "nearly always: 33 of 34 cases failed"}, "in bf16, nearly always: 33 of 34 cases failed  "),
        ({"bf16": "on some values, at any size"}, "in bf16, on some values, at any size  "),
        ({"bf16": "the dtype is not fp32 and K > 64"}, "in bf16, when K > 64  "),
        ({"bf16": "M > 1 and the dtype is bf16 and K > 64"}, "in bf16, when M > 1 and K > 64  "),
        (dict.fromkeys(("bf16", "fp16"), "the dtype is bf16 or fp16"), "in bf16, fp16, always  "),
        ({x: f"K > 64 and the dtype is {x}" for x in ("bf16", "fp16")}, "in bf16, fp16, when K > 64  "),
        ({"bf16": "K > 8 and the dtype is bf16", "fp32": "K > 4"}, "in bf16, when K > 8; in fp32, when K > 4  "),
        ({"bf16": "K > 8 or (M > 1 and the dtype is fp16)"}, "when K > 8 or (M > 1 and the dtype is fp16)  "),
    ],
)
def test_a_line_names_its_dtypes_once(conditions, said):
    rows = [
        replace(ROW, dtype=x, faults=[fault("f", case=PLAIN | {"dtype": x}, condition=text)])
        for x, text in conditions.items()
    ]
    assert said in screen(Results(rows))


@pytest.mark.parametrize(
    ("other", "planned", "count"),
    [
        ({"signature": "wrong value; normal", "condition": "", "when": ""}, 10**6, 1),
        ({"signature": "wrong value; k; simple values"}, 10**6, 1),
        ({"signature": "wrong value; normal", "condition": "", "when": ""}, 0, 2),
        ({"signature": "wrong value; m; simple values", "when": "m > 1"}, 10**6, 2),
        ({"signature": "wrong value; k; a transposed", "evidence": "9 failed"}, 10**6, 2),
        ({"signature": "crash; normal", "kind": "crash", "when": ""}, 10**6, 2),
    ],
)
def test_a_fault_that_there_was_no_time_to_explain_is_counted_with_its_like(other, planned, count):
    explained = replace(ROW, dtype="bf16", faults=[fault("f", signature="wrong value; k", evidence="9 failed")])
    unexplained = fault("g", case=PLAIN | {"dtype": "fp16"}, **{"evidence": ""} | other)
    stopped = replace(ROW, dtype="fp16", planned=planned, faults=[unexplained])
    assert len(Results([stopped, explained]).distinct_faults()) == count


def test_a_condition_is_saved_only_for_the_dtypes_that_showed_it():
    whens = {"bf16": "k > 64 and dtype in (bf16, fp16) or m > 8 and dtype in (bf16, fp16)", "fp16": "k > 32"}
    rows = [
        replace(ROW, dtype=x, faults=[fault("f", case=PLAIN | {"dtype": x}, when=text)]) for x, text in whens.items()
    ]
    ((found, _),) = Results([*rows, replace(ROW, dtype="fp32", faults=[])]).distinct_faults()
    when = json.loads(found.case_file)["found"]["when"]
    assert when == "(k > 64 or m > 8) and dtype in (bf16) or k > 32 and dtype in (fp16)"
    cases = [Case(op="mm", dtype=x, m=m, n=1, k=k) for x in (*whens, "fp32") for m, k in ((9, 1), (1, 33), (1, 65))]
    inside = [(x.dtype, x.k) for x in cases if Formula(when, x.spec).holds(x)]
    assert inside == [("bf16", 1), ("bf16", 65), ("fp16", 33), ("fp16", 65)]


@pytest.mark.parametrize("kind", ["exception", "wrong value"])
def test_a_later_side_of_a_printed_fault_is_not_printed_but_another_fault_is(kind):
    lines = []
    progress = Progress(lines.append, every=float("inf"))

    def printed(*faults):
        progress.show([replace(ROW, status="running", faults=list(faults))])
        return len(lines)

    first, side = (fault("f", kind, PLAIN | {"k": k}, shrunk=True, provisional=True) for k in (1, 2))
    other = fault("g", kind, STEPPED, shrunk=True)
    assert printed(first) == 1
    first = replace(first, provisional=False)
    assert [printed(first, side), printed(first), printed(first, other), printed(first, other)] == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("counts", "said"),
    [
        (
            LeftOut(0, 90, 7, 7),
            "fault 1, and the cases that it refused. Some limits are worked out",
        ),
        (LeftOut(0, 90, 6, 7), "skip the inputs of fault 1, and most of the cases that it refused. Some"),
        (
            LeftOut(1200, 2000, 0, 7),
            "fault 1. The declaration also rules out 60% of the inputs that passed.",
        ),
    ],
)
def test_a_declaration_says_all_that_it_leaves_out(counts, said):
    results = run_with(fault("f", advice={"multiples": {"k": 64}}), to_declare=TO_DECLARE, left_out=counts)
    assert said in " ".join(screen(results).split())
    assert "It checks only" not in screen(results)
    results.jobs.append(replace(ROW, dtype="fp32", faults=[], passed=5))
    assert "It checks only bf16." in " ".join(screen(results).split())


def test_a_declaration_names_the_faults_that_it_leaves():
    faults = fault("f", advice={"multiples": {"k": 64}}), fault("g", "crash")
    assert "No declaration was found for fault 2." in " ".join(screen(run_with(*faults, to_declare=TO_DECLARE)).split())


def test_the_inputs_of_a_loss_of_precision_are_not_said_to_be_skipped():
    faults = fault("f", advice={"precision": ["tf32"]}), fault("g", "crash", advice={"multiples": {"k": 64}})
    said = " ".join(screen(run_with(*faults, to_declare=TO_DECLARE)).split())
    assert "If the loss of precision in fault 1 is meant, declare it." in said
    assert "Later runs then skip the inputs of fault 2." in said


def test_a_fault_that_a_declared_precision_accepts_is_called_a_loss_of_precision():
    text = screen(run_with(fault("f", advice={"precision": ["tf32"]}), to_declare=TO_DECLARE))
    assert "1. Silently loses precision on everyday input" in text
    assert "If the loss of precision in fault 1 is meant, declare it." in text


def test_refusals_are_counted_and_the_next_steps_can_be_pasted():
    advised = fault("f", advice={"multiples": {"k": 64}})
    text = screen(run_with(advised, refusals={"no": 30, "never": 7}, to_declare=TO_DECLARE))
    assert "Not a fault: argument checks refused 37 other cases." in text
    assert re.search(r"of\s+fault 1\.\n.* --multiple k=64\n.*\n +\[tool.*\n +multiples = \{ k = 64 \}\n", text)
    assert text.endswith("gemmcheck save out/case_f.json --known REASON --link URL")


def test_a_pass_inside_a_learned_domain_says_how_to_declare_it_and_ends_on_its_verdict():
    lines = screen(Results([replace(passed().jobs[0], learned="k", to_declare=TO_DECLARE)])).splitlines()
    assert (lines[-1].startswith("VERIFIED"), "    As flags:  --multiple k=64" in lines) == (True, True)


@pytest.mark.parametrize("count", [1, 4, 9, 60])
def test_it_fits_a_screen_however_many_faults_there_are(count):
    faults = [fault(f"f{at}", evidence="of the cases that meet this, 5 failed") for at in range(count)]
    text = screen(run_with(*faults, to_declare=TO_DECLARE))
    assert (len(text.splitlines()) <= HEIGHT, max(map(len, text.splitlines())) <= WIDTH) == (True, True)
    listed = len(re.findall(r"(?m)^\d+\. ", text))
    assert listed == count or f"And {count - listed} more faults" in text


@pytest.mark.parametrize(
    ("condition", "traits"),
    [
        ("G > 2 and offs is stepped; any dtype", "offs is stepped, a is padded"),
        ("usually when not offs.is_contiguous(): 262 of 266 such cases failed", "offs is stepped, a is padded"),
        ("the row stride of b is not 1 and the values hold NaN", "b is padded, values=nan"),
        ("a has gaps and b is padded and offs is stepped", "a is padded, b is padded, offs is stepped"),
        ("K > 64", "a is padded, b is padded"),
    ],
)
def test_an_example_has_every_size_and_leads_with_what_its_condition_names(condition, traits):
    kinds = {"a": "padded", "b": "padded", "offs": "stepped"}
    rows = [("call", "grouped_mm(a, b, offs) in bf16 with g=3 m=128 n=8 k=65, with autotune config 0")]
    rows += [*((name, f"shape [2] ({kind})") for name, kind in kinds.items()), ("problem", "it died")]
    case = PLAIN | {"layouts": dict.fromkeys(kinds), "values": "nan"}
    found = fault("f", "crash", case, condition=condition, message=f"Crash in k\n{as_rows(rows)}")
    assert f"   At g=3 m=128 n=8 k=65, {traits}: it died\n" in screen(run_with(found))


def test_an_example_gives_the_strides_that_matter_and_says_why_a_nan_is_wrong():
    rows = [("a", "strides [8, 1] (padded)"), ("b", "shape [1, 2], strides [4, 2] (stepped)")]
    rows += [("problem", "it fails\n  out[0, 0] is nan, but should be -4")]
    case = PLAIN | {"layouts": {"a": {"align": 16}, "b": {"step": 2}}, "values": "nan"}
    said = " ".join(screen(run_with(fault("f", case=case, message=f"Wrong value in k\n{as_rows(rows)}"))).split())
    assert "k=65, b is stepped (strides [4, 2]): out[0, 0] is nan, but should be -4, since it does not depend" in said
    rows.append(("NaN at", "b[1, 0]"))
    said = " ".join(screen(run_with(fault("f", case=case, message=f"Wrong value in k\n{as_rows(rows)}"))).split())
    assert "should be -4, since it does not depend on the NaN at b[1, 0]" in said


def test_a_search_that_stopped_early_says_why():
    assert "more faults: the budget ran out.\n" in screen(
        run_with(fault("f"), reason="stopped early: the budget ran out")
    )


@pytest.mark.parametrize(("condition", "unusual"), [("a spans over 2³¹ elements", True), ("K > 64", False)])
def test_a_case_that_is_not_shrunk_is_called_unusual_only_by_its_condition(condition, unusual):
    found = fault("f", "crash", PLAIN | {"m": 2**20}, condition=condition, shrunk=False)
    assert ("unusual" in found.harm.words) == unusual


def test_a_refusal_that_a_declared_size_has_made_a_fault_comes_with_what_to_add_or_drop():
    refused = fault("f", "refusal inside the domain", STEPPED)
    said = " ".join(screen(run_with(refused, domain={"dtypes": ["bf16"], "multiples": {"k": 16}})).split())
    assert "in fault 1 is meant, rule that out too, as with --layout a=contiguous. Or drop --multiple:" in said
    assert "Or drop" not in screen(run_with(refused, domain={"dtypes": ["bf16"]}))
    assert "Or drop" not in screen(run_with(replace(refused, advice={"align": 16}), domain={"multiples": {"k": 16}}))


def test_the_few_passes_of_a_row_that_mostly_failed_give_it_no_shares():
    rows = (replace(ROW, passed=passed, failed=34 - passed, elements={"unjudged": 640}) for passed in (1, 33))
    assert [share(row, "unjudged") for row in rows] == ["", "100.0%"]


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({"dtype": "fp32"}, "If the kernel is not meant for such input in bf16 or fp16, declare"),
        ({"target": "other"}, "If picky is not meant for such input, declare"),
    ],
)
def test_a_declaration_names_its_kernel_once(other, said):
    row = replace(ROW, target="picky", path="", mode="", faults=[], to_declare=TO_DECLARE)
    rows = [replace(row, dtype="bf16"), replace(row, dtype="fp16"), replace(row, to_declare={}, **other)]
    assert said in screen(Results(rows))


@pytest.mark.parametrize("state", [Replayed.FAILS, Replayed.PASSES])
def test_the_screen_names_a_regression_test_that_has_failed(state):
    text = screen(run_with(fault("f"), saved=[Saved("cases/tail.json", state)]))
    assert ("1 regression test failed: cases/tail.json" in text) == (state is Replayed.FAILS)


@pytest.mark.parametrize("when", ["", "n > 8"])
def test_it_says_that_a_fault_with_no_condition_cannot_be_recorded_as_it_is(when):
    assert ("--when" in screen(run_with(fault("f"), fault("g", when=when)))) == (not when)
