"""What a meeting's analysis returns."""

from typing import NamedTuple

from torch import Tensor


class Segment(NamedTuple):
    """One turn of one speaker, from ``start`` to ``end`` in seconds."""

    start: float  #: seconds
    end: float
    speaker: str


class Speaker(NamedTuple):
    """One talker of a meeting, and their seat."""

    name: str
    azimuth: float | None  #: degrees, where the dictionary knows its positions
    position: int  #: the index of the seat's position in the dictionary


class Meeting(NamedTuple):
    """Who spoke when, and a track for each. A stream gives it in parts."""

    segments: list[Segment]
    tracks: Tensor  #: ``(speaker, sample)``, in the order of ``speakers``
    speakers: list[Speaker]


def name_of(index: int) -> str:
    """The name of the speaker who was found at this index, counted from 0."""
    return f"speaker{index + 1}"
