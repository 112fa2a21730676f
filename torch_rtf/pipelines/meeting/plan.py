"""What the stages of one meeting separator share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torch_rtf.acoustics.stft import default_n_fft
from torch_rtf.kernels.loading import load_diagonal
from torch_rtf.kernels.precision import matmul
from torch_rtf.mixture.dictionary import FRAME_SECONDS, SpatialDictionary
from torch_rtf.mixture.seating import Seating, Seats
from torch_rtf.pipelines.meeting.records import Segment, Speaker, name_of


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

    def roots(self, n_fft: int, entries: list[int] | slice) -> Tensor:
        """The dictionary's, at the nearest bin to each of this STFT's, as far up as both reach."""
        roots = self.dictionary.complex_roots().detach()[entries]
        step = (self.sample_rate / n_fft) / (self.dictionary.sample_rate / self.dictionary.n_fft)
        nearest = (np.arange(n_fft // 2 + 1) * step + 0.5).astype(int)
        return roots[:, nearest[nearest < roots.shape[1]].tolist()]

    def covariances(self, seats: list[int]) -> Tensor:
        """``(1 + seat, freq, channel, channel)``: the dictionary's noise and seats as cACGs."""
        roots = self.roots(self.beam_n_fft, [0, *(seat + 1 for seat in seats)])
        identity = torch.eye(roots.shape[2], dtype=roots.dtype, device=roots.device)
        if self.dictionary.density == "watson":
            known = identity + roots.unsqueeze(-1) * roots.conj().unsqueeze(-2) / len(identity)
        else:
            known = matmul(roots, roots.mH)
        unknown = identity.expand(len(known), self.beam_n_fft // 2 + 1 - known.shape[1], -1, -1)
        return torch.cat([load_diagonal(known, 0).matrices, unknown], 1)


def runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """The first and one past the last index of each stretch of ``True``."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
