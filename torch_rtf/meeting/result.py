"""What separating a meeting gives."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Self

from torch import Tensor

from torch_rtf.diarization.segments import Diarization, Direction, Segment, Speaker


class _Parts(NamedTuple):
    segments: list[Segment]
    tracks: Tensor
    speakers: list[Speaker]


class Meeting(_Parts):
    """Who spoke when, and a track for each. A stream gives it in parts.

    It unpacks as ``segments, tracks, speakers``.

    Attributes:
        segments: The turns.
        tracks: ``(speaker, sample)``, in the order of ``speakers``.
        speakers: Their names and places.
        told_by: How speakers were told apart: ``"place"``, ``"voice"``, or ``"given"`` turns.
        directions: For each speaker's name, their azimuth over time. It is empty without azimuths.
    """

    told_by: str = "place"
    directions: Mapping[str, list[Direction]] = MappingProxyType({})

    @classmethod
    def of(cls, found: Diarization, tracks: Tensor) -> Self:
        """A diarization's turns and speakers, with ``(speaker, sample)`` tracks."""
        made = cls(found.segments, tracks, found.speakers)
        made.told_by, made.directions = found.told_by, found.directions
        return made

    @classmethod
    def joined(cls, parts: Sequence["Meeting"], *, like: Tensor | None = None) -> Self:
        """A stream's consecutive parts as one. Speakers who are found later are silent before.

        Args:
            parts: At least one.
            like: The recording, whose length and dtype the tracks then have.
        """
        last, start = parts[-1], 0
        length = sum(each.tracks.shape[-1] for each in parts) if like is None else like.shape[-1]
        tracks = (last.tracks if like is None else like).new_zeros(len(last.speakers), length)
        for _, own, _ in parts:
            tracks[: len(own), start : start + own.shape[-1]] = own
            start += own.shape[-1]
        directions: dict[str, list[Direction]] = {}
        for name, spans in (pair for part in parts for pair in part.directions.items()):
            directions.setdefault(name, []).extend(spans)
        made = cls(sorted(turn for part in parts for turn in part.segments), tracks, last.speakers)
        made.told_by, made.directions = last.told_by, directions
        return made
