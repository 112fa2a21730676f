"""Sonograms of signals of any length."""

from collections.abc import Mapping

import torch
from matplotlib.figure import Figure
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.acoustics.stft import default_n_fft
from torch_rtf.files import AnyPath
from torch_rtf.io.reading import AudioFiles

_COLUMNS = 1200
_RANGE_DB = 70
_SECONDS_PER_READ = 30


class Sonogram:
    """Mean power in a bounded number of columns, gathered a stretch at a time."""

    def __init__(self, samples: int, sample_rate: int) -> None:
        self.samples, self.sample_rate = samples, sample_rate
        self._n_fft = default_n_fft(sample_rate, 0.032)
        self._hop, self._position = self._n_fft // 2, 0
        self._counts = torch.zeros(min(_COLUMNS, max(1, samples // self._hop)))
        self._sums = torch.zeros(len(self._counts), self._hop + 1, dtype=torch.float64)

    def add(self, waveform: Tensor) -> "Sonogram":
        """Append ``(sample,)``."""
        if len(waveform):
            spectra = kernels.analyse(waveform.detach().cpu(), self._n_fft, self._hop, self._hop).mT
            centres = self._position + torch.arange(len(spectra)) * self._hop
            columns = (centres * len(self._counts) // self.samples).clamp(max=len(self._counts) - 1)
            self._sums.index_add_(0, columns, spectra.abs().double().square())
            self._counts.index_add_(0, columns, torch.ones(len(columns)))
            self._position += len(waveform)
        return self

    @property
    def decibels(self) -> Tensor:
        """``(freq, column)``"""
        return 10 * (self._sums.T / self._counts.clamp(min=1)).clamp(min=1e-100).log10()


def _sonogram_of(recording: AudioFiles, channel: int) -> Sonogram:
    sonogram = Sonogram(recording.samples, recording.sample_rate)
    size = _SECONDS_PER_READ * recording.sample_rate
    for start in range(0, recording.samples, size):
        sonogram.add(recording.read(start, min(start + size, recording.samples))[0, channel])
    return sonogram


def draw_enhancement(recording: AudioFiles, reference: int, enhanced: AnyPath) -> Figure:
    """A recording's ``reference`` channel above the file that was enhanced from it."""
    with AudioFiles(enhanced) as result:
        before, after = _sonogram_of(recording, reference), _sonogram_of(result, 0)
    return draw_sonograms({f"Reference channel {reference}": before, "Enhanced": after})


def draw_sonograms(sonograms: Mapping[str, Sonogram]) -> Figure:
    """One above the other, on one scale."""
    figure = Figure((10, 0.6 + 2.2 * len(sonograms)), layout="constrained")
    rows = figure.subplots(len(sonograms), sharex=True, squeeze=False)[:, 0]
    top = max(each.decibels.max() for each in sonograms.values())
    for axes, (title, each) in zip(rows, sonograms.items(), strict=True):
        extent = 0, each.samples / each.sample_rate, 0, each.sample_rate / 2000
        image = axes.imshow(
            (each.decibels - top).numpy(),
            "magma",
            aspect="auto",
            vmin=-_RANGE_DB,
            vmax=0,
            origin="lower",
            extent=extent,
        )
        axes.set_title(title, loc="left", parse_math=False)
        axes.set_ylabel("kHz")
    rows[-1].set_xlabel("seconds")
    figure.colorbar(image, ax=rows, label="dB below the peak", aspect=40, pad=0.01)
    return figure
