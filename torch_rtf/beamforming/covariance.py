"""Spatial covariance matrices."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from torch_rtf import kernels
from torch_rtf.beamforming.batching import Folding
from torch_rtf.checks import batch_shape


def weighted_mean(sums: Tensor, totals: Tensor) -> Tensor:
    """Σ w x xᴴ / Σ w, or zero where the weights are too small for a finite gradient."""
    is_empty = totals.detach().abs() < torch.finfo(totals.dtype).tiny ** 0.5
    return kernels.scale(sums, totals.masked_fill(is_empty, torch.inf).reciprocal())


def masked_psds(folding: Folding, masks: Sequence[Tensor]) -> list[Tensor]:
    """One covariance for each mask, from one read of the signal."""
    dtype = folding.signal.dtype.to_real()
    weights = [folding.fold(mask.to(dtype)) for mask in masks]
    means = weighted_mean(*kernels.outer_sums(folding.signal, weights, folding.lengths))
    return [folding.unfold(each) for each in means.chunk(len(masks), dim=1)]


def psd(specgram: Tensor, mask: Tensor | None = None, *, lengths: Tensor | None = None) -> Tensor:
    """The mean of x xᴴ over time, weighted by a mask.

    Args:
        specgram: ``(..., channel, freq, time)``
        mask: ``(..., freq, time)``, not negative. Its scale does not matter.
        lengths: ``(...)``, the valid frames.

    Returns:
        ``(..., freq, channel, channel)``; zero in bins where the mask is empty.
    """
    batch = batch_shape(specgram=specgram, mask=mask, lengths=lengths)
    if mask is None:
        one = specgram.new_ones((), dtype=specgram.dtype.to_real())
        mask = one.expand(*batch, *specgram.shape[-2:])
    return masked_psds(Folding(batch, specgram, lengths), [mask])[0]


class PSD(nn.Module):
    """:func:`psd` as a layer."""

    def forward(
        self, specgram: Tensor, mask: Tensor | None = None, *, lengths: Tensor | None = None
    ) -> Tensor:
        return psd(specgram, mask, lengths=lengths)
