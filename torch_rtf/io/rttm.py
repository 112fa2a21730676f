"""Who spoke when, in NIST's RTTM format."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from torch_rtf.diarization.segments import Segment
from torch_rtf.files import read_text, write_text

_OTHER_TYPES = {
    "SPKR-INFO",
    "SEGMENT",
    "NOSCORE",
    "NO_RT_METADATA",
    "LEXEME",
    "NON-LEX",
    "NON-SPEECH",
    "FILLER",
    "EDIT",
    "IP",
    "SU",
    "CB",
    "A/P",
}
_ABSENT = re.compile("<NA>", re.IGNORECASE)
# What may follow the name: a confidence and a look-ahead time.
_SCORE = re.compile(r"<?NA>?|[-+.,\de]+", re.IGNORECASE)


def as_field(name: str) -> str:
    """Fields are separated by blanks, so none may hold one."""
    return re.sub(r"\s+", "_", name.strip()) or "_"


def _fields(line: str) -> list[str]:
    """Between tabs, a field may hold blanks."""
    # Files that were joined together have a byte-order mark at each one's start.
    line = re.split(r"^\s*[;#%]|;;|\s#", line.lstrip("\ufeff"))[0].strip()
    by_tabs = [each.strip() for each in re.split(r"\t+", line)]
    return by_tabs if len(by_tabs) >= 8 else line.split()


def _segment(fields: list[str]) -> Segment:
    if fields[0].upper() != "SPEAKER":
        raise ValueError(f"{fields[0][:20]!r} is no type of record. Start a comment with ;;")
    if len(fields) < 8:
        raise ValueError(f"it has only {len(fields)} fields")
    is_shifted = len(fields) > 10 or not all(map(_SCORE.fullmatch, fields[8:]))
    if is_shifted or _ABSENT.fullmatch(fields[7]):
        raise ValueError("the speaker is not in the eighth field alone, so a name may hold a blank")
    start, duration = (float(each.replace(",", ".")) for each in fields[3:5])
    if not (start >= 0 and duration >= 0 and start + duration < math.inf):
        raise ValueError("a time is negative or not finite")
    return Segment(start, start + duration, fields[7])


def read_rttm(path: Path, recording: str | None = None) -> list[Segment]:
    """The SPEAKER records. A file of several recordings needs the name of one."""
    recordings: dict[str, list[Segment]] = {}
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if not (fields := _fields(line)) or fields[0].upper() in _OTHER_TYPES:
            continue
        try:
            segment = _segment(fields)
        except ValueError as error:
            raise ValueError(
                f"Line {number} of {path} is not SPEAKER FILE 1 START DURATION <NA> <NA> NAME: "
                f"{error}."
            ) from None
        recordings.setdefault(as_field(fields[1]), []).append(segment)
    if not recordings:
        raise ValueError(f"{path} holds no SPEAKER records.")
    name = as_field(recording or "")
    # Corpora add the microphone to a recording's name, as in ES2004a.Array1.
    matches = [each for each in recordings if re.match(rf"{re.escape(each)}($|[-_.])", name)]
    if len(recordings) > 1 and not matches:
        listed = ", ".join(list(recordings)[:5])
        raise ValueError(f"{path} describes several recordings ({listed}), and none is {name}.")
    return recordings[max(matches or recordings, key=len)]


def write_rttm(path: Path, recording: str, segments: Iterable[Segment]) -> None:
    lines = (
        f"SPEAKER {as_field(recording)} 1 {start:.3f} {end - start:.3f} <NA> <NA> "
        f"{as_field(name)} <NA> <NA>\n"
        for start, end, name in sorted(segments)
    )
    write_text(path, "".join(lines))
