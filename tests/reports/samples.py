"""Results to report on."""

import json
from dataclasses import replace
from pathlib import Path

from gemmcheck.reports.results import Results, Saved

FIXTURES = Path(__file__).parents[1] / "fixtures"
NEWEST = FIXTURES / "results_4.json"
HOSTILE = "<script>alert(1)</script><img src=x> ``` ` | [a](http://b.c) **d** @e #1 &amp; ]]>\n# f\x1b[2J\x00\u202e"


def failed():
    return Results.read(NEWEST)


def passed():
    return Results([replace(job, comparison=None) for job in failed().jobs if not job.faults])


def hostile():
    """With a kernel's or a user's text wherever one can be."""
    results = failed()
    for job in results.jobs:
        job.target = job.reason = job.learned = job.test = job.path = job.profile = job.machine["card"] = HOSTILE
        job.refusals, job.hazards, job.skips, job.untried, job.fallbacks = ({HOSTILE: 1} for _ in range(5))
        job.refusal_examples = {HOSTILE: HOSTILE}
        job.to_declare = dict.fromkeys(("flags", "pyproject", "python"), HOSTILE)
        job.edges[HOSTILE], job.domain = 1, {HOSTILE: HOSTILE}
        job.saved = [Saved(HOSTILE, "known", *[HOSTILE] * 4)]
        for fault in job.faults:
            fault.message = fault.condition = fault.note = fault.script = fault.map.sizes = f"{HOSTILE}\n{HOSTILE}"
        for suspect in job.suspects:
            suspect.note = suspect.kind = HOSTILE
        if job.comparison:
            job.comparison.other = HOSTILE
    return results


def saved(results, path):
    path.write_text(results if isinstance(results, str) else results.to_json())
    return path


def document():
    return json.loads(NEWEST.read_text())
