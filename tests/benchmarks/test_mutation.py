"""The mutation benchmark: its operators, labels and measures, and a small seeded sample of it."""

import ast
import json
from contextlib import closing
from dataclasses import replace

import pytest
import torch

from benchmarks.mutation import records
from benchmarks.mutation.cli import main
from benchmarks.mutation.hunt import hunt
from benchmarks.mutation.labels import EQUIVALENT, INVALID, KINDS, labels
from benchmarks.mutation.minimality import lower_values, minimality
from benchmarks.mutation.mutants import all_mutants, device_functions, mutate
from benchmarks.mutation.operators import OPERATORS
from benchmarks.mutation.reach import ROUTES, routes_for
from benchmarks.mutation.records import Options, Result, Searched
from benchmarks.mutation.subjects import held_out, mechanical, route_of, select, subject_of
from benchmarks.mutation.usual.call import failed_criteria
from benchmarks.mutation.usual.criteria import CRITERIA
from benchmarks.mutation.usual.tester import UsualTest
from benchmarks.mutation.usual.trials import trials
from gemmcheck import Domain
from gemmcheck.outcome import Kind, Outcome
from gemmcheck.properties.case import Case
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named

QUICK = Options(profile="quick", timeout=30.0, shrinking=0.0)


def mutants_of(*lines):
    return list(mutate("module", ast.parse("\n    ".join(["def f(m, n, row):", *lines])).body[0]))


def named(name):
    return next(mutant for mutant in all_mutants() if mutant.id == name)


@pytest.mark.parametrize(
    ("operator", "line", "expected"),
    [
        ("drop-mask", "x = tl.load(at, inside, 0.0)", ["x = tl.load(at)"]),
        ("drop-mask", "tl.store(at, x, inside)", ["tl.store(at, x)"]),
        ("drop-mask", "g(boundary_check=(0, 1))", ["g(boundary_check=(1,))", "g(boundary_check=(0,))"]),
        ("drop-conjunct", "x = p & q & r", ["x = p & q", "x = q & r", "x = p & r"]),
        ("drop-guard", "x = tl.where(p, tl.minimum(y, m), 0)", ["x = tl.minimum(y, m)", "x = tl.where(p, y, 0)"]),
        ("drop-guard", "if m > n: g()", ["if True: g()"]),
        ("boundary", "x = (y < m) & (y >= 0)", ["x = (y <= m) & (y >= 0)", "x = (y < m) & (y > 0)"]),
        ("off-by-one", "x = range(m)", ["x = range(m + 1)", "x = range(m - 1)"]),
        ("off-by-one", "x = (m - 1) // 4", ["x = m // 4"]),
        ("swap", "x = row * m", ["x = row * n"]),  # there is no `column` to take the place of `row`
        ("drop-term", "x = base + row * line", ["x = base"]),
        ("drop-term", "x += m * 2 + n", ["pass", "x += m * 2", "x += n"]),
        ("drop-stride", "x = row * line + m * n", ["x = row + m * n"]),
        ("flip-sign", "x -= 2 * (m + n)", ["x += 2 * (m + n)", "x -= 2 * (m - n)"]),
        ("overwrite", "x += tl.dot(p, q, x)", ["x = tl.dot(p, q, x)", "x += tl.dot(p, q)"]),
        ("overwrite", "base += m", []),
        ("drop-int64", "x = (m + n).to(tl.int64) * 2", ["x = (m + n) * 2"]),
        ("narrow", "x = m.to(tl.int32)", ["x = m.to(tl.int16).to(tl.int32)"]),
        ("narrow", "total += x", ["total = (total + x).to(tl.float16).to(tl.float32)"]),
    ],
)
def test_an_operator_does_what_it_says(operator, line, expected):
    made = [ast.parse(mutant.source).body[0].body[0] for mutant in mutants_of(line) if mutant.operator == operator]
    assert list(map(ast.unparse, made)) == [ast.unparse(ast.parse(text)) for text in expected]


def test_an_id_survives_changes_to_other_lines():
    ids = {mutant.id for mutant in mutants_of("x = m < n")}
    assert "f/boundary/x/m-n" in ids
    assert ids < {mutant.id for mutant in mutants_of("y = m < n", "", "x = m < n")}


def test_the_sample_holds_distinct_mutants_from_every_operator_function_and_route():
    subjects = mechanical()
    assert len({mutant.id for mutant in all_mutants()}) == len(all_mutants())
    sources = {subject.target.setup.reference.keywords["source"] for subject in subjects}
    assert len(sources - {ast.unparse(function) + "\n" for _, function in device_functions().values()}) == len(subjects)
    assert sum(subject.label != EQUIVALENT for subject in subjects) >= 150
    assert {subject.id.split("/")[0] for subject in subjects} == set(device_functions()) - {"upload_kernel"}
    assert {subject.id.split("/")[1] for subject in subjects} == set(OPERATORS)
    assert {(subject.target.op, subject.target.path) for subject in subjects} == set(ROUTES)


def test_the_held_out_mutants_are_in_no_other_set():
    held = {subject.id for subject in select("held-out")}
    assert len(held) >= 100
    assert not held & {subject.id for subject in select("all")}


@pytest.mark.parametrize(
    ("name", "routes"),
    [
        ("sum_tile/drop-mask/x/dim-0", "grouped_mm block_ptr, grouped_gemm block_ptr"),
        ("sum_tile/drop-mask/x/a_depths-a_k-done", "mm pointer, bmm pointer, block_fp8_matmul pointer"),
        ("sum_tile/narrow/a_index/a_matrix", "bmm tma"),
        ("add_slices_kernel/drop-mask/store/inside", "block_fp8_matmul split_k"),
    ],
)
def test_a_mutant_is_checked_only_where_its_code_runs_and_matters(name, routes):
    mutant = named(name)
    assert ", ".join(map(" ".join, routes_for(mutant.function.name, mutant.site))) == routes


def test_every_label_is_of_a_mutant_on_the_route_that_it_was_written_for():
    sampled = {subject.id for subject in (*mechanical(), *held_out())}
    assert {name for name, label in labels().items() if label.kind != INVALID} <= sampled
    for name, label in labels().items():
        assert label.kind in KINDS, name
        assert label.route == " ".join(route_of(named(name))), name
        assert label.reason.endswith("."), name


def judged(case, fails, domain=None, otherwise=Kind.PASS):
    space = Space(op_named(case.op), domain)
    return minimality(case, space, lambda tried: Outcome(Kind.WRONG_VALUE if fails(tried) else otherwise))


MM = Case(op="mm", dtype="fp32", m=1, n=1, k=65)
GROUPED = Case(op="grouped_mm", dtype="fp32", m=9, n=1, k=1, groups=(2, 7))
LISTED = Case(op="grouped_gemm", dtype="fp32", problems=((1, 1, 1), (1, 5, 1), (1, 1, 1)))
INDEXED = Case(op="m_grouped_mm", dtype="fp32", g=2, n=1, k=1, blocks=((0, 9),))


@pytest.mark.parametrize(
    ("case", "fails", "simpler"),
    [
        (MM, lambda case: case.k > 64, ""),
        (MM, lambda case: case.k in (23, 65), "k lowered from 65 to 23"),
        (MM.with_layout("b", Layout(pad=3)), lambda case: case.k > 64, "b made plain"),
        (MM.with_layout("b", Layout(pad=3)), lambda case: case.k > 64 and case.layouts, ""),
        (GROUPED, lambda case: len(case.groups) == 2 and case.groups[0] == 2, "the rows of group 1 lowered"),
        (GROUPED, lambda case: 7 in case.groups, "part 0 left out"),
        (LISTED, lambda case: len(case.problems) == 3, "n of problem 1 lowered"),
        (LISTED, lambda case: case == LISTED or len(case.problems) == 1, "the number of first parts"),
        (INDEXED, lambda case: case.blocks[0][1] == 9, "g lowered from 2 to 1"),
    ],
)
def test_minimality_names_a_simpler_case_if_there_is_one(case, fails, simpler):
    verdict = judged(case, fails)
    assert verdict.simpler.startswith(simpler)
    assert bool(verdict.simpler) == bool(simpler)
    assert verdict.exhaustive


def test_minimality_keeps_to_the_domain_and_the_cause_and_says_when_it_gave_up():
    assert not judged(replace(MM, k=16), lambda case: True, Domain(multiples={"k": 16})).simpler
    among_crashes = judged(MM, lambda case: case == MM, otherwise=Kind.CRASH)
    assert (among_crashes.simpler, among_crashes.exhaustive) == ("", False)
    assert not judged(replace(MM, k=5000), lambda case: case.k == 5000).exhaustive
    assert {1, 2500, 4096, 4097, 4999} <= set(lower_values(5000))
    assert judged(MM, lambda case: False) is None


@pytest.mark.parametrize(
    ("kernel", "passed"),
    [
        (torch.mm, set(CRITERIA)),
        (lambda a, b: a @ b * 1.005, {"vLLM fused-A", "KernelBench"}),
        (lambda a, b: a @ b * 0, set()),
        (lambda a, b: a @ b * torch.nan, set()),
    ],
)
def test_each_criterion_passes_what_its_tolerance_allows(kernel, passed):
    assert set(CRITERIA) - set(failed_criteria(kernel, next(trials(Space(op_named("mm")))), "cpu")) == passed


@pytest.mark.long
def test_the_usual_test_outlives_a_hang_and_counts_no_catch_where_the_original_fails():
    hanging = subject_of(named("listed_kernel/drop-term/tile/num_programs-0")).target
    wrong = subject_of(named("add_slices_kernel/overwrite/total/load-at-inside"))
    wrong = replace(wrong, target=replace(wrong.target, domain=Domain(dtypes="e4m3", multiples={"k": 512})))
    with closing(UsualTest("cpu")) as usual:
        assert usual.run(hanging, next(trials(hanging.space)), 0.2) == "hang"
        assert set(usual.test(wrong).caught) == set(CRITERIA)
    with closing(UsualTest("cpu")) as usual:
        tested = usual.test(replace(wrong, original=wrong.target))
    assert (tested.caught, set(tested.void)) == ({}, set(CRITERIA))


@pytest.mark.long
def test_a_seeded_sample_is_found_and_a_second_run_only_reads_the_file(tmp_path, capsys):
    out = tmp_path / "scores.jsonl"
    words = "--set mechanical --sample 4 --seed 0 --skip-equivalent --by gemmcheck --device cpu --profile quick"
    words = [*words.split(), "--timeout=10", "--shrinking=0", f"--out={out}"]
    assert main(words) == 0
    first, written = capsys.readouterr().out, out.read_text()
    assert [json.loads(line)["result"] for line in written.splitlines()] == ["found"] * 4
    assert "4/4 (100.0%)" in first
    assert main(words) == 0
    assert (capsys.readouterr().out, out.read_text()) == (first, written)


def test_a_fault_is_not_found_after_the_budget_or_if_the_original_has_it_too():
    subject = subject_of(named("dense_kernel/off-by-one/tiles_m/m-1-block_m"))
    assert hunt(subject, replace(QUICK, budget=1e-3)).result is Result.SURVIVED
    assert hunt(replace(subject, original=subject.target), QUICK).result is Result.DOUBTFUL


def test_a_fault_in_a_control_is_a_false_alarm(tmp_path, capsys):
    out, (control,) = tmp_path / "scores.jsonl", select("planted", ["control/*"], sample=1)
    records.append(out, Searched(id=control.id, options=Options(), result=Result.FOUND, kind="hang"))
    assert main(["--summary", "--device=cpu", f"--out={out}"]) == 1
    assert f"FALSE ALARMS (1):\n  {control.id}" in capsys.readouterr().out


def test_a_damaged_file_and_a_pattern_that_matches_nothing_are_errors(tmp_path, capsys):
    (out := tmp_path / "scores.jsonl").write_text('{"id": "cut sh')
    for words, complaint in ((f"--out={out}", "line 1 of"), ("--only=nothing*", "matches 'nothing*'")):
        with pytest.raises(SystemExit, match="2"):
            main([words])
        assert complaint in capsys.readouterr().err
