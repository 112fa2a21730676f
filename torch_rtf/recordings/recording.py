"""Recordings that are read a stretch at a time, so that they need not fit in memory."""

from typing import Protocol

from torch import Tensor
from torch.nn.functional import pad


class Recording(Protocol):
    @property
    def samples(self) -> int: ...

    def read(self, start: int, stop: int) -> Tensor:
        """``(item, channel, sample)``, for ``0 <= start < stop <= samples``."""
        ...


class InMemory:
    def __init__(self, waveform: Tensor) -> None:
        self.samples = waveform.shape[-1]
        self._waveform = waveform

    def read(self, start: int, stop: int) -> Tensor:
        return self._waveform[..., start:stop]


def read_padded(recording: Recording, start: int, stop: int) -> Tensor:
    """Zeros stand for whatever lies outside the recording."""
    inside = recording.read(max(start, 0), min(stop, recording.samples))
    return pad(inside, (max(-start, 0), max(stop - recording.samples, 0)))
