"""A job's results on disk: ``run.json``, and a line of ``rows.jsonl`` for each finished scene."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from torch_rtf.files import write_text

Row = dict[str, Any]

FORMAT_VERSION = 1
#: Options that change how the scenes are computed, but not what they are.
INCIDENTAL = ("batch_size", "device")
_PACKAGES = ("torch_rtf", "torch", "numba", "pyroomacoustics")


def flat(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested options under dotted names."""
    found: dict[str, Any] = {}
    for key, value in config.items():
        found |= (
            flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
        )
    return found


def read_run(folder: Path) -> tuple[dict[str, Any], dict[str, list[Row]]]:
    """The header, and each scene's rows. A last line that a kill cut short does not count."""
    try:
        header = json.loads((folder / "run.json").read_text("utf-8"))
        newest, _ = header["format_version"], header["config"].items()
        lines = (
            (folder / "rows.jsonl").read_bytes().split(b"\n")[:-1]
            if (folder / "rows.jsonl").exists()
            else []
        )
        scenes = (
            {each["scene"]: each["rows"] for each in map(json.loads, lines)}
            if newest <= FORMAT_VERSION
            else {}
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"The results in {folder} are damaged ({error}). Run that job afresh."
        ) from None
    if newest > FORMAT_VERSION:
        raise ValueError(
            f"The results in {folder} have format version {newest}. Upgrade torch_rtf."
        )
    return header, scenes


class Run:
    """Made by :func:`open_run`."""

    def __init__(self, folder: Path, finished: set[str], shard: int, shards: int) -> None:
        self.folder, self.finished, self._shard, self._shards = folder, finished, shard, shards

    def batches(self, names: Sequence[str], size: int) -> Iterator[list[int]]:
        """This shard's unfinished batches of indices. A restart forms the same batches again."""
        own = list(range(self._shard, len(names), self._shards))
        for start in range(0, len(own), size):
            if not self.finished.issuperset(names[each] for each in own[start : start + size]):
                yield own[start : start + size]

    def save(self, scene: str, rows: list[Row]) -> None:
        """A score that is not finite is stored as null."""
        if scene not in self.finished:
            rows = [
                {
                    k: None if isinstance(v, float) and not math.isfinite(v) else v
                    for k, v in row.items()
                }
                for row in rows
            ]
            with (self.folder / "rows.jsonl").open("a", encoding="utf-8", newline="") as file:
                file.write(json.dumps({"scene": scene, "rows": rows}) + "\n")
            self.finished.add(scene)


@contextmanager
def open_run(folder: Path, config: dict[str, Any]) -> Iterator[Run]:
    """Starts a run, or resumes the one that is there if it has the same options."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise ValueError(f"Another job is writing to {folder}. Name another folder.") from None
    with lock:
        finished: set[str] = set()
        if (folder / "run.json").exists():
            header, scenes = read_run(folder)
            old, new, finished = flat(header["config"]), flat(config), set(scenes)
            if changed := sorted(
                k for k in {*old, *new} - {*INCIDENTAL} if old.get(k) != new.get(k)
            ):
                raise ValueError(
                    f"{folder} holds a run with another {', '.join(changed)}. Name a new folder."
                )
            with (folder / "rows.jsonl").open("a+b") as file:
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
        elif (folder / "rows.jsonl").exists():
            raise ValueError(f"{folder} holds rows without their run.json. Name a new folder.")
        else:
            versions = {name: version(name) for name in _PACKAGES}
            header = {"format_version": FORMAT_VERSION, "config": config, "versions": versions}
            write_text(folder / "run.json", json.dumps(header, indent=2) + "\n")
        yield Run(folder, finished, config["shard"], config["shards"])
