"""Many recordings in one call: their names, and carrying on past a bad one."""

import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from torch_rtf.cli.arguments import Request
from torch_rtf.cli.errors import USER_ERRORS, about, report
from torch_rtf.io.reading import natural_order

Recordings = dict[str, list[Path]]


def _shared_stem(paths: list[Path]) -> str:
    """``talk.CH1.wav`` and ``talk.CH2.wav`` give ``talk``."""
    common = os.path.commonprefix([path.stem for path in paths])  # noqa: RUF071
    stem = re.sub(
        r"((^|[-_. ]+)(channel|chan|mic|ch))?[-_. ]*\d*$", "", common, count=1, flags=re.I
    )
    return stem or paths[0].absolute().parent.name or "recording"


def recordings_of(request: Request) -> Recordings:
    """Each recording's files, under a stem of its own."""
    paths = list(dict.fromkeys(request.inputs))
    if request.mic_files:
        return {_shared_stem(paths): sorted(paths, key=natural_order)}
    counts = Counter(path.stem.casefold() for path in paths)
    taken = {stem for stem, count in counts.items() if count == 1}
    recordings = {}
    for path in paths:
        stem = path.stem
        if counts[stem.casefold()] > 1:
            stem = base = f"{path.absolute().parent.name}-{stem}"
            number = 1
            while stem.casefold() in taken:
                stem = f"{base}-{(number := number + 1)}"
            taken.add(stem.casefold())
        recordings[stem] = [path]
    return recordings


def for_each(recordings: Recordings, process: Callable[[str, list[Path]], None]) -> int:
    """Returns the exit status."""
    failed = 0
    for stem, paths in recordings.items():
        try:
            with about(paths[0]):
                process(stem, paths)
        except USER_ERRORS as error:
            report(error)
            failed += 1
    if failed and len(recordings) > 1:
        report(f"{failed} of {len(recordings)} recordings failed.")
    return int(failed > 0)


def progress_bar(name: str, seconds: float | None) -> tqdm:
    """Counts seconds of audio. It shows only on a terminal."""
    layout = (
        "{l_bar}{bar}| {n:.0f} of {total:.0f} s [{elapsed}<{remaining}]"
        if seconds
        else "{desc}: {n:.0f} s"
    )
    return tqdm(desc=name, total=seconds, bar_format=layout, disable=None, leave=False)
