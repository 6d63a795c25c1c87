"""The test module that the command line runs: one test for each task of its plan."""

import pickle

import pytest

from gemmcheck.cli.engine import Plan
from gemmcheck.run import session
from gemmcheck.search.search import Search


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    plan: Plan = pickle.loads(bytes.fromhex(metafunc.config.getoption("gemmcheck_plan")))
    indices = range(len(plan.tasks))
    metafunc.parametrize(("plan", "index"), [(plan, i) for i in indices], ids=map(str, indices))


def test_task(plan: Plan, index: int) -> None:
    current = session.active[-1]
    search = Search(
        plan.tasks[index],
        lambda job: current.send(job.to_json()),
        share=plan.share(index),
        deadline=plan.deadline,
        cancelled=current.cancelled.is_set,
    )
    assert not search.run().faults
