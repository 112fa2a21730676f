"""Putting references on the array's clock. The microphone decides, so all methods fare alike."""

import numpy as np
import torch
from scipy import fft
from torch import Tensor
from torch.nn.functional import pad

_EXCERPT_SECONDS = 1
# A peak of GCC-PHAT counts from this many standard deviations, and this ratio to its value at 0.
_SIGNIFICANT, _OVER_ALIGNED = 7, 2
# Tails of reverberation and a codec's padding differ by less, in seconds.
_LENGTH_TOLERANCE = 1


def _delay(source: np.ndarray, microphone: np.ndarray, rate: int, most: int) -> int:
    """Samples by which the source leads, from its loudest second; 0 unless that is clear."""
    size, shared = 1 << round(np.log2(_EXCERPT_SECONDS * rate + 2 * most)), len(microphone)
    starts = range(0, max(1, min(shared, len(source)) - size // 2), size // 2)
    start = max(starts, key=lambda at: np.abs(source[at : at + size : 7]).sum())
    spectra = (
        fft.rfft(source[start : start + size], size),
        fft.rfft(microphone[start:][:size], size),
    )
    cross = spectra[0].conj() * spectra[1]
    magnitude = np.abs(cross)
    # Bands that the source leaves empty would add only noise.
    weights = magnitude + np.float32(1e-3) * magnitude.mean() + np.finfo(np.float32).tiny
    correlation = fft.irfft(cross / weights, size)
    near = np.abs(np.concatenate([correlation[-most:], correlation[: most + 1]]))
    least = max(_SIGNIFICANT * correlation.std(), _OVER_ALIGNED * near[most])
    return int(near.argmax()) - most if near.max() > least else 0


def fitted_to(signal: Tensor, samples: int, rate: int, name: str, delay: int = 0) -> Tensor:
    """``(..., sample)`` delayed, and cut or padded to a length that it nearly has."""
    if abs(signal.shape[-1] - samples) > _LENGTH_TOLERANCE * rate:
        raise ValueError(
            f"{name} lasts {signal.shape[-1] / rate:.2f} s, but the input {samples / rate:.2f} s."
        )
    ends = delay, samples - delay - signal.shape[-1]
    return pad(signal, ends) if any(ends) else signal


def aligned(
    sources: list[Tensor], microphone: Tensor, rate: int, max_delay: float, are_images: bool
) -> tuple[Tensor, tuple[int, ...]]:
    """``(source, sample)`` as long as the microphone, and each one's delay. Images move as one."""
    most = round(max_delay * rate)
    delays = tuple(
        _delay(each.numpy(), microphone.numpy(), rate, most) if most else 0
        for each in (sources[:1] if are_images else sources)
    )
    moved = [
        fitted_to(each, len(microphone), rate, "The reference", delays[0 if are_images else index])
        for index, each in enumerate(sources)
    ]
    return torch.stack(moved), delays
