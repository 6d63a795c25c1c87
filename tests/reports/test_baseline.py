import json
from dataclasses import replace

import pytest
from samples import failed, passed, saved

from gemmcheck.reports.results import Launch, Results, Status


@pytest.fixture
def compare(report, tmp_path):
    def status_and_output(now, then, *flags):
        files = saved(Results(now), tmp_path / "now.json"), saved(Results(then), tmp_path / "then.json")
        return report(files[0], "--baseline", files[1], *flags)

    return status_and_output


def row(**changes):
    return replace(passed().jobs[0], **changes)


def less_accurate(times, survey):
    job = row()
    for cell in job.accuracy:
        cell.kernel.rms *= times if cell.survey is survey else 1
    return job


def test_another_seed_or_a_little_more_error_is_no_loss(compare):
    for now in (row(seed=5), less_accurate(1.2, survey=True), less_accurate(9, survey=False)):
        status, output = compare([now], [row()])
        assert (status, "1 row of the baseline; 1 for accuracy" in output) == (0, True), output


def test_lost_accuracy_exits_1_in_every_form(compare):
    status, output = compare([less_accurate(1.4, survey=True)], [row()])
    assert (status, output.startswith("LOST ACCURACY"), "1.4 times the RMS error" in output) == (1, True, True)
    assert "VERIFIED" not in output
    assert 'failures="1"' in compare([less_accurate(1.4, survey=True)], [row()], "--format", "junit")[1]
    document = json.loads(compare([less_accurate(1.4, survey=True)], [row()], "--format", "json")[1])
    assert (document["conclusion"], len(document["baseline"]["accuracy"])) == ("fault", 1)


def test_lost_coverage_is_an_error_in_junit(compare):
    status, output = compare([row()], [row(), row(dtype="fp16")], "--format", "junit")
    assert (status, 'failures="0" errors="1"' in output) == (2, True), output


GPU = {"device": "cuda", "card": "a card"}


@pytest.mark.parametrize(
    ("now", "then", "loss"),
    [
        ([row()], [row(), row(dtype="fp16")], "fp16: it was verified, and now is missing"),
        ([row(), row(dtype="fp16", status=Status.REFUSED)], [row(), row(dtype="fp16")], "now is refused"),
        ([row(passed=9)], [row()], "9 cases, down from"),
        ([row()], [row(edges={"calls: graph": 10, "k: rare": 9})], "no longer reaches calls: graph\n"),
        ([row()], [row(launches=[Launch("k", "", True, False, 1)])], "its PTX no longer holds tma"),
        ([row(precision=["tf32"])], [row()], "it now declares tf32"),
        ([row()], [row(machine=GPU)], "it ran on a GPU, and now on a CPU"),
        ([row()], [row(), row(machine=GPU)], "on a card: it was verified, and now is missing"),
        ([row(refusals={"no": 40})], [row()], "of the cases, up from 0%"),
        ([row(accuracy=[])], [row()], "its accuracy is no longer surveyed"),
    ],
    ids=range(10),
)
def test_lost_coverage_exits_2_and_is_named(compare, now, then, loss):
    status, output = compare(now, then)
    assert (status, output.startswith("LOST COVERAGE"), loss in output) == (2, True, True), output


@pytest.mark.parametrize(
    ("name", "wide", "narrow"),
    [
        ("align", 16, 32),
        ("multiples", {"k": 8}, {"k": 16}),
        ("without", ["graph"], ["graph", "aliased"]),
        ("layouts", {"a": ["padded", "stepped"]}, {"a": ["padded"]}),
        ("ranges", {"k": [1, None]}, {"k": [1, 256]}),
        ("shapes", [{"k": 32}, {"k": 64}], [{"k": 32}]),
    ],
)
def test_a_narrower_domain_is_a_loss_and_a_wider_one_is_not(compare, name, wide, narrow):
    rows = [[row(domain=domain)] for domain in ({}, {name: wide}, {name: narrow})]
    assert [compare(rows[now], rows[then])[0] for now, then in ((1, 0), (2, 1), (0, 1), (1, 2))] == [2, 2, 0, 0]


def test_several_seeds_in_a_baseline_or_another_spelling_of_a_path_are_no_loss(compare):
    assert compare([row(target="./k.py:mm")], [row(target="k.py:mm", seed=seed) for seed in range(3)])[0] == 0


def test_accuracy_that_was_not_compared_does_not_read_as_kept(compare):
    status, output = compare([row(machine=GPU)], [row()])
    assert (status, "Accuracy could not be compared" in output.partition("\n")[0]) == (0, True)
    assert 'skipped="1"' in compare([row(machine=GPU)], [row()], "--format", "junit")[1]


def test_a_baseline_that_verified_nothing_is_refused(compare):
    status, output = compare([row()], [job for job in failed().jobs if job.faults])
    assert (status, "the baseline has no verified row" in output) == (2, True)
