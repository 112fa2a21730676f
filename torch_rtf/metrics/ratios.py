"""Energy ratios in decibels."""

import torch
from torch import Tensor

from torch_rtf.metrics.pairs import unit_peak, valid_samples


def _decibels(wanted: Tensor, unwanted: Tensor) -> Tensor:
    """Where an energy is zero, the result is NaN or infinite and its gradient is zero."""
    energies = torch.stack([wanted.square().sum(-1), unwanted.square().sum(-1)])
    is_defined = (energies > 0).all(0)
    above, below = energies.where(is_defined, 1).log10()
    return 10 * (above - below).where(is_defined, (energies[0] / energies[1]).detach().log10())


def si_sdr(estimate: Tensor, *, reference: Tensor, lengths: Tensor | None = None) -> Tensor:
    """The scale-invariant signal-to-distortion ratio (Le Roux et al., 2019). Means are kept.

    Args:
        estimate: ``(..., sample)``
        reference: The clean speech, ``(..., sample)``.
        lengths: ``(...)``, the valid samples.

    Returns:
        ``(...)`` in dB. It is NaN where either signal is silent or not finite. Such an item's
        gradient is zero, so ``nanmean`` leaves it out of a loss.
    """
    estimate, reference = map(
        unit_peak, valid_samples(lengths, estimate=estimate, reference=reference)
    )
    energy = reference.square().sum(-1, True)
    gain = (estimate * reference).sum(-1, True) / energy.masked_fill(energy == 0, 1)
    score = _decibels(gain * reference, torch.addcmul(estimate, gain, reference, value=-1))
    return score.masked_fill(energy[..., 0] == 0, torch.nan)


def snr(speech: Tensor, *, noise: Tensor, lengths: Tensor | None = None) -> Tensor:
    """The energy of speech over that of noise, each taken through the same filter.

    Args:
        speech: ``(..., sample)``
        noise: ``(..., sample)``
        lengths: ``(...)``, the valid samples.

    Returns:
        ``(...)`` in dB. It is infinite where one signal is silent, and NaN where both are or a
        sample is not finite. Such an item's gradient is zero.
    """
    return _decibels(*valid_samples(lengths, speech=speech, noise=noise))
