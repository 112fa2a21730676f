"""Where an item's audio comes from: files side by side, or a Lhotse cut."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from torch_rtf.io.reading import AudioFiles


class Layout(NamedTuple):
    sample_rate: int
    channels: int
    samples: int


class Audio(Protocol):
    @property
    def paths(self) -> tuple[Path, ...]: ...

    def layout(self) -> Layout:
        """From the headers alone."""
        ...

    def read(self) -> tuple[Tensor, int]:
        """``(channel, sample)`` and the sample rate."""
        ...


@dataclass(frozen=True, slots=True)
class Files:
    """``start`` and ``duration`` are in seconds."""

    paths: tuple[Path, ...]
    start: float = 0
    duration: float | None = None

    def _span(self, files: AudioFiles) -> range:
        first, rate = round(self.start * files.sample_rate), files.sample_rate
        stop = files.samples if self.duration is None else first + round(self.duration * rate)
        # A duration that was rounded to 10 ms still means the end.
        if not 0 <= first < min(stop, files.samples) or stop > files.samples + rate // 100:
            raise ValueError(
                f"{files.name} lasts {files.samples / rate:g} s, so it does not hold "
                f"{first / rate:g} to {stop / rate:g} s."
            )
        return range(first, min(stop, files.samples))

    def layout(self) -> Layout:
        with AudioFiles(self.paths) as files:
            return Layout(files.sample_rate, files.present, len(self._span(files)))

    def read(self) -> tuple[Tensor, int]:
        with AudioFiles(self.paths) as files:
            span = self._span(files)
            return files.read(span.start, span.stop)[0], files.sample_rate


@dataclass(frozen=True, slots=True)
class Cut:
    """A Lhotse cut's own audio, or that of one of its custom recordings."""

    cut: Any
    field: str | None = None

    @property
    def paths(self) -> tuple[Path, ...]:
        recording = getattr(self.cut, self.field or "recording", None)
        return tuple(Path(s.source) for s in getattr(recording, "sources", ()) if s.type == "file")

    def layout(self) -> Layout:
        return Layout(self.cut.sampling_rate, self.cut.num_channels, self.cut.num_samples)

    def read(self) -> tuple[Tensor, int]:
        samples = self.cut.load_custom(self.field) if self.field else self.cut.load_audio()
        owner = getattr(self.cut, self.field) if self.field else self.cut
        return torch.from_numpy(samples).float(), owner.sampling_rate
