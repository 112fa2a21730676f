"""The grid of frames on which activity is given."""

from torch_rtf.acoustics.stft import default_n_fft
from torch_rtf.diarization.segments import Segment
from torch_rtf.mixture.salience import FRAME_SECONDS

_LONGEST_LATENCY = 0.25


class Frames:
    """Frames of about 64 ms, a quarter apart. Frame ``t`` ends with sample ``(t + 1) · hop``.

    Attributes:
        block: The samples that the online mode decides at once, a whole number of double hops.
        latency: The most seconds from a sample's arrival until its last frame is decided.
    """

    def __init__(self, sample_rate: int) -> None:
        self.sample_rate, self.n_fft = sample_rate, default_n_fft(sample_rate, FRAME_SECONDS)
        self.hop = self.n_fft // 4
        self.overlap = self.n_fft - self.hop
        spare = int(_LONGEST_LATENCY * sample_rate) - self.overlap
        self.block = spare // (2 * self.hop) * 2 * self.hop
        self.latency = (self.block + self.overlap) / sample_rate

    def seconds(self, frame: int) -> float:
        """Where a frame's own hop begins."""
        return max(0.0, (frame - 1.5) * self.hop / self.sample_rate)

    def frame(self, seconds: float) -> int:
        """The inverse of :meth:`seconds`."""
        return round(seconds * self.sample_rate / self.hop + 1.5)

    def count(self, seconds: float) -> int:
        """How many frames last this long."""
        return round(seconds * self.sample_rate / self.hop)

    def covering(self, samples: int) -> int:
        """How many frames hold any of a recording's samples."""
        return -(-(samples + self.overlap) // self.hop)

    def segment(self, first: int, stop: int, speaker: str, samples: float) -> list[Segment]:
        """One segment, or none if it lies outside the recording's samples."""
        start, end = self.seconds(first), min(self.seconds(stop), samples / self.sample_rate)
        return [Segment(start, end, speaker)] if end > start else []
