"""Energy ratios in decibels."""

import torch
from torch import Tensor

from torch_rtf.metrics.pairs import unit_peak, valid_samples


def _decibels(wanted: Tensor, unwanted: Tensor) -> Tensor:
    return 10 * (wanted.square().sum(-1) / unwanted.square().sum(-1)).log10()


def si_sdr(estimate: Tensor, *, reference: Tensor, lengths: Tensor | None = None) -> Tensor:
    """The scale-invariant signal-to-distortion ratio (Le Roux et al., 2019) of ``(..., sample)``.

    Means are not removed. It is NaN where either signal is silent.
    """
    estimate, reference = map(
        unit_peak, valid_samples(lengths, estimate=estimate, reference=reference)
    )
    gain = (estimate * reference).sum(-1, True) / reference.square().sum(-1, True)
    return _decibels(gain * reference, torch.addcmul(estimate, gain, reference, value=-1))


def snr(speech: Tensor, *, noise: Tensor, lengths: Tensor | None = None) -> Tensor:
    """The energy of ``(..., sample)`` speech over that of noise, each through the same filter."""
    return _decibels(*valid_samples(lengths, speech=speech, noise=noise))
