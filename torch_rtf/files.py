"""Reading small text files, and writing any file whole and never over an input."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from os import PathLike
from pathlib import Path

AnyPath = str | PathLike[str]

_MOST_BYTES = 32 << 20


def read_text(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist, or is not a file.")
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{path} is larger than the limit of {_MOST_BYTES >> 20} MB.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\N{MINUS SIGN}", "-")


def check_target(target: Path, inputs: Iterable[Path] = ()) -> None:
    if not target.exists():
        return
    if not target.is_file():
        raise ValueError(f"{target} is not a regular file. Name another output.")
    if any(each.exists() and target.samefile(each) for each in inputs):
        raise ValueError(f"The output {target} is also an input. Name another output.")


def check_folder(folder: Path) -> Path:
    if folder.is_file():
        raise ValueError(f"{folder} is a file. Name a folder for the outputs.")
    return folder


def free_stem(folder: Path, stem: str) -> str:
    """The first of ``stem``, ``stem-2``, ... with which no name in the folder starts."""
    names = [each.name for each in folder.iterdir()] if check_folder(folder).is_dir() else []
    taken = {name.partition(".")[0].casefold() for name in names}
    stems = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(each for each in stems if each.casefold() not in taken)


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
