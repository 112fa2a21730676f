"""A patch of directions seen by a 4-mic array, with two echoes: exact delays, and no simulator."""

import torch

from torch_rtf import STFT
from torch_rtf import functional as F

RATE, N_FFT = 16_000, 512


def responses(positions, rate=RATE):
    """``(position, channel, tap)``"""
    microphones = torch.tensor([[-0.12, 0, 0], [-0.04, 0.03, 0], [0.05, 0, 0.02], [0.13, 0.02, 0]])
    images = [
        positions,
        positions * torch.tensor([1, 1, -1]) - 0.6,
        positions * torch.tensor([-1, 1, 1]) + 0.9,
    ]
    distances = torch.stack([torch.cdist(each, microphones) for each in images])[..., None]
    lags = torch.arange(rate // 64) - distances * (rate / 343)
    return (lags.sinc() * (lags / 12).square().neg().exp() / distances).sum(0)


def patch(count):
    return torch.tensor([0.3, 1.2, 0.1]) + 0.4 * torch.rand(count, 3)


def through(source, rirs):
    size = 2 * source.shape[-1]
    spectrum = torch.fft.rfft(source, size).unsqueeze(-2) * torch.fft.rfft(rirs, size)
    return torch.fft.irfft(spectrum, size)[..., : size // 2]


def recording(positions, snr_db, rate=RATE):
    """Speech and noise, ``(position, channel, sample)``: 1 s of noise alone, then 1 s of both."""
    source = torch.randn(len(positions), 2 * rate) * (torch.arange(2 * rate) > rate)
    speech = through(source, responses(positions, rate))
    noise = through(torch.randn(source.shape), responses(torch.tensor([[-1.0, 0.8, 0]]), rate))
    noise = noise + 0.5 * torch.randn(noise.shape)
    return speech, noise * (speech[..., rate:].std() / noise.std() * 10 ** (-snr_db / 20))


def covariances(positions, snr_db):
    """Of the mixture, the noise and the speech."""
    speech, noise = recording(positions, snr_db)
    parts = (speech + noise)[..., RATE:], noise[..., :RATE], speech[..., RATE:]
    return [F.psd(STFT(N_FFT)(each)) for each in parts]
