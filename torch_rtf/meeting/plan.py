"""What the stages of one meeting separator share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torch_rtf.acoustics.stft import default_n_fft
from torch_rtf.diarization.features import FeatureExtractor
from torch_rtf.diarization.seating import Seating, Seats
from torch_rtf.diarization.segments import Segment, Speaker, name_of
from torch_rtf.mixture.dictionary import FRAME_SECONDS, SpatialDictionary
from torch_rtf.separation.online_gss import BlockOnlineGSS
from torch_rtf.separation.paper_chain import PaperChain


@dataclass(frozen=True)
class Plan:
    dictionary: SpatialDictionary
    seating: Seating
    sample_rate: int
    seats: list[int] | None  #: positions; ``None`` discovers them
    reference_channel: int | None  #: ``None`` takes the first microphone that works
    chain: str

    @cached_property
    def n_fft(self) -> int:
        """The diarization's rules count these frames, whatever the dictionary's own are."""
        return default_n_fft(self.sample_rate, FRAME_SECONDS)

    @property
    def hop(self) -> int:
        return self.n_fft // 4

    @property
    def beam_n_fft(self) -> int:
        """Longer frames hold the early reflections, which then stay part of the speech."""
        return self.n_fft * (1 if self.chain == "paper" else 2)

    def feature_extractor(self) -> FeatureExtractor:
        return FeatureExtractor(self.dictionary, self.sample_rate, self.n_fft)

    def causal_chain(self) -> BlockOnlineGSS | PaperChain:
        stft = self.sample_rate, self.beam_n_fft
        if self.chain == "default":
            return BlockOnlineGSS(self.dictionary, *stft)
        return PaperChain(self.dictionary, *stft, self._zones)

    def _zones(self, seats: list[int]) -> np.ndarray:
        return self.seating.zones(self.seating.at(seats))

    def seconds(self, frame: int) -> float:
        """Where a frame's own hop begins. Frame ``t`` ends with sample ``(t + 1) · hop``."""
        return max(0.0, (frame - 1.5) * self.hop / self.sample_rate)

    def frame(self, seconds: float) -> int:
        return round(seconds * self.sample_rate / self.hop + 1.5)

    def segment(self, first: int, stop: int, speaker: str, samples: int) -> list[Segment]:
        """One segment, or none if it lies outside the recording."""
        start, end = self.seconds(first), min(self.seconds(stop), samples / self.sample_rate)
        return [Segment(start, end, speaker)] if end > start else []

    def speakers(self, seats: Seats, names: list[str] | None = None) -> list[Speaker]:
        """Each azimuth is the mean over the seat's zone, weighted by its profile."""
        positions = seats.positions.tolist()
        names = names or list(map(name_of, range(len(positions))))
        if self.dictionary.angles is None:
            return [Speaker(name, None, at) for name, at in zip(names, positions, strict=True)]
        turns = np.exp(1j * np.radians(self.dictionary.angles[:, 0].double().numpy(force=True)))
        means = (seats.profiles * self.seating.zones(seats).T) @ turns
        azimuths = (np.angle(means, deg=True) % 360).round(1) % 360
        return list(map(Speaker, names, azimuths.tolist(), positions))


def runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """The first and one past the last index of each stretch of ``True``."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
