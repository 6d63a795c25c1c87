"""From what a user asks for, in Python, on the command line or in pyproject.toml, to tasks."""

import os
from collections.abc import Mapping
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..engine.describing import op_of
from ..engine.task import Task
from ..oracles.precision import parse_precision
from ..properties.declaring import Medium
from ..properties.domain import Domain
from ..properties.sizes import parse_shapes
from ..properties.specs.inputs import read_inputs
from ..properties.specs.spec import PRESETS, op_named
from ..settings import Settings
from ..targets.builtin import why_unavailable
from ..targets.calls import callfile
from ..targets.code import Code
from ..targets.project import Project
from ..targets.target import Target
from ..triage.saved import entries_in, entries_of, name_for
from . import session
from .check import settings_here, tasks_for

_OF_A_DOMAIN = ("dtypes", "layouts", "multiples", "ranges", "align", "without", "values")


@dataclass(frozen=True, kw_only=True)
class Request:
    """About one kernel, in any of the forms that `gemmcheck.verify` takes."""

    kernel: object
    op: object = None
    reference: object = None
    inputs: object = None
    backward: bool = False
    spec: object = None
    domain: Domain | None = None
    setup: object = None
    against: object = None
    precision: object = ()
    strict: bool = False
    shapes: object = ()
    calls: str | os.PathLike[str] | None = None
    medium: Medium = Medium.FLAGS

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Request":
        """From the keys of a target in pyproject.toml."""
        given = {name: value for name, value in options.items() if name in cls.__dataclass_fields__}
        domain = {name: options[name] for name in _OF_A_DOMAIN if name in options}
        return cls(**given, domain=Domain(**domain, shapes=options.get("only_shapes", ())))

    def tasks(self, settings: Settings) -> list[Task]:
        """One for each dtype. Raises ValueError."""
        settings = replace(settings, shapes=(*settings.shapes, *parse_shapes(self.shapes)))
        kernel = Code.of(self.kernel, in_process=settings.in_process)
        setup, against, reference = (
            None if given is None else Code.of(given, in_process=settings.in_process)
            for given in (self.setup, self.against, self.reference)
        )
        op, dtype = self._op(reference, setup, settings)
        target = Target(
            kernel=kernel,
            op=op,
            reference=reference,
            domain=self.domain,
            precision=parse_precision(self.precision),
            strict=self.strict,
            setup=setup,
            against=against,
            unavailable=why_unavailable(kernel.reference) if kernel.reference else None,
            medium=self.medium,
            name=name_for(kernel, setup, settings.root, session.active[-1].next_name if session.active else ""),
        )
        tasks = tasks_for(target, settings, [dtype] * bool(dtype and "dtypes" not in target.space.declared))
        return _with_saved(_with_calls(tasks, Path(self.calls)) if self.calls else tasks)

    def _op(self, reference: Code | None, setup: Code | None, settings: Settings) -> tuple[str, str]:
        """Its name; and the dtype to check if none is asked for, where that is not all."""
        if not reference:
            if self.inputs:
                raise ValueError("inputs are those of a reference; name that too, or drop them")
            if self.op is None:
                raise ValueError(f"say what the kernel computes: give a reference, or an op of {', '.join(PRESETS)}")
            return op_named(self.op, [self.spec, "backward"] if self.backward else self.spec).name, ""
        if other := next((name for name in ("op", "spec", "calls") if getattr(self, name)), None):
            raise ValueError(f"a reference says all that the kernel computes, and takes no {other}; drop either")
        inputs = self.inputs and " ".join(map(str, read_inputs(self.inputs)))
        return op_of(reference, setup, inputs, self.domain or Domain(), bool(self.backward), settings)


def _with_calls(tasks: list[Task], file: Path) -> list[Task]:
    if tasks[0].settings.shapes:
        raise ValueError("recorded calls are verified by themselves; drop the shapes, or the calls")
    cases = callfile.cases_to_verify(file, tasks[0].target.space)
    own = (replace(task, cases=tuple(x for x in cases if x.dtype == task.dtype)) for task in tasks)
    return [replace(task, searches=False, must_accept=True) for task in own if task.cases]


def _with_saved(tasks: list[Task]) -> list[Task]:
    target, settings = tasks[0].target, tasks[0].settings
    entries = list(entries_of(target, entries_in(settings.root / settings.cases)))
    known = tuple(entry for entry in entries if entry.known)
    # A case of a dtype that has no row is shown, as skipped, in the first.
    rows = {task.dtype: task for task in tasks}
    return [
        replace(task, known=known, saved=tuple(x for x in entries if rows.get(x.case.dtype, tasks[0]) is task))
        for task in tasks
    ]


def project_tasks(
    project: Project, name: str, flags: Mapping[str, Any] | None = None, given: Mapping[str, Any] | None = None
) -> list[Task]:
    """`flags` has keys that go before the target's, and `given` settings that go before the project's."""
    options = dict(project.targets[name])
    for key, value in (flags or {}).items():
        if isinstance(value, dict):
            value = options.get(key, {}) | value
        options[key] = [options[key], value] if key in ("spec", "precision") and key in options else value
    if "precision" in options:
        options["precision"] = ",".join(map(str, _flat(options["precision"])))
    own: dict[str, Any] = {key: options[key] for key in ("profile", "timeout") if key in options}
    with project.about(name), chdir(project.root):
        tasks = Request.of(options | {"medium": Medium.PROJECT}).tasks(settings_here(own, **(given or {})))
    # Two targets may be one kernel under different claims.
    return [replace(task, target=replace(task.target, alias=name)) for task in tasks]


def _flat(words: object) -> list[object]:
    return [word for part in words for word in _flat(part)] if isinstance(words, list) else [words]
