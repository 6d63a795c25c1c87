"""The profile that checks each shipped config and table entry by itself."""

from dataclasses import replace

import pytest
import torch

from benchmarks.estimate.timings import HOPPER
from gemmcheck.executor.tuners import tuners_of
from gemmcheck.impl import Config, catalog
from gemmcheck.impl.frame.fixed import why_invalid_on
from gemmcheck.impl.frame.tuning import PIN
from gemmcheck.oracles.formats import format_of
from gemmcheck.properties import Case
from gemmcheck.properties.domain import Domain
from gemmcheck.properties.ops import OPS
from gemmcheck.reports.results import Results, Status
from gemmcheck.run.configs import config_tasks
from gemmcheck.run.request import Request
from gemmcheck.settings import Settings
from gemmcheck.targets.builtin import PATHS
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

ON_A_CARD = Settings(device="cuda", profile="configs")


@pytest.mark.parametrize("op", PATHS)
def test_each_config_and_entry_has_a_row_of_its_own_with_cases_that_its_path_takes(op):
    dtype = OPS[op].dtypes[-1]
    tasks = list(config_tasks(op, [dtype], ON_A_CARD))
    assert len({task.job().title for task in tasks}) == len(tasks)
    assert sum(not task.searches for task in tasks) == len(catalog.table_entries(op)) > 0
    as_torch = torch.float8_e5m2 if dtype == "e5m2" else torch.bfloat16
    for path in catalog.paths(op):
        rows = [task for task in tasks if task.searches and task.target.path == path]
        assert len(rows) == len(catalog.shipped_configs(op, path, as_torch))
    assert all(case in task.target.space and case.fits for task in tasks for case in task.cases)


@pytest.mark.long
def test_a_launch_that_does_not_show_the_entrys_config_is_no_pass(search):
    job = search("gemmcheck.impl:mm", dtype="bf16", launch_shows=("block_m=256",))
    assert (job.status, job.reason) == (Status.UNVERIFIED, "no case with an exact answer launched block_m=256")
    assert search("gemmcheck.impl:mm", dtype="bf16", launch_shows=("block_m=64",)).status is Status.VERIFIED


@pytest.mark.long
def test_without_a_gpu_the_configs_run_and_the_table_is_skipped_with_a_reason(cli, tmp_path):
    status, output = cli("verify", "skinny_mm", "--profile", "configs", "--device", "cpu")
    assert status == 0, output
    assert "the cuda path needs an NVIDIA card" in output
    jobs = Results.read(tmp_path / "gemmcheck-out" / "results.json").jobs
    ran = [job for job in jobs if job.path == "triton"]
    assert [job.status for job in ran] == [Status.VERIFIED] * 4
    assert all(f"num_stages={job.mode[-1]}" in launch.config for job in ran for launch in job.launches)


def test_a_named_built_in_path_that_cannot_run_here_is_skipped_with_its_reason():
    request = Request(kernel="gemmcheck.impl:mm(path=wgmma)", op="mm", domain=Domain(dtypes="fp16"))
    (task,) = request.tasks(Settings(device="cpu"))
    assert "needs an NVIDIA card" in task.target.unavailable.load()(device="cpu")


@pytest.mark.parametrize("op", ["mm", "block_fp8_matmul"])
def test_a_config_is_never_called_in_a_dtype_that_it_is_not_shipped_for(op):
    for task in (x for x in config_tasks(op, OPS[op].dtypes, ON_A_CARD) if x.searches):
        config, dtypes = Config(**task.target.kernel.reference.keywords["config"]), task.target.space.dtypes
        assert task.dtype in dtypes
        for dtype in (getattr(torch, format_of(x).torch_name) for x in dtypes):
            assert why_invalid_on(task.target.path, config, dtype.itemsize, HOPPER) is None


TUNED = "gemmcheck.impl:mm(tuned=True, path=pointer)"


def test_a_case_decides_which_config_a_tuned_built_in_kernel_takes(examine):
    case = Case(op="mm", dtype="bf16", m=16, n=16, k=16)
    jobs = [examine(TUNED, replace(case, config=config)) for config in range(4)]
    assert [job.status for job in jobs] == [Status.VERIFIED] * 4
    assert len({job.launches[0].config for job in jobs}) == 4


def test_no_pin_is_left_in_the_callers_process():
    tuner = tuners_of(Target(kernel=Code.of(TUNED), op="mm"))
    with tuner.steered():
        tuner.pin(6)
        assert (PIN.place, tuner.choice) == (6, (0, 0))
        PIN.is_taken = True
    assert (PIN.place, tuner.choice) == (None, (4, 2))


@pytest.mark.long
@pytest.mark.usefixtures("unexplained")
def test_a_reproducer_keeps_that_config(examine):
    """The op is not what the kernel computes."""
    job = examine(TUNED, Case(op="mm+b=nk", dtype="bf16", m=4, n=4, k=4, values="integers", config=2))
    (fault,) = job.faults
    assert (f"PIN.set({fault.case['config']})" in fault.script, fault.reproduced) == (True, True)
