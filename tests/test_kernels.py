"""The verification of the kernels that gemmcheck ships: every op, path, mode and dtype."""

from itertools import groupby, islice, product
from pathlib import Path
from random import Random

import pytest

from gemmcheck import impl
from gemmcheck.engine.task import Task
from gemmcheck.plan.targeted.scale import Scale
from gemmcheck.properties.case import smallest_case
from gemmcheck.properties.moves.resizing import resized
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.reports.results import Status
from gemmcheck.reports.terminal import summary
from gemmcheck.run.check import check, settings_here, tasks_for
from gemmcheck.targets.builtin import DISPATCH, PATHS, builtin_target, builtin_targets


def rows():
    """A short run has one for each op and path, with the modes and the dtypes taking turns, and one for dispatch."""
    paths = [list(same) for op in PATHS for _, same in groupby(builtin_targets(op), lambda target: target.path)]
    for turn, modes in enumerate(paths):
        dtypes = modes[0].space.dtypes
        short = modes[turn % len(modes)], dtypes[turn % len(dtypes)]
        for target, dtype in product(modes, dtypes):
            is_short = (target, dtype) == short and (target.path != DISPATCH or target.op == "mm")
            marks = () if is_short else pytest.mark.long
            yield pytest.param(target, dtype, id=f"{target.op}-{target.path}-{target.mode}-{dtype}", marks=marks)


@pytest.mark.parametrize(("target", "dtype"), list(rows()))
def test_the_kernel_is_verified(target, dtype):
    settings = settings_here()
    results = check(tasks_for(target, settings, [dtype]))
    (job,) = results.jobs
    if job.status is Status.SKIPPED:
        pytest.skip(job.reason)
    if job.status is not Status.VERIFIED:
        pytest.fail(summary(results, settings.out), pytrace=False)

    # Kernels with no path only copy operands, add up slices or fill a table.
    launches = [launch for launch in job.launches if launch.exact_cases and "path=" in launch.config]
    assert launches
    path, _, switch = target.path.partition("+")
    if path != DISPATCH:
        assert all(f"path='{path}'" in launch.config for launch in launches)
        if settings.device == "cuda":
            assert all(bool(launch.tma) == target.uses_tma for launch in launches)
            assert all(launch.wgmma for launch in launches if path == "wgmma")
            assert all(f"{switch}=true" in launch.config.lower() for launch in launches if switch)
    if target.space.op.scaled:
        assert {"output: bf16", "output: fp16", "output: fp32"} <= job.edges.keys()


@pytest.mark.parametrize("op", PATHS)
def test_every_path_of_a_kernel_is_a_target(op):
    assert {variant.partition("+")[0] for variant in PATHS[op]} == set(impl.paths(op))


@pytest.mark.gpu
@pytest.mark.parametrize("op", PATHS)
def test_dispatch_is_right_on_huge_outputs_of_any_proportions(op):
    target, spec = builtin_target(op, DISPATCH, "fixed"), op_named(op)
    dtype = "e4m3" if spec.scaled else "bf16"
    base = resized(smallest_case(spec, dtype), dict.fromkeys(spec.dims, 1) | {"m": spec.most_rows or 128})
    probes = islice(Scale(target.space, Random(0), dtype, 0).huge(lopsided=True, grid=True), 10)
    cases = tuple(case for probe in probes if (case := probe(base)).fits)
    results = check([Task(target, dtype, settings_here(device="cuda"), cases=cases, searches=False)])
    if (job := results.jobs[0]).skips and not job.faults:
        pytest.skip(next(iter(job.skips)))
    assert job.status is Status.VERIFIED, summary(results, Path())
    assert any(max(case.extents("n")) > 2**24 + 64 for case in cases)
