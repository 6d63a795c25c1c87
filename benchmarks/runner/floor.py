"""The least that checking a matmul can cost: a bare script, to hold a run's time against.

    python -m benchmarks.runner.floor triton|torch

It imports once, forks one process for each core before CUDA starts, and deals out groups of cases
that share one compilation. A group's exact products are compared with fp64 as one batch, after one
wait. It has no guards, streams or shrinking. Set TRITON_CACHE_DIR to an empty folder to time it cold.
"""

# ruff: noqa: E402 (the imports are timed)
import time

STARTED = time.monotonic()

import argparse
import itertools
import multiprocessing
import os
import random
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import torch

LARGEST = 304
UNWRITTEN = 0.5  # no sum of integers
CONFIGS = 8
GROUPS = {"triton": 288, "torch": 960}


class Group(NamedTuple):
    """What a Triton kernel is specialised on."""

    config: int
    dtype: torch.dtype
    a_by_columns: bool
    b_by_columns: bool
    aligned: str  # the sizes that are multiples of 16; the others are not, and are never 1


SPECIALISATIONS = [
    Group(*choice)
    for choice in itertools.product(
        range(CONFIGS),  # the largest tiles, which compile longest, come first
        (torch.float32, torch.float16, torch.bfloat16),
        (False, True),
        (False, True),
        ("", "k", "mnk"),
    )
]


def _size(rng: random.Random, aligned: bool) -> int:
    whole = 16 * rng.randint(1, LARGEST // 16)
    return whole if aligned else whole - rng.randint(1, 14)


def _arena(group: Group, axes: str, by_columns: bool, cases: int, device: str) -> torch.Tensor:
    """A matrix for each case, whose stride is a multiple of 16 where a packed one's would be."""
    stride = LARGEST + (axes[0 if by_columns else 1] not in group.aligned)
    arena = torch.empty(cases, LARGEST, stride, dtype=group.dtype, device=device)[..., :LARGEST]
    return arena.mT if by_columns else arena


def _multiply(kernel: str, config: int, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> None:
    if kernel == "torch":
        torch.mm(a, b, out=c)
        return
    from benchmarks.runner import plain

    (m, k), n = a.shape, b.shape[1]
    meta = plain.CONFIGS[config].all_kwargs()
    launch = plain.matmul_kernel.fn[plain.tiles(m, n, meta)]
    launch(a, b, c, m, n, k, *a.stride(), *b.stride(), *c.stride(), MASK_K=True, **meta)


def is_right(kernel: str, device: str, cases: int, number: int) -> bool:
    """Whether every case of the group with this number gives the exact product."""
    group = SPECIALISATIONS[number % len(SPECIALISATIONS)]
    rng = random.Random(number)
    torch.manual_seed(number)
    sizes = [[_size(rng, axis in group.aligned) for axis in "mnk"] for _ in range(cases)]
    inside = torch.arange(LARGEST, device=device) < torch.tensor(sizes, device=device)[..., None]
    rows, columns, depths = inside.unbind(1)
    a = _arena(group, "mk", group.a_by_columns, cases, device).random_(-2, 3)
    b = _arena(group, "kn", group.b_by_columns, cases, device).random_(-2, 3)
    c = _arena(group, "mn", False, cases, device).fill_(UNWRITTEN)
    for case, (m, n, k) in enumerate(sizes):
        _multiply(kernel, group.config, a[case, :m, :k], b[case, :k, :n], c[case, :m, :n])
    exact = ((a * depths[:, None]).double() @ b.double()).to(group.dtype)
    return torch.equal(c, exact.where(rows[..., None] & columns[:, None], UNWRITTEN))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="The least that checking a matmul can cost.")
    parser.add_argument("kernel", choices=GROUPS)
    parser.add_argument("--groups", type=int, help="288 for triton and 960 for torch")
    parser.add_argument("--cases", type=int, default=64, help="in each group")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args(arguments)
    groups = options.groups or GROUPS[options.kernel]
    device = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
    torch.set_num_threads(1)
    if options.kernel == "triton":
        if device == "cpu":
            from gemmcheck.patches.interpreter import mend_interpreter

            mend_interpreter()
        import benchmarks.runner.plain  # noqa: F401 (once, rather than in each fork)

    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("fork")) as pool:
        right = pool.map(partial(is_right, options.kernel, device, options.cases), range(groups))
        wrong = list(right).count(False)
    compiled = min(groups, len(SPECIALISATIONS)) if options.kernel == "triton" else 0
    print(
        f"{options.kernel}: {compiled} specialisations, {groups * options.cases} cases, "
        f"{wrong} groups wrong, {time.monotonic() - STARTED:.1f} s"
    )
    return int(wrong > 0)


if __name__ == "__main__":
    raise SystemExit(main())
