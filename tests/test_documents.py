"""The manual's examples and the notebooks run, and the wheel works by itself."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("hydra")

from torch_rtf.cli.arguments import config_package, parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_commands_parse(page):
    from hydra import compose, initialize_config_module

    text, names = page.read_text("utf-8"), {}
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, names)
    for line in re.findall(r"^ *torch-rtf (.*)", text, re.MULTILINE):
        request = parse(shlex.split(line, comments=True))
        if not (request.multirun or request.config_dir):
            with initialize_config_module(config_package(request.command), version_base="1.3"):
                compose(request.command, request.overrides)
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([\w./-]+)\)", text))


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks_run_and_show_plots_and_audio(path, tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    shown = str(nbclient.execute(nbformat.read(path, 4), cwd=tmp_path))
    assert "image/png" in shown and "<audio" in shown


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "demo")
    )
    install = "-m", "pip", "install", "-q", "--no-deps", "--target", site, source
    subprocess.run([sys.executable, *install], check=True)
    for kept in (*ROOT.glob("conf/**/*.yaml"), *ROOT.glob("torch_rtf/**/*.py")):
        assert (
            site
            / str(kept.relative_to(ROOT)).replace("conf", "torch_rtf_conf", kept.suffix == ".yaml")
        ).exists()
    environment = os.environ | {"PYTHONPATH": str(site), "TORCH_RTF_BACKEND": "torch"}
    subprocess.run(
        [sys.executable, "-m", "torch_rtf", "demo"], cwd=tmp_path, env=environment, check=True
    )
    assert (tmp_path / "demo" / "enhanced.wav").exists()
