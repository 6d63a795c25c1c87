"""Run the reproducer of each page in docs/findings. The exit status is 1 unless each fails as its page says."""

import argparse
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gemmcheck.engine.rows.script_runs import has_failed_its_check, raised_as

PAGES = Path(__file__).parents[2] / "docs" / "findings"
_SECONDS = 240


def script_of(page: Path) -> str:
    return page.read_text("utf-8").partition("```python\n")[2].partition("```")[0]


def fails_as_said(script: str, status: int, said: str) -> bool:
    """As its first line says."""
    kind, _, rest = script.partition("\n")[0].removeprefix("# ").partition(" in ")
    problem = rest.partition(": ")[2]
    if kind == "Exception":
        return raised_as(problem, said)
    if kind != "Crash":
        return has_failed_its_check(said)
    name = re.search(r"SIG[A-Z]+", problem)
    return status == -signal.Signals[name[0]] if name else problem.rpartition(": ")[2] in said


def confirm(page: Path) -> tuple[bool, str]:
    """Whether it fails as said, and its last words."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "repro.py").write_text(script := script_of(page), "utf-8")
        try:
            run = subprocess.run(
                [sys.executable, "repro.py"], cwd=folder, capture_output=True, errors="replace", timeout=_SECONDS
            )
        except subprocess.TimeoutExpired:
            return False, f"still running after {_SECONDS} s"
    said = (run.stdout + run.stderr).strip()
    errors = re.findall(r"^[\w.]*Error\b.*", said, re.MULTILINE) or said.splitlines() or [f"status {run.returncode}"]
    return fails_as_said(script, run.returncode, said), errors[-1][:120]


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.findings.scripts", description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], metavar="NAME", help="such as 'gems-*' (default: all)")
    names = parser.parse_args(words).names
    if not (pages := sorted({page for name in names for page in PAGES.glob("*.md") if page.match(f"{name}.md")})):
        parser.error(f"no page in {PAGES} matches")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(confirm, pages))
    for page, (confirmed, last) in zip(pages, results, strict=True):
        print(f"{'confirmed' if confirmed else 'NOT CONFIRMED':<14}{page.stem}: {last}")
    return int(not all(confirmed for confirmed, _ in results))


if __name__ == "__main__":
    sys.exit(main())
