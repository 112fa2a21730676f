"""A job's results on disk: ``run.json``, and a line of ``rows.jsonl`` for each finished scene.

Times go to ``times.jsonl``, so that the rows depend on the data alone. A scene that is scored again
gets another line, and the last one counts.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from torch_rtf.files import write_text

Row = dict[str, Any]

#: Version 2 has rows without an input SNR, and the overrides that a job was given.
FORMAT_VERSION = 2
#: Options that change how the scenes are computed, but not what they are.
INCIDENTAL = ("batch_size", "device")
_PACKAGES = ("torch_rtf", "torch", "numba", "pyroomacoustics")


class Results(NamedTuple):
    folder: Path
    config: dict[str, Any]  #: under dotted names
    overrides: dict[str, str]  #: the options as they were typed, under their Hydra names
    scenes: dict[str, dict[str, Any]]  #: ``rows``, and perhaps the ``stamp`` of the scene's files
    times: dict[str, dict[str, Any]]  #: the method's ``seconds``, and those of the ``audio``


def flat(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested options under dotted names."""
    found: dict[str, Any] = {}
    for key, value in config.items():
        found |= (
            flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
        )
    return found


def _by_scene(path: Path) -> dict[str, dict[str, Any]]:
    """A last line that a kill cut short does not count."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return {each["scene"]: each for each in map(json.loads, lines)}


def read_run(folder: Path) -> Results:
    try:
        header = json.loads((folder / "run.json").read_text("utf-8"))
        if (newest := header["format_version"]) <= FORMAT_VERSION:
            lines = (_by_scene(folder / name) for name in ("rows.jsonl", "times.jsonl"))
            return Results(folder, flat(header["config"]), header.get("overrides", {}), *lines)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"The results in {folder} are damaged ({error}). Run that job afresh."
        ) from None
    raise ValueError(f"The results in {folder} have format version {newest}. Upgrade torch_rtf.")


class Run:
    """Made by :func:`open_run`."""

    def __init__(self, folder: Path, scenes: dict[str, Any], shard: int, shards: int) -> None:
        self.folder, self.scenes, self.shard = folder, scenes, slice(shard, None, shards)

    def is_finished(self, scene: str, stamp: str | None = None) -> bool:
        """Whether it was scored, from files with this stamp."""
        line = self.scenes.get(scene)
        return bool(line and line.get("stamp") == stamp and "error" not in line["rows"][-1])

    @property
    def failures(self) -> dict[str, str]:
        """Why each scene that could not be scored was not."""
        rows = {scene: line["rows"][-1] for scene, line in self.scenes.items()}
        return {scene: row["error"] for scene, row in rows.items() if "error" in row}

    def batches(self, names: Sequence[str], size: int) -> Iterator[list[int]]:
        """This shard's unfinished batches of indices. A restart forms the same batches again."""
        own = list(range(len(names))[self.shard])
        for start in range(0, len(own), size):
            if not all(self.is_finished(names[each]) for each in own[start : start + size]):
                yield own[start : start + size]

    def _append(self, name: str, line: dict[str, Any]) -> None:
        with (self.folder / name).open("a", encoding="utf-8", newline="") as file:
            file.write(json.dumps(line) + "\n")

    def save(self, scene: str, rows: list[Row], stamp: str | None = None, **times: float) -> None:
        """A score that is not finite is stored as null."""
        rows = [
            {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in r.items()}
            for r in rows
        ]
        line = {"scene": scene, "rows": rows} | ({"stamp": stamp} if stamp else {})
        if not self.is_finished(scene, stamp) and line != self.scenes.get(scene):
            self._append("times.jsonl", {"scene": scene, **times})
            self._append("rows.jsonl", line)
            self.scenes[scene] = line


def _resumed(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    stored, new = read_run(folder), flat(config)
    keys = {*stored.config, *new} - {*INCIDENTAL}
    if changed := sorted(key for key in keys if stored.config.get(key) != new.get(key)):
        raise ValueError(
            f"{folder} holds a run with another {', '.join(changed)}. Name a new folder."
        )
    for name in "rows.jsonl", "times.jsonl":
        with (folder / name).open("a+b") as file:
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)
    return stored.scenes


@contextmanager
def open_run(
    folder: Path, config: dict[str, Any], overrides: Mapping[str, str] | None = None
) -> Iterator[Run]:
    """Starts a run, or resumes the one that is there if it has the same options."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise ValueError(f"Another job is writing to {folder}. Name another folder.") from None
    with lock:
        scenes = {}
        if (folder / "run.json").exists():
            scenes = _resumed(folder, config)
        elif (folder / "rows.jsonl").exists():
            raise ValueError(f"{folder} holds rows without their run.json. Name a new folder.")
        else:
            header = {
                "format_version": FORMAT_VERSION,
                "config": config,
                "overrides": dict(overrides or {}),
                "versions": {name: version(name) for name in _PACKAGES},
            }
            write_text(folder / "run.json", json.dumps(header, indent=2) + "\n")
        yield Run(folder, scenes, config.get("shard", 0), config.get("shards", 1))
