import shutil
from pathlib import Path

from torch_rtf.evaluation import cache


def test_a_key_follows_the_code(tmp_path, monkeypatch):
    shutil.copytree(Path(cache.__file__).parents[1] / "manifold", tmp_path / "manifold")
    before = cache.code_digest("manifold")
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "evaluation" / "cache.py"))
    assert cache.code_digest.__wrapped__("manifold") == before
    (tmp_path / "manifold" / "graph.py").write_text("LANDMARKS = 1")
    assert cache.code_digest.__wrapped__("manifold") != before
