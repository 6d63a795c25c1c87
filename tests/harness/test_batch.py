"""Fills: many small, exact cases that are judged together."""

import os
import signal
from dataclasses import replace
from itertools import islice

import faulty
import pytest
import torch

from gemmcheck import Domain
from gemmcheck.executor.batch import run_batch
from gemmcheck.executor.executor import Executor
from gemmcheck.outcome import Kind
from gemmcheck.plan.fills.fill import Fill
from gemmcheck.plan.fills.picks import Pick
from gemmcheck.plan.leads import draw
from gemmcheck.properties import Case
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space
from gemmcheck.properties.values.families import EXACT
from gemmcheck.reports.results import Status
from gemmcheck.settings import PROFILES, Probes, Specials
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

QUICK = PROFILES["quick"]["cpu"]


@pytest.fixture
def filled(monkeypatch):
    """Make a profile of few drawn cases and so many in fills, and return its name."""

    def profile(batched):
        effort = replace(QUICK, batched=batched, probes=Probes(), specials=Specials(), survey=0)
        monkeypatch.setitem(PROFILES, "filled", {"cpu": effort})
        return "filled"

    return profile


def right(a, b):
    return (a.double() @ b.double()).to(a.dtype)


@pytest.mark.parametrize("domain", [None, Domain(align=16, multiples={"k": 32})], ids=["any", "narrow"])
@pytest.mark.parametrize("op", OPS)
def test_the_cases_of_a_fill_are_distinct_exact_in_the_domain_and_the_same_each_time(op, domain):
    space = Space(OPS[op], domain)
    lead, *donors = islice((x for x in draw(space, space.dtypes[-1], QUICK.extent, "0") if not x.empty), 9)
    cases = list(fill := Fill(lead, tuple(donors), space, 40))
    assert len({*cases} - {lead}) == len(cases) == 40
    assert all(case in space and case.values in EXACT and not case.empty for case in cases)
    assert cases == list(fill) == list(replace(fill))


@pytest.mark.long
def test_a_right_kernel_passes_thousands_of_cases(search, filled):
    job = search(right, profile=filled(3000))
    assert (job.status, job.refusals, job.skips) == (Status.VERIFIED, {}, {})
    assert min(job.passed, job.exact_cases) > 2000


def a_wrong_value(out):
    out[-1, -1] += 1


def a_stray_write(out):
    faulty._raw(out, out.numel() + 1)[-1] = 1


def a_crash(out):
    os.kill(os.getpid(), signal.SIGSEGV)


@pytest.mark.usefixtures("unexplained", "untried_scripts")
@pytest.mark.parametrize(
    ("flaw", "kind"), [(a_wrong_value, "wrong value"), (a_stray_write, "stray write"), (a_crash, "crash")]
)
@pytest.mark.long(but_one_in=3)
def test_a_fault_at_one_odd_size_is_found_by_a_fill_alone(search, filled, flaw, kind):
    def kernel(a, b):
        out = torch.empty(len(a), b.shape[1], dtype=a.dtype).copy_(right(a, b))
        if len(a) == 43 and out.numel():
            flaw(out)
        return out

    assert search(kernel, profile=filled(0)).status is Status.VERIFIED
    (fault,) = search(kernel, profile=filled(1500), stop_at_fault=True).faults
    assert (fault.kind, fault.case["m"]) == (kind, 43)


FLAWS = {
    "a changed input": (lambda out, a, b: b[0, 0].add_(1), Kind.CHANGED_INPUT, "b"),
    "past an input": (lambda out, a, b: faulty._raw(a, a.numel() + 1)[-1].zero_(), Kind.STRAY_WRITE, "a"),
    "past the output": (lambda out, a, b: a_stray_write(out), Kind.STRAY_WRITE, "out"),
    "a changed view": (lambda out, a, b: b.t_(), Kind.CHANGED_VIEW, "b"),
    "a wrong value": (lambda out, a, b: a_wrong_value(out), Kind.WRONG_VALUE, ""),
}


@pytest.mark.parametrize("at", [0, 11, 12, 29])
@pytest.mark.parametrize("name", FLAWS)
def test_of_the_cases_that_share_memory_only_the_one_at_fault_is_blamed(name, at):
    flaw, kind, where = FLAWS[name]

    def kernel(out, a, b):
        out.copy_(right(a, b))
        if len(b) == 3 + at:
            flaw(out, a, b)

    target = Target(kernel=Code.of(kernel), op="skinny_mm")
    lead = Case(op="skinny_mm", dtype="bf16", m=2, n=2, k=2)
    fill = Fill(lead, (), target.space, 30, picks=tuple(Pick((("k", 3 + i),), "signs") for i in range(30)))
    batch = run_batch(Executor(target, "cpu", lambda _: None), fill)
    assert [(x.case.k, x.outcome.kind, x.outcome.where) for x in batch.failures] == [(3 + at, kind, where)]
    assert batch.passed == [i for i in range(30) if i != at]
