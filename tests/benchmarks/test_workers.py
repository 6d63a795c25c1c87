"""A benchmark's workers."""

import subprocess
import sys
from pathlib import Path

import psutil

BUSY = """
import os, time
from benchmarks.workers import pool_of
pool = pool_of(1)
print(pool.submit(os.getpid).result(), flush=True)
pool.submit(time.sleep, 1000).result()
"""


def test_a_worker_ends_when_the_benchmark_is_killed():
    with subprocess.Popen([sys.executable, "-c", BUSY], cwd=Path(__file__).parents[2], stdout=subprocess.PIPE) as run:
        worker = psutil.Process(int(run.stdout.readline()))
        run.kill()
        try:
            assert run.communicate(timeout=30)[0] == b""  # the pipe stays open for as long as the worker lives
        except subprocess.TimeoutExpired:
            worker.kill()
            raise
