"""Where the kernel processes' time goes, waits included, by samples of their stacks."""

import inspect
import os
import signal
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType
from typing import Any

Parts = dict[str, Sequence[Callable[..., Any]]]

IDLE, THE_REST = "waiting for the worker", "the rest"
INTERVAL = 0.047


def _parts() -> Parts:
    """A sample goes to the first part that has a function on the stack."""
    import torch
    from triton.compiler import CompiledKernel
    from triton.runtime.jit import JITFunction

    from gemmcheck.executor.executor import Executor
    from gemmcheck.executor.fusion.fuser import Fuser
    from gemmcheck.host.turns import turn
    from gemmcheck.impl.cuda import cubin_cache, driver
    from gemmcheck.properties.operands import Site

    compilers = JITFunction._do_compile, CompiledKernel._init_handles, Fuser._kernel, cubin_cache.compiled, driver.load
    return {
        "giving memory back": [Executor._release],
        "waiting for a turn at the card's memory": [turn],
        "compiling and loading kernels": compilers,
        "waiting for the card": [torch.cuda.synchronize, torch.cuda.Stream.synchronize],
        "building operands and guards": [Site.__init__, Site.build],
        "the host's part of the kernel's calls": [Executor._make],
        "the oracle and the checks of memory": [Executor._check_calls],
        IDLE: [Connection.recv],
    }


def log_samples(log: str, parts: Callable[[], Parts] = _parts) -> None:
    """A target's setup, by which its kernel process adds a line to the log for each sample until it is killed."""
    codes = {name: {inspect.unwrap(x).__code__ for x in functions} for name, functions in parts().items()}
    file = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    started, taken, working = time.monotonic(), 0, False

    def sample(_: int, top: FrameType | None) -> None:
        nonlocal taken, working
        # A handler cannot run during a call into C, so it stands for all the samples that have fallen due.
        due = int((time.monotonic() - started) / INTERVAL) - taken
        taken += due
        stack = {frame.f_code for frame, _ in traceback.walk_stack(top)}
        part = next((name for name in codes if codes[name] & stack), THE_REST)
        working |= part not in (IDLE, THE_REST)  # a spare process holds nobody up while it waits for its first case
        if working:
            os.write(file, due * f"{part}\n".encode())

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, INTERVAL, INTERVAL)


def seconds_by_part(log: Path) -> dict[str, float]:
    """Summed over the processes, the longest first."""
    return {name: count * INTERVAL for name, count in Counter(log.read_text().splitlines()).most_common()}
