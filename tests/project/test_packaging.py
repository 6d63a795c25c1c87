"""What a user gets from a wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PARTS = ("gemmcheck", "impl", "oracles", "properties", "reports")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with gemmcheck installed in it, by way of an sdist and then a wheel."""
    folder = tmp_path_factory.mktemp("packaging")
    for part in PARTS:
        shutil.copytree(ROOT / part, folder / part, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, folder)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=folder, check=True, capture_output=True)
    (wheel,) = (folder / "dist").glob("*.whl")
    install = ["pip", "install", "--no-index", "--no-deps", "--no-compile", "--target", folder / "site", wheel]
    subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
    return folder / "site"


def test_a_wheel_holds_every_file_under_one_name_and_runs_beside_a_users_own_impl(site, tmp_path):
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "gemmcheck"}
    for part in PARTS:
        home = site / "gemmcheck" / part.removeprefix("gemmcheck")
        files = [path for path in (ROOT / part).rglob("*.*") if path.is_file() and path.suffix != ".pyc"]
        assert [file for file in files if not (home / file.relative_to(ROOT / part)).exists()] == []

    (tmp_path / "impl.py").write_text("raise SystemExit('this is the impl of the user')")
    command = [sys.executable, site / "bin" / "gemmcheck", "verify", "mm", "--dtype=bf16", "--profile=quick"]
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [*command, "--device=cpu"], cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "VERIFIED: no fault in" in done.stdout
