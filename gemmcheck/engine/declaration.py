"""A target described afresh, with what its rows have learned and advised, for its user to paste."""

import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..properties.declaring import Claims, Medium, as_keys, combined, written
from ..reports.results import Job, Status
from ..targets.code import Code
from ..targets.project import find_project
from .task import Task

# Where each form names its dtypes.
_DTYPES = re.compile(r'(--dtype |^dtypes = "|\(dtypes=")([\w,]+)', re.MULTILINE)
_HEADING = re.compile(r'^(\[tool\.gemmcheck\.targets\..*?)("?\])$', re.MULTILINE)


def declaration(task: Task, *claims: Claims) -> dict[str, str]:
    """The whole domain in each form, unless the claims add nothing. It names the one dtype that it is true of."""
    target = task.target
    if not combined(*claims) or not task.searches or target.total:
        return {}
    preset, *terms = target.op.split("+")
    terms = [] if target.reference else terms
    whole = dict(combined({"spec": terms}, target.space.declared, {"precision": target.precision}, *claims))
    # A pin that came later is narrower.
    spec = [*{term.partition("=")[:2]: term for term in whole.pop("spec", ())}.values()]
    whole = {"spec": spec, "dtypes": [task.dtype]} | {name: x for name, x in whole.items() if name != "dtypes"}
    return {
        "flags": " ".join([*_function(task, Medium.FLAGS), written(whole, Medium.FLAGS)]),
        "pyproject": "\n".join([*_opening(task, preset), *as_keys(whole), *_other_keys(task)]),
        "python": ", ".join([*_function(task, Medium.PYTHON), written(whole, Medium.PYTHON)]),
    }


def _function(task: Task, medium: Medium) -> list[str]:
    """What stands in place of an op and its spec, if the target has a reference."""
    reference, op = task.target.reference, task.target.space.op
    if not reference:
        return []
    inputs = " ".join(str(x.described) for x in op.inputs[: len(op.positional) - op.parameters])
    if medium is Medium.PROJECT:
        named = _naming("reference", reference, task.settings.root)
        return [named, f"inputs = {_quoted(inputs)}", *["backward = true"] * op.backward]
    name = _name_of(reference, Path.cwd())
    if medium is Medium.FLAGS:
        return ["--reference", shlex.quote(name), "--inputs", shlex.quote(inputs), *["--backward"] * op.backward]
    # One that has no name is the caller's own object, which the call already passes.
    keywords = [f"reference={_quoted(name)}"] * bool(reference.reference)
    return [*keywords, f"inputs={_quoted(inputs)}", *["backward=True"] * op.backward]


def _opening(task: Task, preset: str) -> list[str]:
    kernel = task.target.kernel
    name = task.target.alias or next(iter(re.findall(r"[\w-]+", kernel.label.partition("(")[0])[::-1]), "kernel")
    key = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _quoted(name)
    computes = _function(task, Medium.PROJECT) or [f'op = "{preset}"']
    return [f"[tool.gemmcheck.targets.{key}]", _naming("kernel", kernel, task.settings.root), *computes]


def _other_keys(task: Task) -> list[str]:
    target, root = task.target, task.settings.root
    lines = [_naming(key, code, root) for key, code in (("setup", target.setup), ("against", target.against)) if code]
    shapes = [",".join(f"{dim}={size}" for dim, size in shape.items()) for shape in task.settings.shapes]
    own = find_project(root).targets.get(target.alias, {}) if target.alias else {}
    more = {"strict": target.strict, "shapes": shapes} | {key: own.get(key) for key in ("profile", "timeout")}
    return lines + [f"{key} = {_quoted(value)}" for key, value in more.items() if value]


def _naming(key: str, code: Code, root: Path) -> str:
    remark = "  # it has no name to import it by; give it one" * (not code.reference)
    return f"{key} = {_quoted(_name_of(code, root))}{remark}"


def _name_of(code: Code, root: Path) -> str:
    if not (reference := code.reference):
        return "FILE.py:FUNCTION"
    location = reference.location
    if os.path.isabs(location) and Path(location).is_relative_to(root):
        location = os.path.relpath(location, root)
    keywords = ", ".join(f"{name}={value!r}" for name, value in reference.keywords.items())
    return f"{location}:{reference.attribute}" + f"({keywords})" * bool(keywords)


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def join_declarations(jobs: Iterable[Job]) -> None:
    """Rows of a target that differ only in dtype get one text for all. Those that differ more get tables apart."""
    targets: dict[tuple[str, ...], list[Job]] = defaultdict(list)
    for job in jobs:
        targets[job.subject] += [job] * (job.status not in (Status.REFUSED, Status.SKIPPED))
    for rows in targets.values():
        alike: dict[str, list[Job]] = defaultdict(list)
        for job in (job for job in rows if job.to_declare):
            alike[_DTYPES.sub("", job.to_declare["flags"])].append(job)
        for same in alike.values():
            dtypes = list(dict.fromkeys(job.dtype for job in same))
            texts = {form: _DTYPES.sub(rf"\g<1>{','.join(dtypes)}", x) for form, x in same[0].to_declare.items()}
            suffix = "".join(f"_{dtype}" for dtype in dtypes) * (len(same) < len(rows))
            texts["pyproject"] = _HEADING.sub(lambda x: x[1].removesuffix(suffix) + suffix + x[2], texts["pyproject"])  # noqa: B023
            for job in same:
                job.to_declare = texts
