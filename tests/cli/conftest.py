from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("hydra") else ["*"]


@pytest.fixture
def torch_rtf(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder. Gives the exit status and the error output."""
    from torch_rtf.cli.main import run

    monkeypatch.chdir(tmp_path)

    def call(*words):
        try:
            status = run([str(each) for each in words])
        except SystemExit as stop:
            status = stop.code
        return status, capsys.readouterr().err

    return call
