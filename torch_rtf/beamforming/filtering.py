"""Applying beamformer weights."""

from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.batching import Folding
from torch_rtf.checks import batch_shape


def filter_folded(folding: Folding, weights: Tensor) -> Tensor:
    """wᴴx for weights that have been checked against the signal."""
    rows = folding.fold(weights.to(folding.signal.dtype)).conj_physical().transpose(1, 2)
    output = kernels.filter_frames(folding.signal, rows.unsqueeze(1), (), folding.lengths)
    return folding.unfold(output)


def apply_beamforming(
    beamform_weights: Tensor, specgram: Tensor, *, lengths: Tensor | None = None
) -> Tensor:
    """wᴴx in every bin and frame.

    Args:
        beamform_weights: ``(..., freq, channel)``
        specgram: ``(..., channel, freq, time)``
        lengths: ``(...)``, the valid frames. The output is zero after them.

    Returns:
        ``(..., freq, time)``, with the dtype of ``specgram``.
    """
    batch = batch_shape(specgram=specgram, beamform_weights=beamform_weights, lengths=lengths)
    return filter_folded(Folding(batch, specgram, lengths), beamform_weights)
