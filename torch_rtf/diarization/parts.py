"""What the stages of one diarizer share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torch_rtf.diarization.bearings import Locator
from torch_rtf.diarization.config import DiarizationConfig
from torch_rtf.diarization.frames import Frames
from torch_rtf.diarization.segments import Speaker
from torch_rtf.mixture.salience import Band

#: From a ``(sample,)`` waveform of one talker and its sample rate, to a vector.
Embedding = Callable[[Tensor, int], Tensor]
# The cost grows with the square of the channels, and more of them tell talkers no better apart.
_MOST_CHANNELS = 16


class Parts(NamedTuple):
    config: DiarizationConfig
    frames: Frames
    band: Band
    locator: Locator | None  #: where there is a dictionary
    speakers: int | None
    seats: list[int] | None  #: positions of the dictionary
    voices: Embedding | None


def thinned(channels: Sequence[int]) -> list[int]:
    """Those that are used, spread evenly over a large array."""
    count = min(len(channels), _MOST_CHANNELS)
    return [channels[index * len(channels) // count] for index in range(count)]


def speaker_at(name: str, azimuth: float, position: int) -> Speaker:
    """NaN and -1 stand for what is not known."""
    return Speaker(
        name, None if np.isnan(azimuth) else float(azimuth), None if position < 0 else int(position)
    )
