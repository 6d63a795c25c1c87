"""Pairs and triples: what the plan covers, and how that is counted. No kernel runs."""

from functools import cache
from itertools import combinations, islice, product
from random import Random

import pytest

from benchmarks.hidden_rules.reach import plan_of
from gemmcheck import Domain, tally
from gemmcheck.outcome import Kind, Loaded, Outcome
from gemmcheck.plan.fills.combinations import Combinations
from gemmcheck.plan.fills.covering import Covering
from gemmcheck.plan.fills.factors import go_together, levels, specialisation
from gemmcheck.plan.fills.fill import Fill
from gemmcheck.plan.leads import draw
from gemmcheck.plan.rounds import Brief
from gemmcheck.properties import Case
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space
from gemmcheck.reports.results import Job
from gemmcheck.reports.sections.notes import notes
from gemmcheck.settings import PROFILES, Settings
from gemmcheck.targets.hints import shapes_named_by

EXTENT = PROFILES["quick"]["cpu"].extent


def planned(op, device="cpu", hints=(), shows=lambda case: {}):
    """Every case of a default search of a compiled kernel. `shows` gives the fields of a case's outcome."""
    loaded = Loaded({}, None, cards=int(device == "cuda"), capability=(9, 0))
    brief = Brief(Space(OPS[op]), "bf16", Settings(device=device), "0", loaded, list(hints))
    return plan_of(brief, shows)


plain = cache(planned)


def test_the_counts_are_those_of_listing_every_pair_and_triple():
    each = [levels(case) for case in islice(draw(Space(OPS["grouped_mm"]), "bf16", EXTENT, "0"), 12)]
    counted = Combinations()
    for own in each:
        counted.add(own)

    def possible(among, size):
        return {frozenset(x) for x in combinations(among, size) if all(go_together(*y) for y in combinations(x, 2))}

    ran = [len(set().union(*(possible(own, size) for own in each))) for size in (2, 3)]
    assert [counted.pairs, counted.triples] == ran
    assert [counted.possible_pairs, counted.possible_triples] == [len(possible(set().union(*each), x)) for x in (2, 3)]


@pytest.mark.parametrize("domain", [None, Domain(align=16, multiples={"k": 32})], ids=["any", "narrow"])
@pytest.mark.parametrize("op", OPS)
def test_most_picks_make_a_case_of_the_domain_and_the_same_each_time(op, domain):
    space = Space(OPS[op], domain)
    lead = next(x for x in draw(space, space.dtypes[-1], EXTENT, "0") if not x.empty and min(x.extents("n")) > 1)
    covering = Covering(space, Random(0), 2**16)
    for picks in (covering.like(lead, (), 40), covering.of_any_kind(lead, 40)):
        cases = list(fill := Fill(lead, (), space, 40, picks=picks))
        assert len(cases) >= 24
        assert cases == list(fill)


def test_picks_like_a_lead_share_its_compilation_and_keep_what_is_held():
    space, lead = Space(OPS["mm"]), Case(op="mm", dtype="bf16", m=33, n=64, k=40)
    picks = Covering(space, Random(0), 2**18).like(lead, {"n"}, 100)
    cases = list(Fill(lead, (), space, 100, frozenset("n"), picks=picks, shares=True))
    assert {(specialisation(x), x.n) for x in cases} == {(specialisation(lead), 64)}
    assert len({(x.m, x.k) for x in cases}) > 80


def test_a_plain_kernel_gets_most_pairs_and_triples_and_the_report_says_so():
    job = Job("kernel", "mm", "bf16", machine={"device": "cpu"})
    for case in plain("mm"):
        tally.record(job, case.changed(config=None), Outcome(Kind.PASS))
    own, said = job.coverage, " ".join(note.text for note in notes([job]))
    assert own.pairs > 0.93 * own.possible_pairs
    assert own.triples > 0.8 * own.possible_triples
    assert f"{100 * own.triples // own.possible_triples}% of the triples" in said
    assert f"Sizes left out on a CPU: m > {max(x.m for x in plain('mm')):,}" in said


def test_each_long_size_meets_each_kind_of_tiny_others_on_plain_layouts():
    def kind(size):
        return 1 if size == 1 else 4 if size in (4, 8) else 3 if size < 8 else (size - 1).bit_length() * -1

    met = {tuple(map(kind, (x.m, x.n, x.k))) for x in plain("mm") if not x.layouts}
    for one, other, long, at in product((1, 3, 4), (1, 3, 4), range(-14, -9), range(3)):
        assert (*(one, other)[:at], long, *(one, other)[at:]) in met


@pytest.mark.parametrize("dim", "mnk")
def test_far_sizes_are_tried_on_a_cpu_and_with_state(dim):
    far = [x for x in plain("mm") if getattr(x, dim) > 2**16]
    assert any(getattr(x, dim) > 2**21 and x.count > 1 for x in far)
    assert any(x.before for x in far)


@pytest.mark.parametrize("short", "mnk")
def test_two_sizes_are_long_at_once_and_the_third_is_past_a_tile(short):
    assert any(all(getattr(x, dim) > (128 if dim == short else 4096) for dim in "mnk") for x in plain("mm"))


def test_a_kernel_that_compiles_for_n_and_k_gets_few_values_of_them_and_far_rows_in_a_graph():
    cases = planned("mm", "cuda", shows=lambda x: {"specialisations": frozenset({f"{x.n} {x.k}"})})
    assert len({(x.n, x.k) for x in cases}) < 135
    assert any(x.m > 2**16 and x.calls == "graph" for x in cases)


def inner(n, k):
    return n == 77 and k > 700


def nested(a, b):
    m = len(a)
    return inner(*b.mT.shape) if m <= 5 else None


def test_thresholds_in_different_functions_are_combined():
    shapes = {(x.m, x.n, x.k) for x in planned("mm", hints=shapes_named_by(nested))}
    assert shapes >= set(product((4, 5, 6), (76, 77, 78), (699, 700, 701)))


def test_the_first_case_to_reach_a_branch_earns_neighbours_that_reach_it_too():
    def is_rare(case):
        return 400 < case.n < 9000 and case.k > 400 and case.m < 200

    steered = planned("mm", shows=lambda x: {"branches": frozenset({"k.py:1", *["k.py:5"] * is_rare(x)})})
    assert steered[: len(plain("mm"))] == plain("mm")
    assert any(map(is_rare, steered[len(plain("mm")) :]))


def test_long_and_far_sizes_meet_each_other_and_other_layouts():
    cases = [x for x in plain("mm") if x.layouts and not x.sampled]
    assert all(any(getattr(x, dim) > 2**16 and x.layout("a").transposed for x in cases) for dim in "mnk")
    assert any(x.m > 1024 and x.k > 1024 for x in cases)
