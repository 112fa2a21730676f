"""Spatial covariance matrices."""

import torch
from torch import Tensor, nn

from torch_rtf import kernels
from torch_rtf.beamforming.batching import conform, signal_and_lengths
from torch_rtf.beamforming.masks import check_mask
from torch_rtf.checks import batch_shape
from torch_rtf.numerics import negligible_weight, real_dtype, scale


def weighted_mean(sums: Tensor, total: Tensor) -> Tensor:
    """``(..., channel, channel)`` Σ w x xᴴ over ``(...)`` Σ w, or zero where the mask is empty."""
    is_empty = total < negligible_weight(total.dtype)
    return scale(sums, total.masked_fill(is_empty, torch.inf).reciprocal())


def psd(specgram: Tensor, mask: Tensor | None = None, *, lengths: Tensor | None = None) -> Tensor:
    """The mean of x xᴴ over time, weighted by a mask: Σₜ m x xᴴ / Σₜ m.

    Args:
        specgram: ``(..., channel, freq, time)``
        mask: ``(..., freq, time)``, of any scale. On the CPU, negative values are refused.
        lengths: ``(...)``, the valid frames.

    Returns:
        ``(..., freq, channel, channel)``; zero in bins where the mask is empty.
    """
    batch = batch_shape(specgram=specgram, mask=mask, lengths=lengths, optional=("mask", "lengths"))
    if mask is None:
        one = specgram.new_ones((), dtype=real_dtype(specgram))
        mask = one.expand(*batch, *specgram.shape[-2:])
    else:
        check_mask("mask", mask, lengths)
    signal, lengths = signal_and_lengths(batch, specgram, lengths)
    weights = conform(mask, batch, real_dtype(signal))
    (sums,), (total,) = kernels.outer_sums(signal, [weights], lengths)
    return weighted_mean(sums, total)


class PSD(nn.Module):
    """:func:`psd` as a layer: the spatial covariance Σₜ m x xᴴ / Σₜ m. It has no options."""

    def forward(
        self, specgram: Tensor, mask: Tensor | None = None, *, lengths: Tensor | None = None
    ) -> Tensor:
        """Average over time.

        Args:
            specgram: ``(..., channel, freq, time)``
            mask: ``(..., freq, time)``, not negative, of any scale. The default is all ones.
            lengths: ``(...)``, the valid frames.

        Returns:
            ``(..., freq, channel, channel)``; zero in bins where the mask is empty.
        """
        return psd(specgram, mask, lengths=lengths)
