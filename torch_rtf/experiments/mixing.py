"""Building noisy array recordings from dry signals and impulse responses."""

import torch
from scipy.fft import next_fast_len
from torch import Tensor


def spatialise(source: Tensor, rirs: Tensor) -> Tensor:
    """``(..., sample)`` through ``(..., channel, tap)``, cut to the source's length."""
    samples = source.shape[-1]
    size = next_fast_len(samples + rirs.shape[-1] - 1, real=True)
    spectrum = torch.fft.rfft(source, size).unsqueeze(-2) * torch.fft.rfft(rirs, size)
    return torch.fft.irfft(spectrum, size)[..., :samples]


def pink_noise(samples: int, generator: torch.Generator) -> Tensor:
    """Unit variance, and equal power in each octave above a 400th of the Nyquist frequency."""
    spectrum = torch.fft.rfft(torch.randn(samples, generator=generator))
    frequencies = torch.linspace(0, 1, len(spectrum)).clamp(min=1 / 400)
    noise = torch.fft.irfft(spectrum * frequencies.rsqrt(), samples)
    return noise / noise.std()


def noise_gain(speech: Tensor, noise: Tensor, snr_db: float | Tensor) -> Tensor:
    """What ``(..., sample)`` noise must be multiplied by to lie ``snr_db`` below the speech."""
    return (speech.square().mean(-1) / noise.square().mean(-1) / 10 ** (snr_db / 10)).sqrt()


def spatialise_moving(source: Tensor, rirs: Tensor) -> Tensor:
    """``(sample,)`` along a path of ``(step, channel, tap)`` responses, fading between steps."""
    progress = torch.linspace(0, len(rirs) - 1, len(source))
    shares = (1 - (progress - torch.arange(len(rirs))[:, None]).abs()).clamp(min=0)
    return spatialise(source * shares, rirs).sum(0)
