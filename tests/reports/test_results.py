import json
from pathlib import Path

import pytest

from gemmcheck.engine.ledger import Ledger
from gemmcheck.reports.progress import Progress, bar
from gemmcheck.reports.results import Conclusion, Job, Results
from gemmcheck.reports.terminal import _percent, summary

FIXTURES = Path(__file__).parents[1] / "fixtures"


def job(status, target="kernel", dtype="bf16", **more):
    return Job.from_json(json.dumps({"target": target, "op": "mm", "dtype": dtype, "status": status, **more}))


def test_a_row_travels_whole_with_an_infinity_and_text_that_is_not_unicode():
    row = job("unverified", "k\udcff.py:f", bound_used=float("inf"), refusals={"no \udcff": 1}, reason="\udcff")
    assert Job.from_json(row.to_json()) == row


def holds(now, then):
    """Whether a document has all that an earlier one had."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items() if key != "version")
    return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_results_of_every_format_open_whole(version):
    results = Results.read(saved := FIXTURES / f"results_{version}.json")
    assert holds(json.loads(results.to_json()), json.loads(saved.read_text()))
    assert results.conclusion() is Conclusion.FAULT
    assert ", but should be " in summary(results, Path("out"))


@pytest.mark.parametrize(
    ("jobs", "passes"),
    [
        ([], False),
        ([job("verified")], True),
        ([job("verified"), job("refused", dtype="fp32")], True),
        ([job("verified"), job("refused", target="other")], False),
        ([job("verified"), job("skipped", target="other")], True),
        ([job("skipped")], False),
        ([job("verified"), job("refused", dtype="fp32", machine={"card": "another"})], False),
        ([job("verified"), job("skipped", machine={"card": "another"})], False),
        ([job("verified"), job("planned", dtype="fp32")], False),
        ([job("verified"), job("unverified", dtype="fp32")], False),
    ],
)
def test_a_run_passes_only_if_each_target_was_checked(jobs, passes):
    assert Results(jobs).conclusion() is (Conclusion.VERIFIED if passes else Conclusion.COULD_NOT_VERIFY)


def test_a_skip_is_shown_with_its_reason():
    text = summary(Results([job("verified"), job("skipped", "other", reason="no TMA on this card")]), Path())
    assert "Skipped: no TMA on this card\n  (other bf16)" in text
    assert "1 row skipped" in text


def test_text_from_a_kernel_cannot_steer_the_terminal():
    text = summary(Results([job("refused", "\x1b[2J", refusals={"no\rVERIFIED": 1})]), Path())
    assert "\\x1b[2J" in text
    assert "no\\rVERIFIED" in text


def test_progress_is_shown_and_saved_before_the_end(tmp_path):
    lines = []
    Ledger(tmp_path, Progress(lines.append, every=0)).update(job("running", passed=5, planned=32).to_json())
    assert lines[0].endswith("|###                     |  15%, 5 cases, 0 faults")
    assert Results.read(tmp_path / "results.json").conclusion() is Conclusion.COULD_NOT_VERIFY


def test_the_bar_says_what_a_row_is_busy_with():
    assert ", 7 refused, " in bar([job("running", refusals={"no card": 7})], 1)
    assert bar([job("running", activity="shrinking a fault")], 1).endswith("0 faults; shrinking a fault")


@pytest.mark.parametrize(("part", "text"), [(0, "0%"), (1, "1%"), (500, "50%"), (999, "99%"), (1000, "100%")])
def test_a_share_is_never_rounded_to_all_or_to_none(part, text):
    assert _percent(part, 1000) == text
