"""The manual's examples and the notebooks run."""

import re
import shlex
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
