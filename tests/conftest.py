from collections import Counter

import hypothesis
import pytest

from gemmcheck.host.device import default_device
from gemmcheck.patches.hypothesis_constants import forget_local_constants

forget_local_constants()  # or what is drawn would depend on the tests that a process has run before
hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--short", action="store_true", help="skip the tests marked long")


def pytest_collection_modifyitems(config, items):
    has_a_card, turns = default_device() == "cuda", Counter()
    for item in items:
        if item.get_closest_marker("gpu") and not has_a_card:
            item.add_marker(pytest.mark.skip(reason="needs a CUDA card"))
        elif config.getoption("short") and _is_long(item, turns):
            item.add_marker(pytest.mark.skip(reason="long; `make test-all` runs it"))


def _is_long(item, turns):
    """Of a test that is marked `long(but_one_in=3)`, every third case is not."""
    steps = [marker.kwargs.get("but_one_in") for marker in item.iter_markers("long")]
    if not steps or None in steps:
        return bool(steps)
    turns[test := item.nodeid.partition("[")[0]] += 1
    return bool((turns[test] - 1) % steps[0])


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    """Workers already fill the cores."""
    import torch

    torch.set_num_threads(1)
