import signal

import pytest

from gemmcheck.cli.main import main


@pytest.fixture
def report(monkeypatch, tmp_path, capsys):
    """Run `gemmcheck report` in this process, and return its status and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    return lambda *arguments: (main(["report", *map(str, arguments)]), "".join(capsys.readouterr()))
