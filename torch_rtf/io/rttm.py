"""Who spoke when, in NIST's RTTM format."""

import math
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from torch_rtf.diarization.segments import Segment
from torch_rtf.files import AnyPath, read_text, write_text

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
# Tools that pad each turn let the first one start before 0, by less than these seconds.
_MOST_PADDING = 1.0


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
    if not (start > -_MOST_PADDING and duration >= 0 and start + duration < math.inf):
        raise ValueError("a time is negative or not finite")
    return Segment(max(0.0, start), start + duration, fields[7])


def _recordings(path: Path) -> dict[str, list[Segment]]:
    recordings: dict[str, list[Segment]] = {}
    lines = enumerate(map(_fields, read_text(path).splitlines()), start=1)
    records = [(number, fields) for number, fields in lines if fields]
    for number, fields in records:
        if fields[0].upper() in _OTHER_TYPES:
            continue
        try:
            segment = _segment(fields)
        except ValueError as error:
            raise ValueError(
                f"Line {number} of {path} is not SPEAKER FILE 1 START DURATION <NA> <NA> NAME: "
                f"{error}."
            ) from None
        recordings.setdefault(as_field(fields[1]), []).append(segment)
    if records and not recordings:
        raise ValueError(f"{path} holds no SPEAKER records, only other types.")
    return {
        name: [each for each in dict.fromkeys(turns) if each.end > each.start]
        for name, turns in recordings.items()
    }


def _plain(name: str) -> str:
    """Without a folder, an audio suffix or letter case."""
    return re.sub(r".*[/\\]|\.(wav|flac|sph|mp3|ogg|m4a)$", "", name.casefold())


def _extends(longer: str, shorter: str) -> bool:
    """As ES2004a.Array1 does ES2004a. A bare number, as in talk_2, makes it another recording."""
    return bool(re.match(rf"{re.escape(shorter)}[-_.].*[^\W\d_]", longer))


def _names_for(recording: str, names: Iterable[str]) -> list[str]:
    """Those that fit best. Corpora add the microphone to either name."""
    plain, own = {each: _plain(each) for each in names}, _plain(recording)
    if recording in plain:
        return [recording]
    shorter = [name for name, each in plain.items() if each == own or _extends(own, each)]
    longest = max((len(plain[name]) for name in shorter), default=0)
    return [name for name in shorter if len(plain[name]) == longest] or [
        name for name, each in plain.items() if _extends(each, own)
    ]


def _turns(path: Path, recording: str | None, *, may_differ: bool) -> list[Segment]:
    if not (recordings := _recordings(path)):
        return []
    found = list(recordings) if recording is None else _names_for(as_field(recording), recordings)
    if len(found) == 1:
        return recordings[found[0]]
    listed = ", ".join((found or list(recordings))[:5])
    if found:
        which = "" if recording is None else f" that could be {recording}"
        raise ValueError(f"{path} describes several recordings{which} ({listed}). Keep only one.")
    if len(recordings) == 1 and may_differ:
        message = f"{path} describes {listed}, but its turns are taken for {recording}."
        warnings.warn(message, stacklevel=3)
        return recordings[listed]
    several = "several recordings" if len(recordings) > 1 else "one recording"
    raise ValueError(
        f"{path} describes {several} ({listed}), and none is {recording}. "
        "Give the audio file the name in the second field."
    )


def read_rttm(path: AnyPath, recording: str | None = None) -> list[Segment]:
    """Who speaks when, from an RTTM file's SPEAKER records.

    Args:
        path: An empty file means that nobody speaks.
        recording: The audio's name, which a file of several recordings needs. A file of one
            recording with another name is taken, with a warning.

    Returns:
        The segments in the file's order, without repeated or empty ones.
    """
    return _turns(Path(path), recording, may_differ=True)


def read_rttm_of(path: AnyPath, recording: str) -> list[Segment]:
    """As :func:`read_rttm`, for one of several recordings: a file that lacks it is refused."""
    return _turns(Path(path), recording, may_differ=False)


def write_rttm(path: AnyPath, recording: str, segments: Iterable[Segment]) -> None:
    """Writes a SPEAKER record for each segment, in the order of time, to the millisecond.

    Args:
        path: The file appears whole or not at all.
        recording: The audio's name. Blanks in it, or in a speaker's name, become ``_``.
        segments: ``(start, end, speaker)``, in seconds.
    """
    lines = (
        f"SPEAKER {as_field(recording)} 1 {start:.3f} {end - start:.3f} <NA> <NA> "
        f"{as_field(name)} <NA> <NA>\n"
        for start, end, name in sorted(segments)
    )
    write_text(Path(path), "".join(lines))
