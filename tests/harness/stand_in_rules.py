"""Explain a failure where a rule stands in for the kernel."""

from dataclasses import replace
from functools import cache
from itertools import islice
from types import SimpleNamespace

from gemmcheck.outcome import Kind, Outcome
from gemmcheck.plan.leads import draw
from gemmcheck.properties import Case
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.settings import PROFILES
from gemmcheck.triage.condition import Counts, in_words
from gemmcheck.triage.explain.explainer import Explainer
from gemmcheck.triage.explain.tried import COMPILED
from gemmcheck.triage.shrink import shrink

MM = Case(op="mm", dtype="bf16", m=200, n=200, k=333)
EXACT = Counts(1, 0, 0, 1, 0)


@cache
def drawn(op):
    space = Space(op_named(op))
    cases = islice(draw(space, space.dtypes[1], PROFILES["default"]["cpu"].extent, "1"), 200)
    return [replace(case, values="signs", calls="once") for case in cases if not case.empty]


def prober_of(space, fails):
    """`fails` gives None for a case that is refused."""
    return SimpleNamespace(
        has_time=True,
        may_try=lambda x: x in space and x.fits,
        is_anothers=lambda x: False,
        fails=lambda groups: [None if fails(x[0]) is None else any(map(fails, x)) for x in groups],
    )


def explained(case, fails, thrift=COMPILED):
    space, tried = Space(case.spec), {}
    *_, shrunk = case, *shrink(case, space, lambda x, following: tried.setdefault(x, bool(fails(x))))
    prober = prober_of(space, fails)
    explainer = Explainer(shrunk, Outcome(Kind.WRONG_VALUE), space, prober, drawn(case.op)[:20], thrift)
    explainer.learn({x: True for x in tried if tried[x]})
    return explainer


def condition(case, fails):
    return explained(case, fails).condition


def words(*either):
    return in_words(either, EXACT)
