"""Spectra of calibration signals: one impulse response or clean recording for each position."""

from collections.abc import Callable, Iterable, Iterator
from operator import length_hint

import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.checks import MOST_CHANNELS, check_tensor

_SAMPLES_AT_ONCE = 1 << 19


def _groups(signals: Tensor | Iterable[Tensor], name: str, n_fft: int) -> Iterable[Tensor]:
    if not isinstance(signals, Tensor):
        return (torch.as_tensor(each)[None] for each in signals)
    if signals.ndim != 3 or not signals.numel():
        raise ValueError(f"{name} must be (position, channel, sample), not {tuple(signals.shape)}.")
    size = signals.shape[1] * (signals.shape[2] + 2 * n_fft)
    return signals.split(max(1, _SAMPLES_AT_ONCE // size))


def _with_unit_peaks(group: Tensor, name: str, first: int, channels: int) -> Tensor:
    """``group`` is ``(position, channel, sample)``, from position ``first`` on."""
    fits = group.ndim == 3 and group.numel() and group.shape[1] == channels
    if not (fits and 2 <= channels <= MOST_CHANNELS):
        raise ValueError(
            f"Position {first} of {name} has the shape {tuple(group.shape[1:])}. "
            f"Each must be (channel, sample), with the same 2 to {MOST_CHANNELS} channels."
        )
    peaks = group.detach().abs().amax((1, 2), keepdim=True)
    if len(bad := (~peaks.isfinite() | (peaks == 0)).nonzero()):
        raise ValueError(f"Position {first + int(bad[0, 0])} of {name} is silent, or holds NaN.")
    return (group.detach() / peaks).float()


def specgrams(
    signals: Tensor | Iterable[Tensor], name: str, n_fft: int, limit: Callable[[int], int]
) -> Iterator[Tensor]:
    """Groups of ``(position, channel, freq, time)``, in frames that overlap fully at both ends.

    An impulse response then has the covariance that white noise through it would have. ``limit``
    gives the most positions for a number of channels.
    """
    done = channels = 0
    for group in _groups(signals, name, n_fft):
        check_tensor("waveform", group, ("channel", "sample"))
        channels = channels or group.shape[1]
        group = _with_unit_peaks(group, name, done, channels)
        done += len(group)
        if max(done, length_hint(signals)) > limit(channels):
            raise ValueError(f"{name} has more than {limit(channels)} positions. Thin them out.")
        yield kernels.analyse(group, n_fft, n_fft // 4, n_fft * 3 // 4)
    if not done:
        raise ValueError(f"{name} holds no positions.")
