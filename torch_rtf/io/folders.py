"""Finding the recordings among files and folders, and giving each a name of its own."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from torch_rtf.files import AnyPath
from torch_rtf.io.reading import natural_order
from torch_rtf.io.writing import is_result

#: What counts as audio in a folder. A file that is named outright may have any suffix.
AUDIO_SUFFIXES = frozenset(
    f".{each}"
    for kind in (
        "wav wave bwf rf64 w64 aif aiff aifc caf au sph flac wv",
        "ogg oga opus mp3 m4a aac wma mka mp4 mov mkv webm 3gp",
    )
    for each in kind.split()
)


def audio_files_in(folder: AnyPath) -> list[Path]:
    """The audio files in a folder and those below it, in natural order, without hidden ones."""
    found = (
        path
        for path in Path(folder).rglob("*")
        if path.suffix.lower() in AUDIO_SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    return sorted(found, key=natural_order)


def _shared_stem(paths: list[Path]) -> str:
    """``talk.CH1.wav`` and ``talk.CH2.wav`` give ``talk``."""
    common = os.path.commonprefix([path.stem for path in paths])  # noqa: RUF071
    stem = re.sub(
        r"((^|[-_. ]+)(channel|chan|mic|ch))?[-_. ]*\d*$", "", common, count=1, flags=re.I
    )
    return stem or paths[0].absolute().parent.name or "recording"


def _microphone_sets(paths: list[Path]) -> list[list[Path]]:
    """Files of one folder belong together, unless their names fall into several numbered sets."""
    folders: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in paths:
        folders[path.parent][_shared_stem([path])].append(path)
    sets: list[list[Path]] = []
    for named in folders.values():
        if any(len(each) > 1 for each in named.values()):
            sets += named.values()
        else:
            sets.append([path for (path,) in named.values()])
    return sets


def _named(recordings: list[tuple[str, list[Path]]]) -> dict[str, list[Path]]:
    counts = Counter(stem.casefold() for stem, _ in recordings)
    taken = {stem for stem, count in counts.items() if count == 1}
    named = {}
    for stem, paths in recordings:
        if counts[stem.casefold()] > 1:
            stem = base = f"{paths[0].absolute().parent.name}-{stem}"
            number = 1
            while stem.casefold() in taken:
                stem = f"{base}-{(number := number + 1)}"
            taken.add(stem.casefold())
        named[stem] = paths
    return named


def find_recordings(
    inputs: AnyPath | Sequence[AnyPath], *, mic_files: bool = False
) -> dict[str, list[Path]]:
    """The recordings that files and folders hold, without the pipelines' earlier results.

    Args:
        inputs: Files, and folders that are searched at any depth.
        mic_files: Each file is a microphone. The files that are named make one recording. In a
            folder, so do those whose names differ only in a last number, or else all of them.

    Returns:
        Each recording's files for :class:`AudioFiles`, under a stem that no other has.
    """
    listed = [
        Path(each) for each in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    ]
    named = [each for each in dict.fromkeys(listed) if not each.is_dir()]
    # A shell's *.wav takes in the last run's results too.
    named = [each for each in named if not is_result(each)] or named
    found: list[Path] = []
    for folder in filter(Path.is_dir, listed):
        if not (inside := [each for each in audio_files_in(folder) if not is_result(each)]):
            raise FileNotFoundError(f"{folder} holds no recordings, such as WAV or FLAC files.")
        found += inside
    if not mic_files:
        return _named([(path.stem, [path]) for path in dict.fromkeys(named + found)])
    sets = [sorted(named, key=natural_order), *_microphone_sets(list(dict.fromkeys(found)))]
    return _named([(_shared_stem(paths), paths) for paths in sets if paths])
