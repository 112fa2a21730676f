"""Spectra of calibration signals: one impulse response or clean recording for each position."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.checks import MOST_CHANNELS, check_tensor

_SAMPLES_AT_ONCE = 1 << 19


def _checked(signals: Tensor | Iterable[Tensor], name: str, n_fft: int) -> Iterator[Tensor]:
    """Groups of ``(position, channel, sample)``, each position scaled to a peak of 1."""
    if isinstance(signals, Tensor):
        if signals.ndim != 3 or not signals.numel():
            raise ValueError(
                f"{name} must be (position, channel, sample), not {tuple(signals.shape)}."
            )
        size = signals.shape[1] * (signals.shape[2] + 2 * n_fft)
        groups: Iterable[Tensor] = signals.split(max(1, _SAMPLES_AT_ONCE // size))
    else:
        groups = (torch.as_tensor(each)[None] for each in signals)
    position, channels = 0, None
    for group in groups:
        check_tensor("waveform", group)
        channels = channels or group.shape[1]
        if (
            group.ndim != 3
            or not group.numel()
            or group.shape[1] != channels
            or not 2 <= channels <= MOST_CHANNELS
        ):
            raise ValueError(
                f"Position {position} of {name} has the shape {tuple(group.shape[1:])}. "
                "Each must be "
                f"(channel, sample), with the same 2 to {MOST_CHANNELS} channels."
            )
        peaks = group.detach().abs().amax((1, 2), keepdim=True)
        if len(bad := (~peaks.isfinite() | (peaks == 0)).nonzero()):
            raise ValueError(
                f"Position {position + int(bad[0, 0])} of {name} is silent, or holds NaN."
            )
        position += len(group)
        yield (group.detach() / peaks).float()


def specgrams(signals: Tensor | Iterable[Tensor], name: str, n_fft: int) -> Iterator[Tensor]:
    """Groups of ``(position, channel, freq, time)``, in frames that overlap fully at both ends.

    An impulse response then has the covariance that white noise through it would have.
    """
    for group in _checked(signals, name, n_fft):
        yield kernels.analyse(group, n_fft, n_fft // 4, n_fft * 3 // 4)
