"""Who speaks when in an array's recording of a meeting."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from torch_rtf.checks import check_choice, check_integer, check_sample_rate, check_tensor
from torch_rtf.diarization.bearings import Locator, positions_of
from torch_rtf.diarization.config import DiarizationConfig
from torch_rtf.diarization.frames import Frames
from torch_rtf.diarization.offline import OfflineDiarizer
from torch_rtf.diarization.parts import Embedding, Parts
from torch_rtf.diarization.segments import Diarization, Segment
from torch_rtf.mixture.dictionary import SpatialDictionary
from torch_rtf.mixture.place_graph import MOST_PLACES
from torch_rtf.mixture.salience import Band
from torch_rtf.recordings.recording import InMemory, Recording
from torch_rtf.recordings.sections import SectionPlan, plan_sections

# More would be a waveform with its axes swapped.
_MOST_CHANNELS = 256


class Diarizer(nn.Module):
    """Diarization on a spatial dictionary that is learned from the meeting itself.

    Args:
        dictionary: The array's, which adds azimuths. Where it contradicts the recording, there is
            a warning and no azimuths. Another may be assigned.
        sample_rate: Of the recordings, in Hz. The default is the dictionary's.
        mode: ``"offline"`` for the best result, or ``"online"``, which is causal.
        speakers: How many there are, if that is known. Online, it is the most there can be.
        seats: Azimuths in degrees, or indices of positions if the dictionary has no azimuths. The
            speakers are then these seats, in this order, and talk from elsewhere is left out.
        voices: Offline, what links places by voice: a callable from a ``(sample,)`` waveform and
            its sample rate to a vector. ``"auto"`` takes the ``voices`` extra if it is installed,
            and ``None`` tells speakers by place alone.
        config: The thresholds.
    """

    def __init__(
        self,
        dictionary: SpatialDictionary | None = None,
        *,
        sample_rate: int | None = None,
        mode: str = "offline",
        speakers: int | None = None,
        seats: Sequence[float] | None = None,
        voices: Embedding | Literal["auto"] | None = "auto",
        config: DiarizationConfig | None = None,
    ) -> None:
        super().__init__()
        self.mode = check_choice("mode", mode, ("offline", "online"))
        if not isinstance(config, DiarizationConfig | None):
            raise TypeError(f"config must be a DiarizationConfig, not {type(config).__name__}.")
        if not (voices is None or callable(voices) or voices == "auto"):
            raise ValueError(f'voices must be "auto", None or a callable, not {voices!r}.')
        self.config = config or DiarizationConfig()
        self.speakers = (
            speakers if speakers is None else check_integer("speakers", speakers, 1, MOST_PLACES)
        )
        self._given_rate = None if sample_rate is None else check_sample_rate(sample_rate)
        self._seats, self._voices = seats, voices
        self.dictionary: SpatialDictionary | None = dictionary

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "dictionary":
            self._parts = self._parts_for(value)
        super().__setattr__(name, value)

    def _parts_for(self, dictionary: object) -> Parts:
        if not isinstance(dictionary, SpatialDictionary | None):
            raise TypeError("dictionary must be a SpatialDictionary, such as from_geometry makes.")
        rate, locator, seats = self._given_rate, None, None
        if dictionary is not None:
            rate = rate or dictionary.sample_rate
            seats = None if self._seats is None else positions_of(self._seats, dictionary)
        elif self._seats is not None:
            raise ValueError("seats are directions, which need a dictionary or a geometry.")
        if rate is None:
            raise ValueError("Without a dictionary, give the recordings' sample_rate in Hz.")
        if seats and self.speakers not in (None, len(seats)):
            raise ValueError(f"speakers is {self.speakers}, but there are {len(seats)} seats.")
        band = Band(rate, self.config)
        if dictionary is not None:
            locator = Locator(dictionary, band)
        voices = self._voices if callable(self._voices) else None
        return Parts(self.config, Frames(rate), band, locator, self.speakers, seats, voices)

    @property
    def frames(self) -> Frames:
        """The grid on which activity is given."""
        return self._parts.frames

    @property
    def sample_rate(self) -> int:
        """Of the recordings, in Hz."""
        return self.frames.sample_rate

    @property
    def latency(self) -> float:
        """Online, the most seconds from a sample's arrival until its label is final."""
        return self.frames.latency

    def _checked(self, name: str, waveform: Tensor) -> Tensor:
        check_tensor("waveform", waveform, ("channel", "sample"))
        if waveform.ndim > 2:
            raise ValueError(
                f"{name} is {tuple(waveform.shape)}, but it must be one (channel, sample) "
                "recording: meetings differ in their number of speakers. Loop over the batch."
            )
        if self.dictionary is not None:
            self.dictionary.check_signal(name, waveform, len(waveform))
        elif not 2 <= len(waveform) <= _MOST_CHANNELS:
            raise ValueError(
                f"{name} is {tuple(waveform.shape)}, but it must be (channel, sample) with 2 to "
                f"{_MOST_CHANNELS} channels: speakers are told apart by where they are."
            )
        return waveform.detach().float()

    def forward(self, waveform: Tensor) -> Diarization:
        """Finds who speaks when in one recording. It gives no gradients.

        Args:
            waveform: ``(channel, sample)``

        Returns:
            The sorted segments, the speakers in the order in which they first speak, their
            ``(speaker, frame)`` activity, how they were told apart, and their directions.
        """
        return self.diarize(InMemory(self._checked("waveform", waveform)[None]))

    @torch.no_grad()
    def diarize(
        self,
        recording: Recording,
        *,
        segments: Sequence[Segment] | None = None,
        plan: SectionPlan | None = None,
    ) -> Diarization:
        """:meth:`forward` in bounded memory.

        Args:
            recording: One item that is read in pieces, such as open audio files.
            segments: Offline, ``(start, end, speaker)`` turns that are known. They are cut at the
                recording's end, and only their activity and directions are found.
            plan: Offline, the channels' health, if it has been judged and reported already.

        Returns:
            As :meth:`forward`.
        """
        if not recording.samples:
            raise ValueError("waveform has no samples.")
        self._checked("The recording", recording.read(0, 1)[0])
        if plan is None:
            plan = plan_sections(recording, self.sample_rate, seconds=math.inf)
            for notice in plan.notices if math.isfinite(plan.level) else ():
                warnings.warn(notice, stacklevel=2)
        if not math.isfinite(plan.level):
            raise ValueError("waveform holds NaN or infinite samples. Repair or cut them first.")
        offline = OfflineDiarizer(self._parts, recording, plan)
        return offline.diarize() if segments is None else offline.adopt(segments)

    def extra_repr(self) -> str:
        return f"mode={self.mode}, sample_rate={self.sample_rate}, speakers={self.speakers}"
