"""What the judge of channel health hears: each short frame's peak and band levels, and mutes."""

from functools import cache

import numpy as np
import scipy.fft
import torch
from torch import Tensor

#: The level of a frame whose samples are all equal, in dB.
SILENT = -1000.0
#: The power of such a frame is under this.
NO_POWER = 1e-99
_BAND_EDGES_HZ = (90, 280, 470, 720, 1030, 1400, 1900, 2500, 3200, 4100, 5300, 7000)
# A mute lies this far under the loudest frame so far, in dB: if it is dither, and whatever it is.
_DITHER_DB, _INAUDIBLE_DB = 40, 120


def as_state(value: object) -> Tensor:
    """A tensor that owns its memory."""
    return torch.from_numpy(np.array(value))


def steps_of(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """First differences of ``(frame, channel, sample)``, at a peak of 1, and that peak in dB.

    Differences are blind to DC offsets, and the scaling keeps their squares within float32.
    A frame with NaN or infinite samples counts as silent.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.subtract(frames[..., 1:], frames[..., :-1], order="C")
    peak = np.abs(steps).max(-1, initial=0)
    decibels, tiny = np.full(peak.shape, SILENT), np.finfo(peak.dtype).tiny
    is_heard = (peak >= tiny) & (peak < np.inf)
    if not is_heard.all():
        steps[~is_heard], peak[~is_heard] = 0, 1
    steps /= peak[..., None]
    np.multiply(20, np.log10(peak, dtype=np.float64), out=decibels, where=is_heard)
    return steps.astype(np.float32, copy=False), decibels


def typical(levels: np.ndarray) -> np.ndarray:
    """The lower median over the last axis, of the levels that are not silent."""
    ordered = np.sort(levels, -1)
    middle = levels.shape[-1] - 1 - (levels > SILENT).sum(-1) // 2
    return np.asarray(ordered[np.arange(len(levels)), middle])


def find_mutes(steps: np.ndarray, peaks: np.ndarray, loudest: float) -> tuple[np.ndarray, float]:
    """Which frames hold nothing on any channel, and the loudest peak so far.

    Dither of ±1 LSB is known at any gain: its steps are 0, half the peak or the peak.
    """

    def is_dither(part: np.ndarray) -> np.ndarray:
        doubled = 2 * part
        return np.asarray(np.abs(doubled - np.rint(doubled)).max((1, 2)) < 0.02)

    is_coarse = is_dither(steps[..., :8])
    if is_coarse.any():
        is_coarse[is_coarse] = is_dither(steps[is_coarse])
    elif loudest - _INAUDIBLE_DB <= peaks.min() and peaks.max() <= loudest:
        return is_coarse, loudest
    so_far = np.maximum.accumulate(np.where(is_coarse, SILENT, typical(peaks)).clip(loudest))
    depth = so_far - peaks.max(-1)
    is_quiet = (depth > _DITHER_DB) | (so_far == SILENT)
    return (depth > _INAUDIBLE_DB) | (is_coarse & is_quiet), float(so_far[-1])


@cache
def _analysis(frame: int, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
    """The window, and the weights that undo the differencing and sum squared parts into bands."""
    hertz = scipy.fft.rfftfreq(frame, 1 / sample_rate)
    is_inside = np.digitize(hertz, _BAND_EDGES_HZ)[:, None] == np.arange(1, len(_BAND_EDGES_HZ))
    gain = np.square(2 * np.sin(np.pi * hertz.clip(1) / sample_rate))
    weights = is_inside[:, is_inside.any(0)] / gain[:, None] / frame**2
    window = np.hanning(frame + 1)[1:-1] ** 0.5
    return window.astype(np.float32), weights.repeat(2, 0).astype(np.float32)


def band_count(frame: int, sample_rate: int) -> int:
    """How many bands lie under half the sample rate."""
    return int(_analysis(frame, sample_rate)[1].shape[1])


def band_powers(steps: np.ndarray, peaks: np.ndarray, sample_rate: int) -> np.ndarray:
    """``(frame, channel, band)`` in float64, never quite zero."""
    frame = steps.shape[-1] + 1
    window, weights = _analysis(frame, sample_rate)
    parts = scipy.fft.rfft(steps * window, frame).view(np.float32)
    powers = np.square(parts, out=parts).reshape(-1, len(weights)) @ weights
    return np.asarray((powers.reshape(*peaks.shape, -1) + 1e-12) * 10 ** (peaks[..., None] / 10))


def signal_and_noise(powers: np.ndarray) -> np.ndarray:
    """Each channel's power in the array's loudest and quietest quarter of ``(frame, channel)``."""
    order = (powers / powers.mean(0)).mean(1).argsort()
    count = max(1, len(powers) // 4)
    # The median shuns a microphone that is live for only part of the talk.
    loud = np.sort(powers[order[-count:]], 0)[(count - 1) // 2]
    return np.stack([loud, powers[order[:count]].mean(0)])


def reference_quality(signal: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """About each channel's SNR in dB, less for one so faint that it must be covered."""
    level = 10 * np.log10(signal)
    shortfall = (np.sort(level)[len(level) // 2] - level - 15).clip(0)
    # Range past 40 dB says nothing more about a microphone, and one that drops out has plenty.
    return np.asarray((level - 10 * np.log10(noise)).clip(max=40) - shortfall)
