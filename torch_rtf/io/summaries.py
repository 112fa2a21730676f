"""What a meeting's JSON summary tells of an earlier run: which files are its, and if it is done."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from torch_rtf.files import write_text
from torch_rtf.io.writing import is_result

# The RTTM and the summary round times to a millisecond.
_ROUNDING = 1.001e-3
_EXTRAS = ".cuts.jsonl", ".seglst.json"


def _earlier_summary(path: Path) -> dict[str, Any] | None:
    """Its content, if this is our summary of a meeting that can be made again."""
    try:
        content = json.loads(path.read_bytes())
        content["speakers"] = {k: float(each["seconds"]) for k, each in content["speakers"].items()}
        content["outputs"] = dict(content.get("outputs", {}))
        return content if "sample_rate" in content and not content.get("live") else None
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None


def _agrees(rttm: Path, speakers: dict[str, float]) -> bool:
    """Whether an RTTM is still as its summary says: one that was corrected is the user's."""
    durations: dict[str, list[float]] = {name: [] for name in speakers}
    try:
        for line in rttm.read_text("utf-8").splitlines():
            fields = line.split(" ")
            durations[fields[7]].append(float(fields[4]))
    except (OSError, ValueError, LookupError):
        return False
    return all(
        abs(sum(each) - speakers[name]) <= _ROUNDING * (1 + len(each)) / 2
        for name, each in durations.items()
    )


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.is_file() else ""


def _matching(folder: Path, pattern: str) -> list[tuple[Path, re.Match[str]]]:
    paths = folder.iterdir() if folder.is_dir() else ()
    return [(path, match) for path in paths if (match := re.fullmatch(pattern, path.name))]


def earlier_outputs(folder: Path, stem: str, *, overwrite: bool) -> set[Path]:
    """The files that an earlier run wrote under this stem, and that no one has edited since."""
    rttm, summary, picture = (folder / f"{stem}.{kind}" for kind in ("rttm", "json", "png"))
    content, found = _earlier_summary(summary), set()
    if content is not None:
        found = {summary, picture, *[rttm] * _agrees(rttm, content["speakers"])}
        extras = map(rttm.with_suffix, _EXTRAS)
        found |= {each for each in extras if content["outputs"].get(each.name) == _digest(each)}
    elif not overwrite:
        return found
    for path, track in _matching(folder, rf"{re.escape(stem)}\.([\w-]+)\.wav"):
        is_named = track[1] in (content or {}).get("speakers", ())
        if is_named or re.fullmatch(r"speaker\d+", track[1]):
            found |= {path} if is_result(path, or_untagged=content is not None) else set()
    clips = _matching(folder / stem, rf"{re.escape(stem)}-[\w-]+-\d{{6,}}_\d{{6,}}\.flac")
    return found | {path for path, _ in clips if is_result(path)}


def _amend(rttm: Path, key: str, entries: Mapping[str, Any]) -> None:
    content = json.loads((path := rttm.with_suffix(".json")).read_bytes())
    content[key] = content.get(key, {}) | entries
    write_text(path, json.dumps(content, indent=2) + "\n")


def note_output(rttm: Path, path: Path) -> None:
    """Records in a meeting's summary that this file, as it is now, belongs to it."""
    _amend(rttm, "outputs", {path.name: _digest(path)})


def fingerprint(settings: Mapping[str, Any], inputs: Iterable[Path]) -> str:
    """It changes with the settings, the release, and the input files' sizes and times."""
    files = [
        (str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in inputs if p.is_file()
    ]
    text = json.dumps([settings, files, version("torch_rtf")], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _extent(folder: Path, stem: str) -> dict[str, int]:
    """How many files a run has, and their size. The summary itself is still to change."""
    paths = earlier_outputs(folder, stem, overwrite=False) - {folder / f"{stem}.json"}
    sizes = [each.stat().st_size for each in paths if each.exists()]
    return {"files": len(sizes), "bytes": sum(sizes)}


def mark_done(folder: Path, stem: str, key: str) -> None:
    """Records that all of a meeting's files are written, from inputs with this fingerprint."""
    _amend(folder / f"{stem}.rttm", "done", {"fingerprint": key} | _extent(folder, stem))


def is_done(folder: Path, stem: str, key: str) -> bool:
    """Whether :func:`mark_done` was called with this fingerprint, and the files are still there."""
    done = (_earlier_summary(folder / f"{stem}.json") or {}).get("done")
    return done == {"fingerprint": key} | _extent(folder, stem)
