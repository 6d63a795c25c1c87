"""The forms of a report, and the command that makes them."""

import json
import os
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from markdown_it import MarkdownIt
from samples import FIXTURES, NEWEST, document, failed, hostile, passed, saved

from gemmcheck.reports import maps
from gemmcheck.reports.forms import FORMS
from gemmcheck.reports.measures import WrongMap
from gemmcheck.reports.reading import schema
from gemmcheck.reports.report import Report
from gemmcheck.reports.results import Job, Replayed, Results, Saved, Status
from gemmcheck.reports.sections.notes import notes
from gemmcheck.reports.sections.rows import grid
from gemmcheck.reports.terminal import summary

PARTS = ["Faults", "What was checked", "Tolerances for your own tests", "What was not checked", "Each row"]
SCHEMA = json.loads((FIXTURES.parents[1] / "docs" / "results.schema.json").read_text())


@pytest.mark.parametrize("form", ["terminal", "markdown", "html"])
@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_results_of_every_format_open_on_the_faults_the_grid_and_the_tolerances(report, version, form):
    status, output = report(FIXTURES / f"results_{version}.json", "--format", form)
    places = [output.index(part) for part in PARTS]
    assert (status, places) == (1, sorted(places))
    assert "should be" in output[places[0] : places[1]]
    declares_less = version == 2  # which takes measurements, and that format has none
    assert ("No tolerance can" if declares_less else "assert_close(out, reference, atol=") in output[places[2] :]


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_the_documented_schema_is_current_and_holds_of_every_format(version):
    assert json.loads(json.dumps(schema())) == SCHEMA
    jsonschema.validate(json.loads((FIXTURES / f"results_{version}.json").read_text()), SCHEMA)


def test_a_folder_gets_every_form_and_each_faults_files_from_the_results_alone(report, tmp_path):
    assert report(NEWEST, "--out", "made")[0] == 1
    ((fault, _),) = failed().distinct_faults()
    (suspect,) = (suspect for job in failed().jobs for suspect in job.suspects)
    assert set(os.listdir("made")) == {
        *(f"case_{fault.name}.json", f"issue_{fault.name}.md", "junit.xml", "report.html", "report.md"),
        *(f"repro_{fault.name}.py", "results.json", suspect.file),
    }
    assert suspect.file in (tmp_path / "made" / "report.md").read_text()
    issue = (tmp_path / "made" / f"issue_{fault.name}.md").read_text()
    assert all(part in issue for part in (fault.script, maps.as_text(fault.map), "Triton 3.7.1", "N > 64"))
    assert Results.read(tmp_path / "made") == failed()


def test_other_results_are_never_written_over(report, tmp_path):
    before = saved(failed(), tmp_path / "results.json").read_text()
    status, output = report(saved(passed(), tmp_path / "other.json"), "--out", ".")
    assert (status, "would be lost" in output, (tmp_path / "results.json").read_text()) == (2, True, before)


def test_a_write_that_fails_leaves_the_earlier_file_whole(report, tmp_path, monkeypatch):
    report(NEWEST, "--out", ".")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def full(path, text, encoding):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_text", full)
    assert report(NEWEST, "--out", ".")[0] == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_shards_and_cards_merge_and_a_file_that_is_named_twice_counts_once(report, tmp_path):
    one, other = passed(), passed()
    other.jobs[0].machine["card"] = "another card"
    files = saved(one, tmp_path / "one.json"), saved(other, tmp_path / "other.json")
    status, output = report(*files, files[0])
    assert (status, f"no fault in {2 * one.jobs[0].cases} cases" in output) == (0, True)
    assert "fp32     another card  verified" in output
    unfinished = Results([replace(one.jobs[0], dtype="fp16", status=Status.RUNNING)])
    assert report(*files, saved(unfinished, tmp_path / "killed.json"))[0] == 2


def test_text_stays_text_in_a_terminal():
    assert not set(FORMS["terminal"](Report(hostile()))) & {"\x1b", "\x00", "\u202e"}


def test_text_stays_text_in_markdown():
    made = Report(hostile())
    for text in (FORMS["markdown"](made), made.issue(*made.results.distinct_faults()[0])):
        tokens = MarkdownIt("commonmark").enable("table").parse(text)
        inline = [child for token in tokens for child in token.children or ()]
        assert {child.type for child in inline} <= {"text", "code_inline"}
        assert any("<script>" in child.content for child in inline)
        outside = [x.content for x in (*inline, *tokens) if x.type in ("text", "html_block")]
        assert [part for part in outside if "alert" in part or "@e" in part or part == "f"] == []


def test_a_failure_that_was_not_confirmed_shows_in_every_form_of_a_pass():
    (suspect,) = (suspect for job in failed().jobs for suspect in job.suspects)
    results = Results([Job("k", "mm", "fp32", status=Status.VERIFIED, passed=40, suspects=[suspect])])
    assert Report(results).headline.endswith("; 1 failure seen but not confirmed.")
    assert [form for form, write in FORMS.items() if suspect.name not in write(Report(results))] == []
    assert f"gemmcheck replay out/{suspect.file}" in summary(results, Path("out"))


def test_junit_has_a_test_for_each_row_and_text_stays_text():
    results = hostile()
    results.jobs += [replace(results.jobs[0], dtype="fp16", status=x) for x in (Status.SKIPPED, Status.UNVERIFIED)]
    (suite,) = ElementTree.fromstring(FORMS["junit"](Report(results)).encode())
    assert [[child.tag for child in case] for case in suite] == [[], ["failure", "system-out"], ["skipped"], ["error"]]
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
    assert "<script>alert(1)</script>" in suite.find("*/failure").text


def test_rows_of_several_runs_have_names_of_their_own():
    job = passed().jobs[0]
    runs = Results([job, replace(job, profile="thorough"), replace(job, seconds=job.seconds + 1)])
    (suite,) = ElementTree.fromstring(FORMS["junit"](Report(runs)).encode())
    assert len({case.get("name") for case in suite}) == 3
    assert "thorough" in suite[1].get("name")


def test_the_page_of_many_rows_is_light():
    many = Results([replace(passed().jobs[0], target=f"kernel{i // 10}", path=f"path{i % 10}") for i in range(137)])
    assert len(FORMS["html"](Report(many)).encode()) < 300_000


def test_the_grid_has_the_worst_result_of_each_op_and_path_first():
    rows = [("mm", "tma", "bf16", Status.VERIFIED), ("mm", "tma", "fp32", Status.UNVERIFIED)]
    rows += [("mm", "plain", "bf16", Status.VERIFIED), ("bmm", "tma", "bf16", Status.SKIPPED)]
    assert grid([Job(op, op, dtype, path, status=status) for op, path, dtype, status in rows]).columns == {
        "op": ["mm", "bmm"],
        "plain": ["verified", ""],
        "tma": ["unverified in fp32; others verified", "skipped"],
    }


def test_markdown_fits_a_job_summary_however_many_rows_and_faults_there_are():
    many = Results([replace(job, target=f"kernel{i}") for i in range(250) for job in failed().jobs])
    assert len(FORMS["markdown"](Report(many)).encode()) < 150_000


def test_a_map_shows_tiles_afresh_in_each_group():
    shown = WrongMap("", (0, 0), (5, 3), (1, 1), ["...", "..#", "..#", "+.#", "   "], [1], (2, 2))
    assert maps.as_text(shown).splitlines()[:7] == ["..|.", "====", "..|#", "..|#", "----", "+.|#", "  | "]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (NEWEST.read_text()[:900], "it is not JSON"),
        ((FIXTURES / "case_3.json").read_text(), "its format is 'gemmcheck-case'"),
        (json.dumps(document() | {"version": 6}), "format version 6, and this gemmcheck reads up to 5"),
        (json.dumps(document() | {"jobs": [], "shards": []}), "holds no row"),
        (json.dumps(document() | {"shards": [{"index": 3, "count": 2}]}), "number is out of range"),
        (NEWEST.read_text().replace('"passed": ', '"passed": -', 1), "out of range - at `$.jobs[0]`"),
        (NEWEST.read_text().replace('"status": "verified"', '"status": "fine"'), "'fine' - at `$.jobs[0].status`"),
        (NEWEST.read_text().replace('"name": "', '"name": "../', 1), "cannot be part of a file's"),
        (NEWEST.read_text().replace('"suspects": [{"name": "', '"suspects": [{"name": "../'), "cannot be part of a"),
        (NEWEST.read_text().replace('"status": "fault"', '"status": "verified"'), "a row is verified, with"),
    ],
    ids=range(10),
)
def test_a_damaged_foreign_or_newer_file_exits_2_and_names_the_cause(report, tmp_path, text, complaint):
    status, output = report(saved(text, tmp_path / "bad.json"))
    assert (status, len(output.splitlines()), "bad.json" in output, complaint in output) == (2, 1, True, True), output


def places(value):
    """Each container and key, with one item to stand for a list's."""
    for key in list(value)[:1] if set(map(type, value.values())) == {int} else list(value):
        yield value, key
        inner = value[key][-1] if isinstance(value[key], list) and value[key] else value[key]
        yield from places(inner) if isinstance(inner, dict) else ()


def test_whatever_one_value_is_changed_to_a_file_is_reported_on_or_refused_by_name(tmp_path):
    data = document()
    data["jobs"] = [data["jobs"][1] | {"comparison": data["jobs"][0]["comparison"]}]
    data["jobs"][0]["accuracy"] = document()["jobs"][0]["accuracy"][:1]
    refused = 0
    for holder, key in list(places(data)):
        own = holder[key]
        for other in {int: (0, -1, 10**400), float: (0.0, float("nan")), str: ("",)}.get(type(own), ([], {})):
            holder[key] = other
            try:
                results = Results.read(saved(json.dumps(data), tmp_path / "changed.json"))
            except ValueError:
                refused += 1
            else:
                assert FORMS["terminal"](Report(results)), key
        holder[key] = own
    assert refused > 50


@pytest.mark.parametrize(
    ("states", "line"),
    [
        ((Replayed.PASSES, Replayed.FAILS), "1 of 2 pass"),
        ((Replayed.PASSES, Replayed.SKIPPED), "1 of 1 pass, and 1 not replayed"),
        ((Replayed.SKIPPED, Replayed.SKIPPED), "2 not replayed"),
    ],
)
def test_a_saved_case_that_did_not_run_is_not_counted_as_failing(states, line):
    job = replace(passed().jobs[0], saved=[Saved("case.json", state) for state in states])
    assert f"Saved cases: {line}." in [note.text for note in notes([job])]
