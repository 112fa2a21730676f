"""Results kept on disk, which any number of jobs may share."""

import hashlib
import json
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from torch import Tensor

from torch_rtf import storage

Stored = TypeVar("Stored")


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "torch_rtf")
    return Path(os.environ.get("TORCH_RTF_CACHE") or usual)


def digest(*values: object) -> str:
    """Of plain values and tensors."""

    def plain(tensor: Tensor) -> object:
        return tensor.shape, hashlib.sha256(tensor.contiguous().numpy(force=True).data).hexdigest()

    return hashlib.sha256(json.dumps(values, sort_keys=True, default=plain).encode()).hexdigest()[
        :20
    ]


def cached(name: str, make: Callable[[Path], None], load: Callable[[Path], Stored]) -> Stored:
    """One job calls ``make`` while the others wait. A damaged entry is made again."""
    path = cache_folder() / f"{name}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        try:
            return load(path)
        except (FileNotFoundError, ValueError):
            make(path)
    return load(path)


def cached_tensor(name: str, compute: Callable[[], Tensor]) -> Tensor:
    return cached(
        name,
        lambda path: storage.save(path, "cached tensor", {"value": compute()}),
        lambda path: storage.load(path, "cached tensor")[0]["value"],
    )


@cache
def code_digest(*parts: str) -> str:
    """Of the source in these folders and modules of the package, so that a key follows the code."""
    root = Path(__file__).parents[1]
    paths = [p for part in parts for p in (*root.glob(f"{part}.py"), *root.glob(f"{part}/**/*.py"))]
    return digest([each.read_text("utf-8") for each in sorted(paths)])
