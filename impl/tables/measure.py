"""Finding the quickest config for each shape of a workload."""

import contextlib
import itertools
import multiprocessing
import os
import sys
from collections.abc import Sequence

import torch

from .. import catalog
from ..frame import table
from ..frame.config import Config
from ..frame.dispatch import suits_split_k
from ..frame.problem import ceil_div
from ..frame.tuning import evictor, fastest
from ..skinny.ops import SKINNY_MM
from ..wgmma.configs import has_room_for_parts
from .workloads import WORKLOADS, Call, Workload, configs_to_try, make_call, preferred_paths

_MOST_WORKERS = 16  # each takes a CUDA context
_COMPILE_SECONDS = 180
_CALLS_IN_A_GRAPH = 8
_WEIGHT_BYTES = 150 * 2**20  # among a graph's calls, so that none finds its weights in L2


def compile_ahead(device: torch.device, only: str | None) -> None:
    """Fill Triton's cache on all cores. It forks, so it must come before any use of CUDA in this process.

    This only saves time: what fails here is tried again, and reported, when it is to be timed.
    """
    jobs = [
        (workload, path, rows, config, device)
        for workload in WORKLOADS
        for split, rows in {_kind(workload, *shape) for shape in shapes(workload)}
        for path in _wanted(workload, split)
        for config in configs_to_try(workload, path)
        if config.slices == 1 and only in (None, path)
    ]
    with multiprocessing.get_context("fork").Pool(min(len(os.sched_getaffinity(0)), _MOST_WORKERS)) as pool:
        pool.starmap_async(_run_small, jobs, chunksize=1).wait(_COMPILE_SECONDS)


def _kind(workload: Workload, m: int, n: int, k: int) -> tuple[bool, int]:
    """What decides a shape's kernel: whether K is split, and for `skinny_mm` alone, the rows."""
    return suits_split_k(workload.op, m, n, k), m if workload.op == SKINNY_MM else 128


def _run_small(workload: Workload, path: str, rows: int, config: Config, device: torch.device) -> None:
    with contextlib.suppress(Exception):
        make_call(workload, rows, 256, 512, device)(path=_usable(workload, path, device), config=config)


def shapes(workload: Workload) -> list[tuple[int, int, int]]:
    return [(m, n, k) for n, k in workload.weights for m in workload.rows]


def paths_for(workload: Workload, m: int, n: int, k: int, device: torch.device) -> list[str]:
    """What dispatch picks among Triton's paths and `cuda` for contiguous operands, and `wgmma` if it is wanted."""
    first, *others = _wanted(workload, suits_split_k(workload.op, m, n, k))
    return [_usable(workload, first, device), *(x for x in others if _usable(workload, x, device) == x)]


def measure(workload: Workload, path: str, m: int, n: int, k: int, device: torch.device) -> table.Entry:
    """The entry for one shape and path. A config that does not run is left out."""
    copies = min(ceil_div(_WEIGHT_BYTES, workload.matrices * n * k * workload.dtype.itemsize), _CALLS_IN_A_GRAPH)
    calls = [make_call(workload, m, n, k, device) for _ in range(copies)]
    configs = []
    for config in (x for x in configs_to_try(workload, path) if has_room_for_parts(x, m, n)):
        try:
            calls[0](path=path, config=config)  # also loads the kernel, which a capture must not have to do
        except Exception as error:  # the compiler's errors have no common class
            print(f"{workload.op.name}: left out {config}: {error}", file=sys.stderr)
        else:
            configs.append(config)
    if not configs:
        raise RuntimeError("no config runs")
    key = table.Key(workload.op.name, path, table.dtype_class(workload.dtype), workload.block_size, n, k)
    return table.Entry(key, m, fastest_replay(calls, path, configs))


def fastest_replay(calls: Sequence[Call], path: str, configs: Sequence[Config]) -> Config:
    """The config whose CUDA graph of these calls replays soonest, which leaves the host's time out of it."""
    graphs = {config: torch.cuda.CUDAGraph() for config in configs}
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # of earlier graphs' memory, which a capture cannot reclaim
    with torch.cuda.stream(torch.cuda.Stream()):
        for config, graph in graphs.items():
            graph.capture_begin()  # torch.cuda.graph would synchronise and empty the cache for each
            try:
                for call in itertools.islice(itertools.cycle(calls), _CALLS_IN_A_GRAPH):
                    call(path=path, config=config)
            finally:
                graph.capture_end()
        return fastest(configs, lambda config: graphs[config].replay(), evictor("cuda"))


def _wanted(workload: Workload, split: bool) -> list[str]:
    """An entry serves any number of matrices, and wgmma's best config depends on that. So it has entries for one."""
    wgmma = "wgmma" in workload.op.paths and workload.matrices == 1
    return ["split_k" if split else preferred_paths(workload)[0], *["wgmma"] * wgmma]


def _usable(workload: Workload, path: str, device: torch.device) -> str:
    """The path, or the next best that this card has."""
    found = (x for x in (path, *preferred_paths(workload)) if not catalog.unavailable(workload.op.name, x, device))
    return next(found)
