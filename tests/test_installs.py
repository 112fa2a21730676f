"""Installed outside the checkout, into a folder that cannot be written to."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("hydra")

from tests.manifold.scene import patch, responses

ROOT = Path(__file__).parents[1]
run = partial(subprocess.run, check=True)


def pip(*words):
    run([sys.executable, "-m", "pip", "-q", *words, "--no-deps"])


def files_in(folder):
    return {
        str(p.relative_to(folder))
        for p in folder.glob("torch_rtf*/**/*.*")
        if "dist-info" not in str(p)
    }


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree as it is now."""
    folder = tmp_path_factory.mktemp("install") / "source"
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, folder, ignore=ignored)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for words in ["init", "-q"], ["add", "."], ["commit", "-qm", "All", "--no-gpg-sign"]:
        run([*git, *words], cwd=folder)
    return folder


@pytest.fixture(scope="module")
def site(source):
    pip("wheel", source, "-w", source.parent)
    (wheel,), folder = source.parent.glob("*.whl"), source.parent / "site"
    pip("install", wheel, "--no-compile", "--target", folder)
    run(["chmod", "-R", "a-w", folder])
    yield folder
    run(["chmod", "-R", "u+w", folder])


def python(site, *words, **environment):
    # Root writes anywhere unless it gives that right up.
    user = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    environment = os.environ | {"PYTHONPATH": site, "NUMBA_CACHE_DIR": ""} | environment
    run([*user, sys.executable, *words], env=environment)


def test_the_wheel_and_a_git_url_hold_every_file(source, site, tmp_path):
    pip("install", f"git+{source.as_uri()}", "--no-compile", "--target", tmp_path)
    (configs := tmp_path / "expected").mkdir()
    for name, folder in {"torch_rtf": "torch_rtf", "torch_rtf_conf": "conf"}.items():
        shutil.copytree(source / folder, configs / name)
    assert files_in(site) == files_in(tmp_path) == files_in(configs)


def test_the_commands_run_and_write_only_where_they_are_told(site, tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    np.savez("room.npz", rir=responses(patch(40)), fs=16_000)
    before = files_in(site)
    script = f"""
import torch_rtf
from torch_rtf.cli.main import run
assert torch_rtf.__file__.startswith({str(site)!r})
for line in (
    "demo",
    "enhance demo/array.wav -o out/clean.wav",
    "meeting demo/array.wav --array circle:6:0.08 -o out",
    "evaluate -o out/run room=measured room.responses=room.npz scenes=1",
):
    assert run(line.split()) == 0
"""
    python(site, "-c", script, XDG_CACHE_HOME=tmp_path / "cache")
    assert sorted(each.name for each in work.iterdir()) == ["demo", "out", "room.npz"]
    assert all(
        Path("out", each).exists() for each in ("clean.wav", "array.rttm", "run/report.html")
    )
    assert files_in(site) == before and any((tmp_path / "cache").rglob("*.nbc"))


def test_the_layers_run_where_nothing_can_be_cached(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = "import torch, torch_rtf; torch_rtf.PSD()(torch.ones(2, 3, 4, dtype=torch.cfloat))"
    python(site, "-c", script, HOME=site, XDG_CACHE_HOME=site)
