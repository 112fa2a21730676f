"""A meeting's files: an RTTM, a track for each speaker, and a summary."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_rtf.checks import check_sample_rate
from torch_rtf.diarization.segments import Meeting, Segment, Speaker
from torch_rtf.files import AnyPath, check_folder, check_target, write_text
from torch_rtf.io.rttm import write_rttm
from torch_rtf.io.writing import audio_writer, is_result, not_ours

Append = Callable[[Tensor], None]

_SILENCE_AT_ONCE = 1 << 20
# The RTTM and the summary round times to a millisecond.
_ROUNDING = 1.001e-3


class MeetingSummary(NamedTuple):
    """What was written. Speakers have the names that their files have."""

    rttm: Path
    segments: list[Segment]
    speakers: list[Speaker]
    seconds: float


class MeetingWriter:
    """Takes a meeting in consecutive parts. ``open_track`` opens the file that it is given."""

    def __init__(
        self,
        folder: Path,
        stem: str,
        sample_rate: int,
        stack: ExitStack,
        open_track: Callable[[Path], AbstractContextManager[Append]],
    ) -> None:
        self._folder, self._stem, self._rate = folder, stem, sample_rate
        self._stack, self._open_track = stack, open_track
        self._names: dict[str, str] = {}
        self._tracks: list[Append] = []
        self._segments: list[Segment] = []
        self._speakers: list[Speaker] = []
        self.samples = 0

    def _safe(self, name: str) -> str:
        """A speaker's name becomes part of a file name, so it must be plain, short and its own."""
        safe = re.sub(r"[^\w-]", "_", name)[:40] or "_"
        while safe.casefold() in map(str.casefold, self._names.values()):
            safe += "_"
        return safe

    def add(self, part: Meeting) -> None:
        self._segments += part.segments
        for speaker in part.speakers[len(self._tracks) :]:
            name = self._safe(speaker.name)
            track = self._open_track(self._folder / f"{self._stem}.{name}.wav")
            self._tracks.append(self._stack.enter_context(track))
            self._names[speaker.name] = name
            self._speakers.append(speaker)
            for first in range(0, self.samples, _SILENCE_AT_ONCE):
                self._tracks[-1](torch.zeros(min(_SILENCE_AT_ONCE, self.samples - first)))
        self._speakers = list(part.speakers)
        for append, samples in zip(self._tracks, part.tracks, strict=True):
            append(samples)
        self.samples += part.tracks.shape[-1]

    def describe(
        self, samples: int | None, still_open: Iterable[Segment] = (), **notes: Any
    ) -> MeetingSummary:
        """Write the RTTM and the summary, for the speakers who have a track."""
        names, seconds = self._names, (samples or self.samples) / self._rate
        turns = sorted([*self._segments, *still_open])
        segments = [s._replace(speaker=names[s.speaker]) for s in turns if s.speaker in names]
        speakers = [each._replace(name=names[each.name]) for each in self._speakers]
        details = {
            name: {
                "azimuth": azimuth,
                "position": position,
                "seconds": round(sum(s.end - s.start for s in segments if s.speaker == name), 3),
            }
            for name, azimuth, position in speakers
        }
        summary = {"speakers": details, "seconds": seconds, "sample_rate": self._rate, **notes}
        write_rttm(rttm := self._folder / f"{self._stem}.rttm", self._stem, segments)
        write_text(rttm.with_suffix(".json"), json.dumps(summary, indent=2) + "\n")
        return MeetingSummary(rttm, segments, speakers, seconds)


def _earlier_speakers(summary: Path) -> dict[str, float] | None:
    """Each one's seconds, if this is our summary of a meeting that can be made again."""
    try:
        content = json.loads(summary.read_bytes())
        seconds = {name: float(each["seconds"]) for name, each in content["speakers"].items()}
        return seconds if "sample_rate" in content and not content.get("live") else None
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


def _earlier_outputs(folder: Path, stem: str, *, overwrite: bool) -> set[Path]:
    """The files that an earlier run wrote under this stem."""
    rttm, summary, picture = (folder / f"{stem}.{kind}" for kind in ("rttm", "json", "png"))
    speakers = _earlier_speakers(summary)
    if speakers is None and not overwrite:
        return set()
    found = {summary, picture} if speakers is not None else set()
    if speakers is not None and _agrees(rttm, speakers):
        found.add(rttm)
    for path in folder.iterdir() if folder.is_dir() else ():
        if track := re.fullmatch(rf"{re.escape(stem)}\.([\w-]+)\.wav", path.name):
            is_named = track[1] in (speakers or ()) or re.fullmatch(r"speaker\d+", track[1])
            if is_named and is_result(path, or_untagged=speakers is not None):
                found.add(path)
    return found


def write_meeting(
    folder: AnyPath,
    meeting: Meeting | Iterable[Meeting],
    sample_rate: int,
    *,
    stem: str = "meeting",
    samples: int | None = None,
    overwrite: bool = False,
    keep: Iterable[AnyPath] = (),
    progress: Callable[[float], object] = lambda _: None,
) -> MeetingSummary:
    """Write ``STEM.rttm``, ``STEM.json`` and a ``STEM.SPEAKER.wav`` for each speaker.

    An earlier run's files of that stem are replaced or removed, so that they match the RTTM. Any
    other file in the way is a ``FileExistsError``, as is a live meeting or a corrected RTTM.

    Args:
        folder: It is made if it is missing.
        meeting: What a ``MeetingSeparator`` returns, or the parts that its ``stream`` yields.
        sample_rate: In Hz.
        stem: Starts each file's name, and names the recording in the RTTM.
        samples: The recording's length, which parts without any speaker do not tell.
        overwrite: Also replace files that are not an earlier run's.
        keep: Files that are never replaced, such as the inputs.
        progress: Called with the seconds of each part that is written.

    Returns:
        The RTTM's path, the segments, the speakers and the length in seconds. In speakers' names,
        characters other than letters, digits and ``-`` have become ``_``.
    """
    place, rate, kept = Path(folder), check_sample_rate(sample_rate), [*map(Path, keep)]
    check_folder(place)
    if not stem or Path(stem).name != stem:
        raise ValueError(f"stem must be the start of a file's name, not {stem!r}.")
    earlier, written = _earlier_outputs(place, stem, overwrite=overwrite), set()

    def claim(path: Path) -> Path:
        check_target(path, kept)
        if path.exists() and not (overwrite or path in earlier):
            raise not_ours(path)
        written.add(path)
        return path

    def open_track(path: Path) -> AbstractContextManager[Append]:
        return audio_writer(claim(path), rate, samples=samples, is_result=True)

    claim(place / f"{stem}.rttm")
    claim(place / f"{stem}.json")
    with ExitStack() as stack:
        writer = MeetingWriter(place, stem, rate, stack, open_track)
        for part in [meeting] if isinstance(meeting, Meeting) else meeting:
            writer.add(part)
            progress(part.tracks.shape[-1] / rate)
    summary = writer.describe(samples)
    for stale in filter(Path.exists, earlier - written):
        # Where letter case does not count, an old name may be a new file's.
        if not any(each.exists() and stale.samefile(each) for each in (*written, *kept)):
            stale.unlink()
    return summary
