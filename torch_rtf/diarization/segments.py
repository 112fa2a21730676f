"""What a meeting's analysis returns."""

from typing import NamedTuple

from torch import Tensor


class Segment(NamedTuple):
    start: float  #: seconds
    end: float
    speaker: str


class Speaker(NamedTuple):
    name: str
    azimuth: float | None  #: degrees, where the dictionary knows its positions
    position: int  #: the index of the seat's position in the dictionary


class Meeting(NamedTuple):
    segments: list[Segment]
    tracks: Tensor  #: ``(speaker, sample)``, in the order of ``speakers``
    speakers: list[Speaker]


def name_of(index: int) -> str:
    return f"speaker{index + 1}"
