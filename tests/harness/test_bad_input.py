"""Input that is wrong or strange gets a clear error, or a report that can be used."""

import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"
TARGET = 'kernel = "mine.py:matmul"\nop = "mm"\n'
CASE = json.loads((FIXTURES / "case_2.json").read_text())
CALL = CASE["case"]["before"][0]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[gemmcheck]", "[gemmcheck]"),
        ("[Tool.gemmcheck]\nseed = 1", "[Tool.gemmcheck]"),
        (f"[tools.gemmcheck.targets.x]\n{TARGET}", "[tools.gemmcheck]"),
        (f"[tool.gemmcheck.target.x]\n{TARGET}", "did you mean 'targets'"),
        ('["tool.gemmcheck"]', '["tool.gemmcheck"]'),
        (f'[tool."gemmcheck.targets.x"]\n{TARGET}', '[tool."gemmcheck.targets.x"]'),
        ("[tool-gemmcheck]", "[tool-gemmcheck]"),
        ("[[toll.gemmcheck]]", "[toll.gemmcheck]"),
        (f"[tool.gemmcheck]\n[tool.gemm-check.targets.x]\n{TARGET}", "[tool.gemm-check]"),
        (f"[tool.gemmcheck.targets.x]\n{TARGET}[tool.gemmcheck.Targets.y]\n{TARGET}", "targets twice"),
        (f"[tool.gemmcheck]\n[targets.x]\n{TARGET}", "[targets.x]"),
        ("[project]\ntool.gemmcheck.seed = 1", "[project.tool.gemmcheck]"),
        ("[tool.pytest.gemmcheck]\nprofile = 'quick'", "[tool.pytest.gemmcheck]"),
        ("x = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
    ],
    ids=range(14),
)
def test_a_table_that_would_be_passed_over_is_an_error(here, tmp_path, text, named):
    (tmp_path / "pyproject.toml").write_text(text)
    status, output = here("verify", "--shard=1/1000")
    assert (status, named in output, len(output.splitlines())) == (2, True, 1), output


def test_other_uses_of_the_word_are_no_error(here, tmp_path):
    (tmp_path / "pyproject.toml").write_text("""
[project]
name = "gemmcheck-kernels"
dependencies = ["gemmcheck"]
optional-dependencies.gemmcheck = ["gemmcheck"]
scripts.gemmcheck = "mine:main"
entry-points.gemmcheck.device = "mine:device"
[dependency-groups]
gemmcheck = ["gemmcheck"]
tools = [{ include-group = "gemmcheck" }]
[tool]
uv.sources.gemmcheck = { git = "../gemmcheck" }
poetry.dependencies.gemmcheck = { version = "*" }
poetry.group.gemmcheck.dependencies.gemmcheck = "*"
hatch.envs.gemmcheck.scripts.gemmcheck = "gemmcheck verify"
hatch.build.targets.wheel.packages = ["mine"]
tox.env.gemmcheck.timeout = 5
memcheck.timeout = 5
gemmcheck-extras.colour = true
""")
    assert "targets cannot fill 1000 shards" in here("verify", "--shard=1/1000")[1]


def nested(depth, wrap, inner):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


@pytest.mark.parametrize(
    ("case", "complaint"),
    [
        (nested(350, lambda call: CALL | {"before": [call]}, CALL), "earlier calls of its own"),
        (CALL | {"before": [None] * 50_000}, "50000 earlier calls, but the most is 512"),
        (
            CALL | {"seed": nested(700, lambda inner: [inner], 0)},
            "seed is [[[[[[[...]]]]]]], but should be a whole number",
        ),
        ({"op": "grouped_gemm", "dtype": "bf16", "problems": [None] * 70_000}, "g=70000 is too large"),
        (CALL | {"op": "addmm", "alpha": 10**400}, "should be a finite number"),
        (list(range(50_000)), "should be an object"),
    ],
    ids=range(6),
)
def test_a_bad_case_is_refused_in_a_short_line_wherever_it_is(here, tmp_path, case, complaint):
    (tmp_path / "case.json").write_text(json.dumps(CASE | {"case": case}))
    calls = {"format": "gemmcheck-calls", "version": 1, "calls": [{"count": 1, "case": case}]}
    (tmp_path / "calls.json").write_text(json.dumps(calls))
    recorded = "verify", "torch:mm", "--op=mm", "--calls=calls.json"
    for words in (("replay", "case.json"), ("save", "case.json"), recorded):
        status, output = here(*words)
        assert (status, complaint in output, len(output) < 500) == (2, True, True), output[:2000]


@pytest.mark.parametrize(
    ("calls", "complaint"),
    [([{"count": float("inf"), "case": CALL}], "infinity"), ([None] * 10_001, "the most is 10,000")],
    ids=range(2),
)
def test_a_bad_file_of_calls_is_refused_in_one_line(here, tmp_path, calls, complaint):
    (tmp_path / "calls.json").write_text(json.dumps({"format": "gemmcheck-calls", "version": 1, "calls": calls}))
    status, output = here("verify", "torch:mm", "--op=mm", "--calls=calls.json")
    assert (status, complaint in output, len(output.splitlines())) == (2, True, 1), output


def test_text_that_is_not_unicode_reaches_every_report(cli, here, tmp_path):
    folder, out = (tmp_path / os.fsdecode(name) for name in (b"caf\xe9", b"r\xe9sultats"))
    folder.mkdir()
    (folder / "mine.py").write_text(
        "def matmul(a, b):\n"
        "    if len(b) % 2: raise ValueError('odd \\udfff')\n"
        "    raise OSError('cannot open \\ud83d')\n"
    )
    words = f"{folder}/mine.py:matmul", "--op=mm", "--dtype=fp32", "--device=cpu", "--profile=quick", "-x"
    status, output = cli("verify", *words, "--out", out, PYTHONIOENCODING="ascii:strict")
    assert (status, "\\ud83d" in output, "Traceback" in output) == (1, True, False), output
    assert ElementTree.parse(out / "junit.xml").find("*/*/failure") is not None
    for form in ("terminal", "markdown", "html", "json", "junit"):
        status, output = here("report", out, "--format", form)
        assert (status, "\\ud83d" in output) == (1, True), output
    (case,) = out.glob("case_*.json")
    status, output = here("save", case, "--known", "see \udc80", "--when", "k >= 0")
    assert (status, "is a known fault" in output) == (0, True), output


def with_fault(tmp_path, **changes):
    results = json.loads((FIXTURES / "results_4.json").read_text())
    for fault in (fault for job in results["jobs"] for fault in job["faults"]):
        fault |= changes
    (tmp_path / "results.json").write_text(json.dumps(results))
    return tmp_path / "results.json"


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"script": "pass\n" * 12_000}, []),
        ({"script": "pass\n" * 14_000}, ["repro"]),
        ({"message": "Wrong\n" + "\0" * 20_000}, ["repro", "results"]),
        ({"message": "`" * 70_000 + "\n" + "\U000e0001" * 70_000}, ["repro", "results"]),
    ],
    ids=range(4),
)
def test_an_issue_fits_a_tracker_and_names_the_files_that_have_the_rest(here, tmp_path, changes, named):
    assert here("report", with_fault(tmp_path, **changes), "--out", "made")[0] == 1
    (issue,) = (path.read_text() for path in (tmp_path / "made").glob("issue_*.md"))
    files = re.findall(r"Attach (\S+),", issue)
    assert len(issue) <= 65_536
    assert [re.split("[_.]", name)[0] for name in files if (tmp_path / "made" / name).exists()] == named
