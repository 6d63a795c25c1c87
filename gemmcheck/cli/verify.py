"""`gemmcheck verify`."""

import math
import os
import re
import time
from argparse import Namespace
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

from ..oracles.precision import parse_precision
from ..process.handle import open_process
from ..process.spawner import Spawner
from ..properties.checks import check_choice
from ..properties.domain import Domain, Space, dtype_names
from ..properties.spec import op_named
from ..reports.terminal import counted, summary
from ..run.check import settings_here, show_progress, tasks_for
from ..run.ledger import prepare_folder
from ..search.search import Task
from ..search.settings import EVERY_CONFIG, Settings
from ..search.shapes import check_shape, parse_sizes
from ..targets.builtin import PATHS, builtin_targets
from ..targets.code import Code
from ..targets.target import Target
from . import engine


def verify(arguments: Namespace) -> int:
    started = time.time()
    names = ("device", "profile", "seed", "timeout", "budget", "out", "stop_at_fault", "in_process", "sanitize")
    settings = settings_here(
        **{name: getattr(arguments, name) for name in names}, shapes=tuple(map(parse_sizes, arguments.shape))
    )
    tasks = _tasks(arguments, settings)
    workers = min(_workers(arguments.workers, settings), len(tasks))
    prepare_folder(settings.out)

    # A target that cannot load, or a broken card, is one message now rather than one for each task.
    own = [task.target for task in tasks if task.target.kernel.label not in PATHS]
    for target in {id(target): target for target in own or [tasks[0].target]}.values():
        if not settings.in_process:
            with closing(open_process(target, settings.device, False, tool=settings.sanitize)) as process:
                process.start()
    if workers > 1:
        Spawner.stop()

    show_progress(
        f"Checking {counted(len(tasks), 'row')} on {settings.device} with {counted(workers, 'worker')}, "
        f"profile {settings.profile}, seed {settings.seed}"
    )
    deadline = started + (settings.budget or math.inf)
    results = engine.run(tasks, workers, deadline, deadline - time.time())
    print(f"\n{summary(results, settings.out)}\nResults: {settings.out / 'results.json'}")
    return results.conclusion()


def _tasks(arguments: Namespace, settings: Settings) -> list[Task]:
    names = list(dict.fromkeys(arguments.targets))
    own = [name for name in names if ":" in name or name.endswith(".py")]
    domain = _domain(arguments)
    if own:
        if builtin := [name for name in names if name not in own]:
            raise ValueError(f"{builtin[0]!r} is not a kernel of yours like {own[0]}; an op goes after --op")
        kernels = [Code.of(name) for name in own]
        if arguments.op is None:
            raise ValueError(f"say what {own[0]} computes: add --op with one of {', '.join(PATHS)}")
        setup = Code.of(arguments.setup) if arguments.setup else None
        claims = {"domain": domain, "precision": parse_precision(arguments.precision), "strict": arguments.strict}
        targets = [Target(kernel=kernel, op=arguments.op, setup=setup, **claims) for kernel in kernels]
        return [task for target in targets for task in tasks_for(target, settings)]
    return _builtin_tasks(names, arguments, settings)


def _builtin_tasks(names: list[str], arguments: Namespace, settings: Settings) -> list[Task]:
    ops = [check_choice("op", op, PATHS) for name in names for op in name.split(",") if op]
    for flag in ("op", "layout", "multiple", "align", "setup", "without", "precision"):
        if getattr(arguments, flag):
            raise ValueError(f"--{flag} describes a kernel of your own; name one as file.py:function, or drop it")
    wanted = dtype_names(arguments.dtype)
    # With no op named, a dtype selects the ops that have it.
    dtypes = {op: [x for x in op_named(op).dtypes if x in wanted or not wanted] for op in ops or PATHS}
    for op in ops:
        for dtype in wanted:
            if not any(dtype in own for own in dtypes.values()) or not dtypes[op]:
                check_choice(f"dtype of {op}", dtype, op_named(op).dtypes)
    if settings.profile == EVERY_CONFIG:
        if settings.shapes:
            raise ValueError(f"the profile {EVERY_CONFIG} has shapes of its own; drop --shape, or choose another")
        from ..run.configs import config_tasks  # loads torch

        return [task for op in dtypes for task in config_tasks(op, dtypes[op], settings)]
    targets = [target for op in dtypes if dtypes[op] for target in builtin_targets(op)]
    # And a shape goes to the ops that can have it.
    shapes = {op: [x for x in settings.shapes if ops or _has_shape(op, x)] for op in dtypes}
    for sizes in settings.shapes:
        if not any(sizes in own for own in shapes.values()):
            check_shape(sizes, targets[0].space)
    each = {op: replace(settings, shapes=tuple(own)) for op, own in shapes.items()}
    return [task for target in targets for task in tasks_for(target, each[target.op], dtypes[target.op])]


def _has_shape(op: str, sizes: Mapping[str, int]) -> bool:
    try:
        check_shape(sizes, Space(op_named(op)))
    except ValueError:
        return False
    return True


def _domain(arguments: Namespace) -> Domain:
    layouts: dict[str, list[str]] = {}
    for text in arguments.layout:
        before, *parts = re.split(r"(\w+)\s*=", text)
        if before.strip() or not parts:
            raise ValueError(f"cannot read --layout {text!r}; name the operand, as in b=transposed,padded")
        for operand, kinds in zip(parts[::2], parts[1::2], strict=True):
            layouts.setdefault(operand.lower(), []).append(kinds)
    multiples = parse_sizes(",".join(arguments.multiple)) if arguments.multiple else {}
    return Domain(
        dtypes=arguments.dtype, layouts=layouts, multiples=multiples, align=arguments.align, without=arguments.without
    )


def _workers(given: str, settings: Settings) -> int:
    if given != "auto" and not given.isdecimal():
        raise ValueError(f"-n is {given!r}, but should be a number of workers or auto")
    if settings.in_process and given != "auto" and int(given) > 1:
        raise ValueError(f"--in-process runs in this one process, so it cannot have -n {given}; drop either")
    if settings.in_process:
        return 1
    return len(os.sched_getaffinity(0)) if given == "auto" else max(int(given), 1)
