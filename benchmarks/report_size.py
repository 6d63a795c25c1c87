"""How large the results of a million cases are, and how long their report takes.

No kernel runs. Drawn cases, with made-up outcomes, go through the tally of every built-in row. Each has a
random family of values and K, so that more cells of accuracy fill than in a real run.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from random import Random

from gemmcheck import tally
from gemmcheck.oracles.verdict import Measured, Verdict
from gemmcheck.outcome import Kind, Launched, Outcome
from gemmcheck.plan.leads import draw
from gemmcheck.properties.case import Case
from gemmcheck.properties.moves.resizing import mapped
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.properties.values.families import BOUNDED, families_of
from gemmcheck.reports.results import Job, Results, Status
from gemmcheck.run.check import tasks_for
from gemmcheck.settings import Settings
from gemmcheck.targets.builtin import PATHS, builtin_targets

MOST_MEGABYTES, MOST_SECONDS = 20, 10
_DRAWN, _DISTINCT = 100, 3000
_LAUNCHES = 200  # specialisations in each row, with a config of so many characters too


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report_size", description=__doc__)
    parser.add_argument("--cases", type=int, default=1_000_000)
    results = Results(_jobs(parser.parse_args(words).cases))
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "run.json")).write_text(results.to_json())
        command = [sys.executable, "-m", "gemmcheck", "report", str(file), "--out", folder, "--baseline", str(file)]
        started = time.perf_counter()
        subprocess.run([*command, "--atol", "1e-2", "--rtol", "1e-2"], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
        sizes = {path.name: path.stat().st_size / 1e6 for path in sorted(Path(folder).iterdir()) if path != file}
    print(f"{sum(job.cases for job in results.jobs):,} cases in {len(results.jobs)} rows")
    print(", ".join(f"{name} {size:.2f} MB" for name, size in sizes.items()))
    print(f"Reading them twice, comparing and writing every form took {seconds:.1f} s, in a new process.")
    return int(sizes["results.json"] > MOST_MEGABYTES or seconds > MOST_SECONDS)


def _jobs(cases: int) -> list[Job]:
    settings, random = Settings(device="cuda", profile="quick"), Random(0)
    jobs = [task.job() for op in PATHS for target in builtin_targets(op) for task in tasks_for(target, settings)]
    each = -(-cases // len(jobs))
    kinds = dict.fromkeys((job.op, job.dtype) for job in jobs)
    pools = {kind: _cases(*kind, settings, random, min(each, _DISTINCT)) for kind in kinds}
    for job in jobs:
        job.status, job.machine = Status.VERIFIED, {"device": "cuda", "card": "no card"}
        for case in islice(cycle(pools[job.op, job.dtype]), each):
            tally.record(job, case, _outcome(case, random))
    return jobs


def _cases(op: str, dtype: str, settings: Settings, random: Random, count: int) -> list[Case]:
    space = Space(op_named(op))
    drawn = islice(draw(space, dtype, settings.effort.extent, "0"), min(count, _DRAWN))
    families = families_of(space.op)
    return [
        replace(
            mapped(case, "k", lambda _: random.randint(1, 4 ** random.randint(1, 8))), values=random.choice(families)
        )
        for case in islice(cycle(drawn), count)
    ]


def _outcome(case: Case, random: Random) -> Outcome:
    def measured() -> Measured:
        ulps = [random.randrange(10_000) + 1 for _ in range(20 if case.out_format.itemsize == 4 else 8)]
        rms, bias, used, error, bound, most = (random.random() for _ in range(6))
        return Measured(sum(ulps), 1 + rms, bias, used, error * 1e-6, bound * 1e-4, most, ulps)

    launch = Launched("kernel", f"CONFIG={random.randrange(_LAUNCHES):0{_LAUNCHES}}", True, True)
    accuracy = (measured(), measured()) if case.values in BOUNDED and not case.empty else None
    return Outcome(Kind.PASS, verdict=Verdict(1000, 1000, exact_nonzero=1), launches=(launch,), accuracy=accuracy)


if __name__ == "__main__":
    sys.exit(main())
