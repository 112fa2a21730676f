"""Writing a file whole or not at all, and never over an input."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def check_target(target: Path, inputs: Iterable[Path] = ()) -> None:
    if not target.exists():
        return
    if not target.is_file():
        raise ValueError(f"{target} is not a regular file. Name another output.")
    if any(each.exists() and target.samefile(each) for each in inputs):
        raise ValueError(f"The output {target} is also an input. Name another output.")


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A hidden name on the target's file system, whose file is gone afterwards."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def written_whole(target: Path) -> Iterator[Path]:
    """A path to write to. It takes the target's place only if the block succeeds."""
    check_target(target)
    target = target.resolve()
    with scratch_beside(target) as scratch:
        yield scratch
        scratch.replace(target)


def write_text(target: Path, text: str) -> None:
    with written_whole(target) as scratch:
        scratch.write_text(text, "utf-8", "backslashreplace", newline="")
