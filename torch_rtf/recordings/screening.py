"""Keeping items with NaN or infinite samples from spoiling the rest of a batch."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor

from torch_rtf.recordings.channel_selection import ChannelSelection, select_channels
from torch_rtf.recordings.recording import Recording


class Screened(NamedTuple):
    recording: Recording  #: with the broken items silenced
    selection: ChannelSelection
    is_broken: Tensor  #: ``(item,)``


class _Silenced:
    def __init__(self, recording: Recording, is_broken: Tensor) -> None:
        self.samples, self._recording, self._is_broken = recording.samples, recording, is_broken

    def read(self, start: int, stop: int) -> Tensor:
        return self._recording.read(start, stop).masked_fill(self._is_broken[:, None, None], 0)


def screened(recordings: Iterable[Recording], sample_rate: int) -> list[Screened]:
    """Judges each recording's channels. Broken items are a warning, or an error if all are."""
    groups = []
    for recording in recordings:
        selection = select_channels(recording, sample_rate)
        is_broken = ~selection.level.isfinite()
        if is_broken.any():
            recording = _Silenced(recording, is_broken)
            selection = select_channels(recording, sample_rate)
        groups.append(Screened(recording, selection, is_broken))
    flags = [flag for each in groups for flag in each.is_broken.tolist()]
    if flags and all(flags):
        raise ValueError("waveform holds NaN or infinite samples. Repair or cut them first.")
    if any(flags):
        message = f"{sum(flags)} of {len(flags)} items hold NaN or infinite samples and give NaN."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return groups
