"""Read results that may come from anywhere, and merge them."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from pathlib import Path
from typing import Any

import msgspec

from .baseline import Losses
from .files import read_document
from .results import MOST_SHARDS, VERSION, Job, Results

MOST_BYTES = 2**28
_LARGEST = 1e100  # that a figure can be, and be squared
_LARGEST_MAP = 128  # cells along a side


def read_results(path: Path) -> Results:
    """Of a file, or of a run's folder. Raises ValueError, naming the cause."""
    path = path / "results.json" if path.is_dir() else path
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is over {MOST_BYTES >> 20} MiB, which no results file is")
    body = read_document(path, "results", VERSION)
    try:
        results = msgspec.convert(body, Results)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    for index, job in enumerate(results.jobs):
        if complaint := next(_complaints(job), ""):
            raise ValueError(f"{path} is damaged: {complaint} - at `$.jobs[{index}]`")
    if not all(1 <= shard.index <= shard.count <= MOST_SHARDS for shard in results.shards):
        raise ValueError(f"{path} is damaged: a shard's number is out of range")
    if not results.jobs and not results.shards:
        raise ValueError(f"{path} holds no row")
    return results


def _complaints(job: Job) -> Iterator[str]:
    counts = (job.refusals, job.hazards, job.skips, job.untried, job.fallbacks, job.elements, job.edges)
    numbers = [job.passed, job.failed, job.planned, job.seconds, job.budget_needed, job.bound_used]
    numbers += [n for each in counts for n in each.values()]
    own = job.coverage
    numbers += [own.pairs, own.possible_pairs - own.pairs, own.triples, own.possible_triples - own.triples]
    numbers += [own.branches, *own.largest.values()]
    for cell in job.accuracy:
        numbers += [cell.longest - 1, cell.k - cell.longest, 2**40 - cell.k]
        for x in (cell.kernel, cell.torch):
            numbers += [x.elements, x.rms, abs(x.bias), x.bound_used, x.error, x.bound, x.most_ulps, 64 - len(x.ulps)]
    if not all(0 <= number < _LARGEST for number in numbers):
        yield "a count or a figure is out of range"
    if job.status == "verified" and (job.faults or not job.passed):
        yield f"a row is verified, with {job.passed} cases passed and {len(job.faults)} faults"
    if job.status == "fault" and not job.faults:
        yield "a row has failed, but holds no fault"
    for suspect in job.suspects:
        yield from _unfit_for_files(suspect.name, suspect.case_file)
    for fault in job.faults:
        yield from _unfit_for_files(fault.name, fault.case_file, fault.script)
        if shown := fault.map:
            sides = zip(shown.shape, shown.cell, (len(shown.grid), max(map(len, shown.grid), default=0)), strict=True)
            fits = all(cell > 0 < cells == -(-size // cell) <= _LARGEST_MAP for size, cell, cells in sides)
            if not fits or sorted({0, *shown.groups, shown.shape[0]}) != [0, *shown.groups, shown.shape[0]]:
                yield f"the map of {fault.name} does not have its own shape"


def _unfit_for_files(name: str, case_file: str, script: str = "") -> Iterator[str]:
    if not re.fullmatch(r"\w{1,200}", name, re.ASCII):
        yield f"a case's name is {name!r}, which cannot be part of a file's"
    if not _is_a_case_file(case_file) or re.search("[\ud800-\udfff]", script + case_file):
        yield f"the case file or the script of {name} is damaged"


def _is_a_case_file(text: str) -> bool:
    try:
        document = json.loads(text)
        return isinstance(document["found"], dict) and isinstance(document.get("passed", []), list)
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


def merged(runs: Iterable[Results]) -> Results:
    """Every row of each run. One that is there twice, as when a file is named twice, counts once."""
    runs = list(runs)
    rows: dict[tuple[object, ...], list[Job]] = {}
    for job in (job for run in runs for job in run.jobs):
        same = rows.setdefault((*job.rank, job.card, job.seed), [])
        same += [job] * (job not in same)
    return Results(
        [job for key in sorted(rows) for job in rows[key]],
        unfinished=sorted({reason for run in runs for reason in run.unfinished}),
        shards=sorted({shard for run in runs for shard in run.shards}, key=astuple),
        merged=any(run.shards for run in runs),
    )


def schema() -> dict[str, Any]:
    """The JSON Schema of the newest version, which earlier ones also meet."""
    definitions = msgspec.json.schema(Results)["$defs"]
    top = definitions.pop("Results")
    top["properties"] |= {
        "baseline": msgspec.json.schema(Losses)["$defs"]["Losses"],
        "format": {"const": "gemmcheck-results"},
        "version": {"type": "integer", "minimum": 1, "maximum": VERSION},
        "conclusion": {"enum": ["verified", "fault", "could not verify"]},
    }
    about = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"gemmcheck-results {VERSION}"}
    return dict(top | about | {"required": ["conclusion", "format", "jobs", "version"], "$defs": definitions})
