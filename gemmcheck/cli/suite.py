"""The test module that the command line runs.

xdist gives a worker its next test while it is still on the last, where it may wait behind a slow one. So each test
takes tasks from the whole run's queue until none is left. There are enough tests to go on after any task has raised,
or killed its worker.
"""

import pickle

import pytest

from gemmcheck.cli.engine import Plan
from gemmcheck.engine.search import Search
from gemmcheck.run import session


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    plan: Plan = pickle.loads(bytes.fromhex(metafunc.config.getoption("gemmcheck_plan")))
    metafunc.parametrize("plan", [plan] * len(plan.tasks))


def test_tasks(plan: Plan) -> None:
    current = session.active[-1]
    while (index := current.next_turn()) is not None and index < len(plan.tasks):
        task = plan.tasks[index]
        search = Search(
            task,
            lambda job: current.send(job.to_json()),
            share=plan.share(index),
            deadline=plan.deadline,
            cancelled=current.cancelled.is_set,
        )
        assert not (search.run().faults and task.settings.stop_at_fault)
