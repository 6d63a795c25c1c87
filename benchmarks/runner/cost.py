"""What one case costs a process that has the card to itself. The kernel is `torch.mm`, which compiles nothing."""

import time
from dataclasses import dataclass
from itertools import islice

import torch
from torch.profiler import ProfilerActivity, profile

from gemmcheck import Domain
from gemmcheck.executor.executor import Executor
from gemmcheck.plan.course import Course
from gemmcheck.properties.case import Case
from gemmcheck.settings import Settings
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

_CASES = 150


@dataclass(frozen=True)
class Cost:
    """Means, for each case."""

    drawing: float  # seconds
    running: float
    card: float  # seconds of its kernels and copies
    held_up: float  # of those, to let the host get ahead in a case of streams
    launches: float


def cost_of_a_case(device: str) -> Cost:
    """Of the first cases of the default profile. They run three times: to warm up, to be timed, and to be traced."""
    torch.set_num_threads(1)
    target = Target(kernel=Code.of("torch:mm"), op="mm", domain=Domain(without=("past_int32",)))
    executor = Executor(target, device, lambda pulse: None)
    course = Course(target.space, "bf16", Settings(device=device), "0", executor.loaded, [])
    cases: list[Case] = []
    drawing, started = 0.0, time.perf_counter()
    for case, _ in islice(course, _CASES):
        drawing += time.perf_counter() - started
        cases.append(case)
        course.learn(executor.run(case, measured=True))
        started = time.perf_counter()

    def run_all() -> float:
        for case in cases:
            executor.run(case, measured=True)
        return time.perf_counter()

    running = run_all() - started
    with profile(activities=[ProfilerActivity.CUDA if device == "cuda" else ProfilerActivity.CPU]) as traced:
        run_all()
    work = [(x.name, x.device_time / 1e6) for x in traced.events() if x.device_type.name == "CUDA"]
    held_up = sum(seconds for name, seconds in work if name in ("hold_up", "late_copy"))
    totals = drawing, running, sum(seconds for _, seconds in work), held_up, len(work)
    return Cost(*(total / len(cases) for total in totals))
