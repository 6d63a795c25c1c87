"""Which rows the arguments of `gemmcheck verify` ask for."""

import os
import re
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..engine.task import Task
from ..plan.shapes import check_shape
from ..properties.checks import check_choice
from ..properties.domain import dtype_names
from ..properties.sizes import parse_shapes, parse_sizes
from ..properties.space import Space
from ..properties.specs.spec import PRESETS, op_named
from ..properties.values.ranges import operand_named
from ..run.check import settings_here, tasks_for
from ..run.request import Request, project_tasks
from ..settings import EVERY_CONFIG, Settings
from ..targets.builtin import PATHS, WITH_A_BACKWARD, builtin_targets
from ..targets.code import Code
from ..targets.project import Project

# Each flag that describes a kernel, and its key in pyproject.toml.
_KEYS = {
    **{name: name for name in ("op", "spec", "setup", "against", "calls", "precision", "strict", "align", "without")},
    **{name: name for name in ("values", "reference", "inputs", "backward")},
    **{name: f"{name}s" for name in ("dtype", "layout", "multiple", "range", "shape", "only_shape")},
}
_FOR_ANY_KERNEL = ("dtype", "shape", "strict", "backward")


def chosen_tasks(arguments: Namespace, project: Project, given: Mapping[str, Any]) -> list[Task]:
    """`given` has the settings that the flags give."""
    names = list(dict.fromkeys(arguments.targets)) or list(project.targets)
    named = [name for name in names if name in project.targets]
    own = [name for name in names if name not in named and re.search("[:.]", name)]
    others = [name for name in names if name not in (*named, *own)]
    if not (named or own):
        ops = [op for name in others for op in name.split(",") if op]
        for op in ops:
            if op in PRESETS and op not in PATHS:
                raise ValueError(f"gemmcheck has no {op} of its own; name yours, as in file.py:function --op {op}")
            check_choice("target" if project.targets else "op", op, [*project.targets, *PATHS])
        return _builtin_tasks(ops, arguments, settings_here(**given, shapes=parse_shapes(arguments.shape)))
    if others and named:
        check_choice("target", others[0], project.targets)
    if others:
        raise ValueError(f"{others[0]!r} is not a kernel of yours like {own[0]}; an op goes after --op")

    flags, tasks = _flags(arguments), []
    for text in own:
        kernel = Code.of(text).reference
        if arguments.op or arguments.reference or arguments.inputs:
            tasks += Request.of(flags | {"kernel": text}).tasks(settings_here(**given))
        elif same := [x for x in project.targets if project_tasks(project, x)[0].target.kernel.reference == kernel]:
            named += same
        else:
            raise ValueError(f"say what {text} computes: add --reference, or --op with one of {', '.join(PRESETS)}")
    flags = {
        key: _anchored(value) if key in ("reference", "setup", "against", "calls") else value
        for key, value in flags.items()
    }
    return tasks + [task for name in dict.fromkeys(named) for task in project_tasks(project, name, flags, given)]


def _anchored(text: str) -> str:
    """A flag names a file from this folder, where a project names it from its own."""
    return os.path.abspath(text) if Path(text.partition(":")[0]).is_file() else text


def _flags(arguments: Namespace) -> dict[str, Any]:
    flags = {key: value for flag, key in _KEYS.items() if (value := getattr(arguments, flag))}
    if "multiples" in flags:
        flags["multiples"] = parse_sizes(",".join(arguments.multiple))
    if "layouts" in flags:
        flags["layouts"] = _by_name("layout", arguments.layout, "name the operand, as in b=transposed,padded")
    if "ranges" in flags:
        ranges = _by_name("range", arguments.range, "name the size or the operand, as in m=1..16 or a=0..")
        ranges = {name: [",".join(texts)] if operand_named(name) else texts for name, texts in ranges.items()}
        if twice := [dim for dim, texts in ranges.items() if len(set(texts)) > 1]:
            raise ValueError(f"--range gives {twice[0]} two ranges; keep one")
        flags["ranges"] = {dim: texts[0] for dim, texts in ranges.items()}
    return flags


def _by_name(flag: str, texts: list[str], fix: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text in texts:
        before, *parts = re.split(r"(\w+)\s*=", text)
        if before.strip() or not parts:
            raise ValueError(f"cannot read --{flag} {text!r}; {fix}")
        for name, value in zip(parts[::2], parts[1::2], strict=True):
            found.setdefault(name.lower(), []).append(value.strip(" ,;"))
    return found


def _builtin_tasks(ops: list[str], arguments: Namespace, settings: Settings) -> list[Task]:
    for flag in _KEYS:
        if flag not in _FOR_ANY_KERNEL and getattr(arguments, flag):
            flag = flag.replace("_", "-")
            raise ValueError(f"--{flag} describes a kernel of your own; name one as file.py:function, or drop it")
    wanted = dtype_names(arguments.dtype)
    # With no op named, a dtype selects the ops that have it.
    dtypes = {op: [x for x in op_named(op).dtypes if x in wanted or not wanted] for op in ops or PATHS}
    for op in ops:
        for dtype in wanted:
            if not any(dtype in own for own in dtypes.values()) or not dtypes[op]:
                check_choice(f"dtype of {op}", dtype, op_named(op).dtypes)
    if settings.profile == EVERY_CONFIG:
        if settings.shapes or arguments.backward:
            raise ValueError(
                f"the profile {EVERY_CONFIG} has cases of its own; drop --shape and --backward, or choose another"
            )
        from ..run.configs import config_tasks  # loads torch

        return [task for op in dtypes for task in config_tasks(op, dtypes[op], settings)]
    if arguments.backward:  # with no op named, of those that have one
        dtypes = {op: dtypes[op] for op in ops or WITH_A_BACKWARD}
        for op in dtypes:
            check_choice("built-in op with a backward", op, WITH_A_BACKWARD)
    targets = [target for op in dtypes if dtypes[op] for target in builtin_targets(op)]
    targets = [replace(x, op=op_named(x.op, "backward").name) for x in targets] if arguments.backward else targets
    # And a shape goes to the ops that can have it.
    shapes = {op: [x for x in settings.shapes if ops or _has_shape(op, x)] for op in dtypes}
    for sizes in settings.shapes:
        if not any(sizes in own for own in shapes.values()):
            check_shape(sizes, targets[0].space)
    each = {op: replace(settings, shapes=tuple(own)) for op, own in shapes.items()}
    tasks = (task for target in targets for task in tasks_for(target, each[target.kernel.label]))
    return [task for task in tasks if task.dtype in dtypes[task.target.kernel.label]]


def _has_shape(op: str, sizes: Mapping[str, int]) -> bool:
    try:
        check_shape(sizes, Space(op_named(op)))
    except ValueError:
        return False
    return True
