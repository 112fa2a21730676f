"""What a meeting's analysis returns."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


class Segment(NamedTuple):
    """One turn of one speaker, from ``start`` to ``end`` in seconds."""

    start: float  #: seconds
    end: float
    speaker: str


class Speaker(NamedTuple):
    """One talker of a meeting, and their seat."""

    name: str
    azimuth: float | None  #: degrees, where a dictionary that fits knows its positions
    position: int | None  #: the index of the nearest position, where there is a dictionary


class Direction(NamedTuple):
    """Where a speaker is from ``start`` to ``end`` in seconds."""

    start: float
    end: float
    azimuth: float  #: degrees


class Diarization(NamedTuple):
    """Who spoke when, and where. A stream gives it in parts."""

    segments: list[Segment]
    speakers: list[Speaker]
    activity: Tensor  #: ``(speaker, frame)`` booleans, a frame for about each 16 ms
    told_by: str  #: ``"voice"`` if voices were compared, and else ``"place"``
    #: For each speaker's name, the segments cut wherever the talker moves. Empty without azimuths.
    directions: dict[str, list[Direction]]


def joined(parts: Sequence[Diarization]) -> Diarization:
    """Consecutive parts as one. Speakers who are found later are silent in earlier parts."""
    *_, last = parts
    activity = [pad(p.activity, (0, 0, 0, len(last.speakers) - len(p.speakers))) for p in parts]
    directions = {
        name: [each for part in parts for each in part.directions.get(name, ())]
        for name in last.directions
    }
    segments = sorted(each for part in parts for each in part.segments)
    return Diarization(segments, last.speakers, torch.cat(activity, 1), last.told_by, directions)


def name_of(index: int) -> str:
    """The name of the speaker who was found at this index, counted from 0."""
    return f"speaker{index + 1}"
