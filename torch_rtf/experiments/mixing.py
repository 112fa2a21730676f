"""Building noisy array recordings from dry signals and impulse responses."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from torch_rtf.evaluation.cache import digest

_EARLY_SECONDS = 0.05


def spatialise(source: Tensor, rirs: Tensor) -> Tensor:
    """``(..., sample)`` through ``(..., channel, tap)``, cut to the source's length."""
    samples = source.shape[-1]
    size = next_fast_len(samples + rirs.shape[-1] - 1, real=True)
    spectrum = torch.fft.rfft(source, size).unsqueeze(-2) * torch.fft.rfft(rirs, size)
    return torch.fft.irfft(spectrum, size)[..., :samples]


def early_part(rirs: Tensor, sample_rate: int) -> Tensor:
    """``(..., channel, tap)`` up to 50 ms after the peak at the first microphone."""
    cutoff = rirs[..., :1, :].abs().argmax(-1, keepdim=True) + _EARLY_SECONDS * sample_rate
    return rirs * (torch.arange(rirs.shape[-1]) < cutoff)


def pink_noise(samples: int, generator: torch.Generator, lowest: float = 0) -> Tensor:
    """Unit variance, and equal power in each octave from a 400th of the Nyquist frequency up.

    There is none below ``lowest``, which is a share of that frequency too.
    """
    size = next_fast_len(samples, real=True)
    spectrum = torch.fft.rfft(torch.randn(size, generator=generator))
    frequencies = torch.linspace(0, 1, len(spectrum)).clamp(min=1 / 400)
    noise = torch.fft.irfft(spectrum * frequencies.rsqrt() * (frequencies >= lowest), size)[
        :samples
    ]
    return noise / noise.std()


def noise_gain(speech: Tensor, noise: Tensor, snr_db: float | Tensor) -> Tensor:
    """What ``(..., sample)`` noise must be multiplied by to lie ``snr_db`` below the speech."""
    return (speech.square().mean(-1) / noise.square().mean(-1) / 10 ** (snr_db / 10)).sqrt()


def spatialise_moving(source: Tensor, rirs: Tensor) -> Tensor:
    """``(sample,)`` along a path of ``(step, channel, tap)`` responses, fading between steps."""
    progress = torch.linspace(0, len(rirs) - 1, len(source))
    shares = (1 - (progress - torch.arange(len(rirs))[:, None]).abs()).clamp(min=0)
    return spatialise(source * shares, rirs).sum(0)


def generator_for(*keys: object) -> torch.Generator:
    """Randomness that depends on these values alone, so not on batches, shards or workers."""
    return torch.Generator().manual_seed(int(digest(*keys)[:15], 16))


def excerpt(signal: Tensor, samples: int, generator: torch.Generator) -> Tensor:
    """From a random point of ``(sample,)``, going round to its start if need be."""
    spare = len(signal) - samples
    start = int(torch.randint(spare + 1 if spare >= 0 else len(signal), (), generator=generator))
    return signal.repeat(-(-(start + samples) // len(signal)))[start : start + samples]


def around_the_walls(size: Sequence[float], count: int, generator: torch.Generator) -> Tensor:
    """``(count, 3)`` positions for noise sources."""
    turns, heights = torch.rand(2, count, 1, generator=generator)
    angles = (torch.arange(count)[:, None] + turns) * (2 * torch.pi / count)
    edge = torch.cat([angles.cos(), angles.sin()], -1)
    edge = 0.5 + 0.44 * edge / edge.abs().amax(-1, keepdim=True)
    return torch.cat([edge, 0.15 + 0.7 * heights], -1) * torch.tensor(size)


class Noise(NamedTuple):
    """Independent sources of noise, over white noise in each microphone."""

    sources: int
    floor_db: float  #: of the white noise, relative to the rest
    recording: Tensor | None = None  #: ``(sample,)``; without one the noise is pink
    lowest: float = 0  #: where pink noise starts, as a share of the Nyquist frequency

    def heard(self, rirs: Tensor, samples: int, generator: torch.Generator) -> Tensor:
        """``(channel, sample)`` through each of ``(source, channel, tap)``, on their device."""
        total, longer = rirs.new_zeros(rirs.shape[1], samples), samples + rirs.shape[-1]
        for rir in rirs:
            source = (
                pink_noise(longer, generator, self.lowest)
                if self.recording is None
                else excerpt(self.recording, longer, generator)
            )
            total += spatialise(source.to(rir.device), rir)[:, -samples:]
        hiss = torch.randn(total.shape, generator=generator).to(total.device)
        return total + hiss * (total.std() * 10 ** (self.floor_db / 20))
