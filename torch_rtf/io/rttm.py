"""Who spoke when, in NIST's RTTM format."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from torch_rtf.files import write_text
from torch_rtf.io.tables import read_text
from torch_rtf.pipelines.meeting.records import Segment


def as_field(name: str) -> str:
    """Fields are separated by blanks, so none may hold one."""
    return re.sub(r"\s+", "_", name.strip()) or "_"


def read_rttm(path: Path, recording: str | None = None) -> list[Segment]:
    """The SPEAKER records. A file of several recordings needs the name of one."""
    recordings: dict[str, list[Segment]] = {}
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        fields = line.split(";;")[0].split()
        if "\t" in line and len(by_tabs := line.split(";;")[0].strip().split("\t")) >= 8:
            fields = [each.strip() for each in by_tabs]
        if not fields or fields[0].upper() != "SPEAKER":
            continue
        try:
            start, duration = (float(each.replace(",", ".")) for each in fields[3:5])
            if len(fields) > 10 and not fields[10].startswith("#"):
                raise ValueError("it has more than ten fields, so a name may hold a blank")
            if not (0 <= start < math.inf and 0 <= duration < math.inf):
                raise ValueError("a time is negative or not finite")
            recordings.setdefault(as_field(fields[1]), []).append(
                Segment(start, start + duration, fields[7])
            )
        except (ValueError, IndexError) as error:
            raise ValueError(
                f"Line {number} of {path} is not SPEAKER FILE 1 START DURATION <NA> <NA> NAME: "
                f"{error}."
            ) from None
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
