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
    skipped = {} if default_device() == "cuda" else {"gpu": "needs a CUDA card"}
    skipped |= {"long": "long; `make test-all` runs it"} if config.getoption("short") else {}
    for item in items:
        for marker in filter(item.get_closest_marker, skipped):
            item.add_marker(pytest.mark.skip(reason=skipped[marker]))


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    """Workers already fill the cores."""
    import torch

    torch.set_num_threads(1)
