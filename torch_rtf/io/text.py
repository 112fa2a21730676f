"""Small text files."""

from pathlib import Path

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
