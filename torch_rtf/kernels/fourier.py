"""The short-time transforms in plain torch, with a periodic Hann window."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rtf.numerics import real_dtype


def hann(n_fft: int, like: Tensor) -> Tensor:
    return torch.hann_window(n_fft, dtype=real_dtype(like), device=like.device)


def overlap_add(frames: Tensor, hop: int) -> Tensor:
    """``(..., time, n_fft)`` to ``(..., sample)``: whole hops, from the first frame's start."""
    pieces = frames.split(hop, dim=-1)
    count = frames.shape[-2]
    total = pad(pieces[0], (0, 0, 0, len(pieces) - 1))
    for lag, piece in enumerate(pieces[1:], start=1):
        total[..., lag : lag + count, : piece.shape[-1]].add_(piece)
    return total.flatten(-2)


def analyse(waveform: Tensor, n_fft: int, hop: int, margin: int) -> Tensor:
    """``(..., freq, time)`` spectra of ``(..., sample)``, with ``margin`` zeros at either end."""
    frames = pad(waveform, (margin, margin)).unfold(-1, n_fft, hop)
    return torch.fft.rfft(frames * hann(n_fft, waveform)).mT


def synthesise(specgram: Tensor, n_fft: int, hop: int) -> Tensor:
    """Windowed overlap-add of ``(..., freq, time)``, not yet divided by the windows' envelope."""
    return overlap_add(torch.fft.irfft(specgram.mT, n_fft) * hann(n_fft, specgram), hop)
