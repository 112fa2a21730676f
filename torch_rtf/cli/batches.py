"""Many recordings in one call, carrying on past a bad one."""

from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from torch_rtf.cli.errors import about, report


def for_each(recordings: dict[str, list[Path]], process: Callable[[str, list[Path]], None]) -> int:
    """Returns the exit status."""
    failed = 0
    for stem, paths in recordings.items():
        try:
            with about(paths[0]):
                process(stem, paths)
        except Exception as error:
            report(error)
            failed += 1
    if failed and len(recordings) > 1:
        report(f"{failed} of {len(recordings)} recordings failed.")
    return int(failed > 0)


def progress_bar(name: str, seconds: float) -> tqdm:
    """Counts seconds of audio. It shows only on a terminal."""
    layout = "{l_bar}{bar}| {n:.0f} of {total:.0f} s [{elapsed}<{remaining}]"
    return tqdm(desc=name, total=seconds, bar_format=layout, disable=None, leave=False)
