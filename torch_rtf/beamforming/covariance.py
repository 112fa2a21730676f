"""Spatial covariance matrices."""

import torch
from torch import Tensor, nn

from torch_rtf import kernels
from torch_rtf.beamforming.batching import conform, signal_and_lengths
from torch_rtf.checks import batch_shape
from torch_rtf.numerics import negligible_weight, real_dtype, scale


def weighted_mean(sums: Tensor, total: Tensor) -> Tensor:
    """Σ w x xᴴ / Σ w, or zero where the mask is empty."""
    is_empty = total < negligible_weight(total.dtype)
    return scale(sums, total.masked_fill(is_empty, torch.inf).reciprocal())


def psd(specgram: Tensor, mask: Tensor | None = None, *, lengths: Tensor | None = None) -> Tensor:
    """The mean of x xᴴ over time, weighted by a mask.

    Args:
        specgram: ``(..., channel, freq, time)``
        mask: ``(..., freq, time)``, not negative. Its scale does not matter.
        lengths: ``(...)``, the valid frames.

    Returns:
        ``(..., freq, channel, channel)``; zero in bins where the mask is empty.
    """
    batch = batch_shape(specgram=specgram, mask=mask, lengths=lengths, optional=("mask", "lengths"))
    if mask is None:
        one = specgram.new_ones((), dtype=real_dtype(specgram))
        mask = one.expand(*batch, *specgram.shape[-2:])
    signal, lengths = signal_and_lengths(batch, specgram, lengths)
    weights = conform(mask, batch, real_dtype(signal))
    (sums,), (total,) = kernels.outer_sums(signal, [weights], lengths)
    return weighted_mean(sums, total)


class PSD(nn.Module):
    """:func:`psd` as a layer."""

    def forward(
        self, specgram: Tensor, mask: Tensor | None = None, *, lengths: Tensor | None = None
    ) -> Tensor:
        return psd(specgram, mask, lengths=lengths)
